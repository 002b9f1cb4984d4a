"""A short cut for the usual set-up: spans without content or limits, sent over OTLP/HTTP.

A call leaves a small record in the queue, and a whole batch of records is encoded at once, on the queue's thread.
Ids, unusual headers and samplers, batching and sending are still the SDK's work. A collector receives what
`GeneralSpans` would have sent it: tests/proxy/telemetry/test_quick_spans.py compares the two.
"""

import os
import re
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
from opentelemetry.sdk.trace.sampling import DEFAULT_ON, Decision
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, TraceFlags

from tallygate.accounting.trace_context import span_context_of
from tallygate.proxy.telemetry import span_attributes
from tallygate.proxy.telemetry.spans import parent_context, span_name
from tallygate.proxy.upstream.attempt import Attempt, Finished, Trace

_USUAL_TRACEPARENT = re.compile(r"00-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-(0[0-3])")
_SAMPLED_AND_RANDOM = TraceFlags.SAMPLED | TraceFlags.RANDOM_TRACE_ID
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


class Place(Struct, gc=False):
    """Where a span stands in its trace, and whether it is sampled."""

    trace_id: bytes
    flags: int
    parent_id: bytes = b""
    trace_state: str = ""


class SpanRecord(Struct, gc=False):
    """A sampled span. It holds nothing of the request's body, as it may wait long for a collector."""

    context: ClassVar[SpanContext] = _ANY_SAMPLED_SPAN
    """All that the SDK's queue reads of a span, to see that it is sampled."""

    name: str
    place: Place
    span_id: bytes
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
        place = self._usual_place(incoming.headers) or self._any_place(incoming.headers, name)
        span_id = self._ids.generate_span_id().to_bytes(8)
        record = None
        if place.flags & TraceFlags.SAMPLED:
            judged = span_context_of(incoming.parent) if incoming.parent else None
            record = SpanRecord(name, place, span_id, judged, attempt.stopwatch.started_micros * 1000)
        trace_hex, span_hex = place.trace_id.hex(), span_id.hex()
        return Trace(trace_hex, span_hex, f"00-{trace_hex}-{span_hex}-{place.flags:02x}", record)

    def _usual_place(self, headers: Mapping[str, str]) -> Place | None:
        """The default sampler takes every new trace, and follows the caller in any other."""
        if self._sampler is not DEFAULT_ON or "tracestate" in headers:
            return None
        traceparent = headers.get("traceparent")
        if traceparent is None:
            return Place(self._ids.generate_trace_id().to_bytes(16), _SAMPLED_AND_RANDOM)
        found = _USUAL_TRACEPARENT.fullmatch(traceparent)
        return Place(bytes.fromhex(found[1]), int(found[3]), bytes.fromhex(found[2])) if found else None

    def _any_place(self, headers: Mapping[str, str], name: str) -> Place:
        context = parent_context(headers)
        parent = trace.get_current_span(context).get_span_context()
        if parent.is_valid:
            trace_id, parent_id = parent.trace_id, parent.span_id.to_bytes(8)
            flags = parent.trace_flags & TraceFlags.RANDOM_TRACE_ID
        else:
            trace_id, parent_id = self._ids.generate_trace_id(), b""
            flags = TraceFlags.RANDOM_TRACE_ID
        sampling = self._sampler.should_sample(context, trace_id, name)
        if sampling.decision is Decision.RECORD_AND_SAMPLE:
            flags |= TraceFlags.SAMPLED
        trace_state = sampling.trace_state.to_header() if sampling.trace_state else ""
        return Place(trace_id.to_bytes(16), flags, parent_id, trace_state)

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
    place, attributes = record.place, record.attributes or {}
    kept: Mapping[str, Any] = attributes
    if len(attributes) > most_attributes:
        kept = BoundedAttributes(most_attributes, span_attributes.present(attributes))
        span.dropped_attributes_count = kept.dropped
    span.MergeFromString(b"".join(map(_encode_attribute, kept, kept.values())))
    span.name = record.name
    span.kind = _CLIENT
    span.trace_id, span.span_id = place.trace_id, record.span_id
    span.start_time_unix_nano, span.end_time_unix_nano = record.start_time, record.end_time
    span.status.code = _UNSET if attributes["error.type"] is None else _ERROR
    span.parent_span_id, span.trace_state = place.parent_id, place.trace_state
    span.flags = _REMOTE if place.parent_id else _NOT_REMOTE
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
    return bytes(span.SerializeToString())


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
