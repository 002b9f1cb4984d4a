"""One span for each call, in the caller's trace."""

import asyncio
import re
import time
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from opentelemetry import logs, trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from tallygate.accounting.trace_context import span_context_of
from tallygate.proxy.telemetry import span_attributes
from tallygate.proxy.upstream.attempt import Attempt, Finished, Trace

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")
_PROPAGATOR = TraceContextTextMapPropagator()
_NO_PARENT = Context()
_REDACTED_INLINE_BYTES = 8 << 10

CONTENT_ON_SPAN = {"SPAN_ONLY", "SPAN_AND_EVENT", "TRUE"}
CONTENT_AS_EVENT = {"EVENT_ONLY", "SPAN_AND_EVENT"}


class Spans(Protocol):
    def begin(self, attempt: Attempt) -> Trace: ...

    def end(self, finished: Finished) -> None: ...


class GeneralSpans:
    """Spans by the SDK's general path, which serves every setting.

    With no tracer, a call only notes the caller's trace id, and `traceparent` passes through untouched.
    """

    def __init__(self, tracer: trace.Tracer | None, content_mode: str, redact: Callable[[Any], Any]) -> None:
        self._redact = redact
        self._tracer = tracer
        self._content_on_span = content_mode.upper() in CONTENT_ON_SPAN
        self._content_as_event = content_mode.upper() in CONTENT_AS_EVENT

    def begin(self, attempt: Attempt) -> Trace:
        incoming = attempt.request.incoming
        if self._tracer is None:
            traceparent = incoming.headers.get("traceparent")
            found = _TRACEPARENT.match(traceparent.strip()) if traceparent else None
            return Trace(found[1] if found else None)
        judged = span_context_of(incoming.parent) if incoming.parent else None
        span = self._tracer.start_span(
            span_name(attempt),
            context=parent_context(incoming.headers),
            kind=trace.SpanKind.CLIENT,
            links=[trace.Link(judged)] if judged else None,
            start_time=attempt.stopwatch.started_micros * 1000,
        )
        context = span.get_span_context()
        trace_id, span_id = f"{context.trace_id:032x}", f"{context.span_id:016x}"
        return Trace(trace_id, span_id, f"00-{trace_id}-{span_id}-{context.trace_flags:02x}", span)

    def end(self, finished: Finished) -> None:
        span = finished.attempt.trace.span if finished.attempt.trace else None
        if span is None or not span.is_recording():
            return
        has_content = self._content_on_span or self._content_as_event
        size = len(finished.attempt.request.body.raw) + finished.ending.reply.characters
        if has_content and size > _REDACTED_INLINE_BYTES:
            asyncio.get_running_loop().run_in_executor(None, self._end, span, finished, time.time_ns())
        else:
            self._end(span, finished)

    def _end(self, span: trace.Span, finished: Finished, end_time: int | None = None) -> None:
        attributes = span_attributes.present(span_attributes.of_call(finished))
        if "error.type" in attributes:
            span.set_status(trace.StatusCode.ERROR)
        has_content = self._content_on_span or self._content_as_event
        content = span_attributes.of_content(finished, self._redact) if has_content else {}
        span.set_attributes(attributes | content if self._content_on_span else attributes)
        if self._content_as_event:
            logs.get_logger("tallygate").emit(
                event_name="gen_ai.client.inference.operation.details",
                context=trace.set_span_in_context(span),
                attributes=attributes | content,
            )
        span.end(end_time)


def span_name(attempt: Attempt) -> str:
    request = attempt.request
    return f"{request.dialect.operation} {attempt.model or request.body.model or ''}".rstrip()


def parent_context(headers: Mapping[str, str]) -> Context:
    """Empty unless the caller sent a valid `traceparent`."""
    return _PROPAGATOR.extract(headers, _NO_PARENT) if "traceparent" in headers else _NO_PARENT
