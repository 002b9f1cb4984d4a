"""A short cut for the usual set-up: spans without content or limits, sent over OTLP/HTTP.

A call leaves a small record in the queue, and a whole batch of records is encoded at once, on the queue's thread.
Reading `traceparent`, ids, sampling, batching and sending are still the SDK's work. A collector receives what
`GeneralSpans` would have sent it: tests/proxy/telemetry/test_quick_spans.py compares the two.
"""

import os
import sys
import time
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, ClassVar

from msgspec import Struct
from opentelemetry import trace
from opentelemetry.attributes import BoundedAttributes
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.trace.v1 import trace_pb2 as otlp
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, TraceFlags, TraceState

from tallygate.accounting.trace_context import span_context_of
from tallygate.proxy.telemetry import span_attributes
from tallygate.proxy.telemetry.spans import parent_context, span_name
from tallygate.proxy.upstream.attempt import Attempt, Finished, Trace

_ANY_SAMPLED_SPAN = SpanContext(1, 1, is_remote=False, trace_flags=TraceFlags(TraceFlags.SAMPLED))
_CLIENT = otlp.Span.SPAN_KIND_CLIENT
_UNSET, _ERROR = otlp.Status.STATUS_CODE_UNSET, otlp.Status.STATUS_CODE_ERROR
_NOT_REMOTE = otlp.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK
_REMOTE = _NOT_REMOTE | otlp.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK


def covers(exporter: SpanExporter) -> bool:
    """Whether the short cut does all that the exporter and the OTEL_* variables ask for."""
    if any(name.startswith("OTEL_") and name.endswith(("_LIMIT", "_INTERNAL_METRICS_ENABLED")) for name in os.environ):
        return False
    # The exporter has no public way to send bytes. A version that is built otherwise gets the general path.
    can_send_bytes = hasattr(getattr(exporter, "_client", None), "export") and hasattr(exporter, "_max_request_size")
    return type(exporter) is OTLPSpanExporter and can_send_bytes


class SpanRecord(Struct, gc=False):
    """A sampled span. It holds nothing of the request's body, as it may wait long for a collector."""

    context: ClassVar[SpanContext] = _ANY_SAMPLED_SPAN
    """All that the SDK's queue reads of a span, to see that it is sampled."""

    name: str
    trace_id: bytes
    span_id: bytes
    parent: SpanContext | None
    trace_state: TraceState | None
    judged: SpanContext | None
    start_time: int
    end_time: int = 0
    attributes: dict[str, Any] | None = None


class QuickSpans:
    """Stands in for `GeneralSpans`. Its queue must lead to a `RecordExporter`."""

    def __init__(self, provider: TracerProvider, queue: SpanProcessor) -> None:
        self._ids = provider.id_generator
        self._sampler = provider.sampler
        self._queue = queue

    def begin(self, attempt: Attempt) -> Trace:
        incoming, name = attempt.request.incoming, span_name(attempt)
        context = parent_context(incoming.headers)
        parent = trace.get_current_span(context).get_span_context() if context else None
        trace_number = parent.trace_id if parent else self._ids.generate_trace_id()
        flags = parent.trace_flags & TraceFlags.RANDOM_TRACE_ID if parent else TraceFlags.RANDOM_TRACE_ID
        trace_id, span_id = trace_number.to_bytes(16), self._ids.generate_span_id().to_bytes(8)
        sampling = self._sampler.should_sample(context, trace_number, name)
        record = None
        if sampling.decision.is_sampled():
            flags |= TraceFlags.SAMPLED
            judged = span_context_of(incoming.parent) if incoming.parent else None
            start_time = attempt.stopwatch.started_micros * 1000
            record = SpanRecord(name, trace_id, span_id, parent, sampling.trace_state, judged, start_time)
        trace_hex, span_hex = trace_id.hex(), span_id.hex()
        return Trace(trace_hex, span_hex, f"00-{trace_hex}-{span_hex}-{flags:02x}", record)

    def end(self, finished: Finished) -> None:
        record = finished.attempt.trace.span if finished.attempt.trace else None
        if record is None or record.end_time:
            return
        record.attributes = span_attributes.of_call(finished)
        record.end_time = time.time_ns()
        self._queue.on_end(record)


class RecordExporter(SpanExporter):
    """Encodes records itself, and leaves headers, compression, TLS, time limits and retries to the OTLP exporter."""

    def __init__(self, exporter: Any, resource: Resource) -> None:
        self._exporter = exporter
        self._most_attributes = SpanLimits().max_span_attributes or sys.maxsize
        scope = InstrumentationScope("tallygate")
        self._placeholder = ReadableSpan("", _ANY_SAMPLED_SPAN, resource=resource, instrumentation_scope=scope)

    def export(self, spans: Sequence[Any]) -> SpanExportResult:
        # The SDK spells the resource and the scope around a placeholder, and the records take its place.
        request = encode_spans([self._placeholder])
        encoded = request.resource_spans[0].scope_spans[0].spans
        del encoded[:]
        for record in spans:
            _fill_span(encoded.add(), record, self._most_attributes)
        body = request.SerializeToString()
        is_too_large = 0 < self._exporter._max_request_size < len(body)
        if is_too_large or not self._exporter._client.export(body).success:
            return SpanExportResult.FAILURE
        return SpanExportResult.SUCCESS

    def shutdown(self) -> None:
        self._exporter.shutdown()


def _fill_span(span: otlp.Span, record: SpanRecord, most_attributes: int) -> None:
    attributes = record.attributes or {}
    kept: Mapping[str, Any] = attributes
    if len(attributes) > most_attributes:
        kept = BoundedAttributes(most_attributes, span_attributes.present(attributes))
        span.dropped_attributes_count = kept.dropped
    span.MergeFromString(b"".join(map(_encode_attribute, kept, kept.values())))
    span.name = record.name
    span.kind = _CLIENT
    span.trace_id, span.span_id = record.trace_id, record.span_id
    span.start_time_unix_nano, span.end_time_unix_nano = record.start_time, record.end_time
    span.status.code = _UNSET if attributes["error.type"] is None else _ERROR
    span.flags = _REMOTE if record.parent else _NOT_REMOTE
    if record.parent:
        span.parent_span_id = record.parent.span_id.to_bytes(8)
    if record.trace_state:
        span.trace_state = record.trace_state.to_header()
    if judged := record.judged:
        span.links.add(trace_id=judged.trace_id.to_bytes(16), span_id=judged.span_id.to_bytes(8), flags=_NOT_REMOTE)


@lru_cache(maxsize=1024, typed=True)
def _encode_attribute(name: str, value: Any) -> bytes:
    """A span with only this attribute: protobuf reads joined messages as one. Most repeat from call to call."""
    if value is None:
        return b""
    span = otlp.Span()
    try:
        _fill_value(span.attributes.add(key=name).value, value)
    except ValueError:
        # Like the SDK, leave out what OTLP cannot hold: a number past 64 bits, or text that is not Unicode.
        return b""
    return span.SerializeToString()


def _fill_value(encoded: AnyValue, value: str | float | tuple[str, ...]) -> None:
    if isinstance(value, str):
        encoded.string_value = value
    elif isinstance(value, bool):
        encoded.bool_value = value
    elif isinstance(value, int):
        encoded.int_value = value
    elif isinstance(value, float):
        encoded.double_value = value
    else:
        for item in value:
            _fill_value(encoded.array_value.values.add(), item)
