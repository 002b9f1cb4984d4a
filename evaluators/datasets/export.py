"""Turns a captured call into a test case."""

from typing import Any

import msgspec

from tallygate.accounting.call import Call
from tallygate.accounting.transcript import Transcript

_NOT_REPLAYED = ("model", "stream", "stream_options", "background")


def case_of(call: Call, transcript: Transcript) -> dict[str, Any]:
    request = {name: value for name, value in (transcript.request or {}).items() if name not in _NOT_REPLAYED}
    # A chat request's messages become the case's. Another API's request stays whole, to be replayed as it was, and
    # its turns stand beside it for the judges.
    messages = [{"role": message.role, "content": message.text} for message in transcript.messages]
    if call.api == "chat":
        messages = request.pop("messages", messages)
    tool_calls = [{"name": each.name, "arguments": each.arguments} for each in transcript.tool_calls]
    # Where tools were offered, calling none of them is a step to expect too.
    is_agent_step = bool(tool_calls or request.get("tools") or request.get("toolConfig"))
    case = {
        "id": call.id,
        "question": transcript.question,
        "messages": messages,
        "context": transcript.documents,
        "api": call.api,
        "request": request,
        "answer": transcript.answer,
        "tool_calls": tool_calls or None,
        "expected_tool_calls": tool_calls if is_agent_step else None,
        **msgspec.to_builtins(transcript.expectations),
        "tags": call.tags or None,
        "original": {
            "model": call.model,
            "cost": call.cost,
            "currency": call.currency,
            "prompt_tokens": call.prompt_tokens,
            "completion_tokens": call.completion_tokens,
            "latency_ms": call.duration_ms,
            **({"price_incomplete": True} if "price_incomplete" in call.flags else {}),
            **(
                {"path": call.endpoint.partition(" ")[2]} if call.api in ("gemini", "bedrock") and call.endpoint else {}
            ),
        },
    }
    return {name: value for name, value in case.items() if value is not None}
