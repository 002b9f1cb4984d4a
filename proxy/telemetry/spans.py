"""One span for each call, in the caller's trace."""

import asyncio
import re
import time
from collections.abc import Callable, Mapping
from typing import Any

from opentelemetry import logs, trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from tallygate.accounting.call import Call
from tallygate.accounting.storable import to_json
from tallygate.accounting.trace_context import span_context_of
from tallygate.accounting.transcript import Message
from tallygate.proxy.telemetry import conventions
from tallygate.proxy.upstream.attempt import Attempt, Finished, Trace

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")
_PROPAGATOR = TraceContextTextMapPropagator()
_NO_PARENT = Context()
_REDACTED_INLINE_BYTES = 8 << 10
_REQUEST_NUMBERS = ("temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty")

CONTENT_ON_SPAN = {"SPAN_ONLY", "SPAN_AND_EVENT", "TRUE"}
CONTENT_AS_EVENT = {"EVENT_ONLY", "SPAN_AND_EVENT"}


class Spans:
    """With no tracer, a call only notes the caller's trace id, and `traceparent` passes through untouched."""

    def __init__(self, tracer: trace.Tracer | None, content_mode: str, redact: Callable[[Any], Any]) -> None:
        self._redact = redact
        self._tracer = tracer
        self._content_on_span = content_mode.upper() in CONTENT_ON_SPAN
        self._content_as_event = content_mode.upper() in CONTENT_AS_EVENT

    def begin(self, attempt: Attempt) -> Trace:
        request, incoming = attempt.request, attempt.request.incoming
        traceparent = incoming.headers.get("traceparent")
        if self._tracer is None:
            found = _TRACEPARENT.match(traceparent.strip()) if traceparent else None
            return Trace(found[1] if found else None)
        judged = span_context_of(incoming.parent) if incoming.parent else None
        span = self._tracer.start_span(
            f"{request.dialect.operation} {attempt.model or request.body.model or ''}".rstrip(),
            context=_PROPAGATOR.extract(incoming.headers, _NO_PARENT) if traceparent else _NO_PARENT,
            kind=trace.SpanKind.CLIENT,
            links=[trace.Link(judged)] if judged else None,
            start_time=attempt.stopwatch.started_micros * 1000,
        )
        context = span.get_span_context()
        return Trace(f"{context.trace_id:032x}", f"{context.span_id:016x}", span)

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
        attributes = _attributes(finished)
        if "error.type" in attributes:
            span.set_status(trace.StatusCode.ERROR)
        content = _content(finished, self._redact) if self._content_on_span or self._content_as_event else {}
        span.set_attributes(attributes | content if self._content_on_span else attributes)
        if self._content_as_event:
            logs.get_logger("tallygate").emit(
                event_name="gen_ai.client.inference.operation.details",
                context=trace.set_span_in_context(span),
                attributes=attributes | content,
            )
        span.end(end_time)


def _attributes(finished: Finished) -> dict[str, Any]:
    call, request = finished.call, finished.attempt.request
    body = request.body.json or {}
    finish_reason = call.finish_reason or ("error" if call.stream and call.outcome != "ok" else None)
    attributes = {
        "gen_ai.request.stream": call.stream or None,
        "gen_ai.request.max_tokens": request.dialect.output_cap(body),
        "gen_ai.conversation.id": call.session,
        "gen_ai.response.id": call.response_id,
        "gen_ai.response.model": finished.ending.reply.model,
        "gen_ai.response.finish_reasons": (finish_reason,) if finish_reason else None,
        "gen_ai.response.time_to_first_chunk": None if call.ttft_ms is None else call.ttft_ms / 1000,
        "gen_ai.usage.input_tokens": call.prompt_tokens,
        "gen_ai.usage.output_tokens": call.completion_tokens,
        "gen_ai.usage.cache_read.input_tokens": call.cache_read_tokens,
        "gen_ai.usage.cache_write.input_tokens": call.cache_write_tokens,
        "gen_ai.usage.reasoning.output_tokens": call.reasoning_tokens,
        "openai.response.service_tier": call.service_tier if call.provider == "openai" else None,
        "error.type": conventions.error_type(call),
        **_own_attributes(call),
    }
    options = request.dialect.sampling_options(body)
    for name in _REQUEST_NUMBERS:
        if isinstance(value := options.get(name), int | float) and abs(value) < 2**63:
            attributes[f"gen_ai.request.{name}"] = value
    return conventions.identity(finished) | {name: value for name, value in attributes.items() if value is not None}


def _own_attributes(call: Call) -> Mapping[str, Any]:
    return {
        "tallygate.call_id": call.id,
        "tallygate.request_id": call.request_id if call.attempt > 1 else None,
        "http.request.resend_count": call.attempt - 1 or None,
        "tallygate.usage_source": call.usage_source,
        "tallygate.cost": None if call.cost is None else float(call.cost),
        "tallygate.price_incomplete": "price_incomplete" in call.flags or None,
        "tallygate.cache_hit": "cache_hit" in call.flags or None,
        "tallygate.provider_request_id": call.provider_request_id,
        "tallygate.currency": call.currency,
        **{f"tallygate.tag.{name}": value for name, value in call.tags.items()},
    }


def _content(finished: Finished, redact: Callable[[Any], Any]) -> dict[str, str]:
    reply = finished.ending.reply
    asked = [_message(message, redact) for message in finished.attempt.prompt.messages()]
    answer = _message(Message("assistant", "".join(reply.answer), tool_calls=reply.tool_calls()), redact)
    return {
        "gen_ai.input.messages": to_json(asked).decode(),
        "gen_ai.output.messages": to_json([answer | {"finish_reason": reply.finish_reason or "error"}]).decode(),
    }


def _message(message: Message, redact: Callable[[Any], Any]) -> dict[str, Any]:
    parts = [
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": redact(call.arguments)}
        for call in message.tool_calls
    ]
    if message.role == "tool":
        parts.append({"type": "tool_call_response", "id": message.tool_call_id, "response": redact(message.text)})
    elif message.text:
        parts.insert(0, {"type": "text", "content": redact(message.text)})
    return {"role": message.role, "parts": parts}
