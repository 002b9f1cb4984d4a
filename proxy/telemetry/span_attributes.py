"""What a span says of its call."""

from collections.abc import Callable
from typing import Any

from tallygate.accounting.storable import to_json
from tallygate.accounting.transcript import Message
from tallygate.proxy.telemetry import conventions
from tallygate.proxy.upstream.attempt import Finished

_REQUEST_NUMBERS = ("temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty")


def of_call(finished: Finished) -> dict[str, Any]:
    """None stands for an attribute that the span does not have."""
    call, request = finished.call, finished.attempt.request
    body = request.body.json or {}
    finish_reason = call.finish_reason or ("error" if call.stream and call.outcome != "ok" else None)
    attributes: dict[str, Any] = {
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
        "tallygate.call_id": call.id,
        "tallygate.request_id": call.request_id if call.attempt > 1 else None,
        "http.request.resend_count": call.attempt - 1 or None,
        "tallygate.usage_source": call.usage_source,
        "tallygate.cost": None if call.cost is None else float(call.cost),
        "tallygate.price_incomplete": "price_incomplete" in call.flags or None,
        "tallygate.cache_hit": "cache_hit" in call.flags or None,
        "tallygate.provider_request_id": call.provider_request_id,
        "tallygate.currency": call.currency,
    }
    for name, tag in call.tags.items():
        attributes[f"tallygate.tag.{name}"] = tag
    options = request.dialect.sampling_options(body)
    for name in filter(options.__contains__, _REQUEST_NUMBERS):
        number = options[name]
        if isinstance(number, int | float) and abs(number) < 2**63:
            # Adding zero turns -0.0 into 0.0, which a cache of encoded attributes could not tell from it.
            attributes[f"gen_ai.request.{name}"] = number + 0.0 if isinstance(number, float) else number
    return conventions.identity(finished) | attributes


def present(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def of_content(finished: Finished, redact: Callable[[Any], Any]) -> dict[str, str]:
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
