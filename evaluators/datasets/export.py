"""Turns a captured call into a test case."""

from typing import Any

import msgspec

from tallygate.accounting.call import Call
from tallygate.accounting.transcript import Transcript

_NOT_REPLAYED = ("model", "stream", "stream_options", "background")


def case_of(call: Call, transcript: Transcript) -> dict[str, Any]:
    request = {name: value for name, value in (transcript.request or {}).items() if name not in _NOT_REPLAYED}
    # Another API's request is replayed as it was. Its turns stand beside it, for the judges.
    turns = [{"role": message.role, "content": message.text} for message in transcript.messages]
    tool_calls = [{"name": each.name, "arguments": each.arguments} for each in transcript.tool_calls]
    case = {
        "id": call.id,
        "question": transcript.question,
        "messages": request.pop("messages", turns) if call.api == "chat" else turns,
        "context": transcript.documents,
        "api": call.api,
        "request": request,
        "answer": transcript.answer,
        "tool_calls": tool_calls or None,
        "expected_tool_calls": tool_calls if tool_calls or request.get("tools") else None,
        **msgspec.to_builtins(transcript.expectations),
        "tags": call.tags or None,
        "original": {
            **{
                name: getattr(call, name)
                for name in ("model", "cost", "currency", "prompt_tokens", "completion_tokens")
            },
            "latency_ms": call.duration_ms,
        },
    }
    return {name: value for name, value in case.items() if value is not None}
