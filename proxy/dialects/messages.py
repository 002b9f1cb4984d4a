"""Anthropic Messages."""

from collections.abc import Mapping
from typing import Any

from tallygate.accounting.call import Usage
from tallygate.accounting.storable import label
from tallygate.proxy.dialects.base import Dialect
from tallygate.proxy.dialects.prompt import Prompt, opening_text, tool_call
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.dialects.usage import anthropic_usage
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.wire_json import Json, as_count, as_object, as_objects, as_text, numbered_objects

_INPUT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}


class Messages(Dialect):
    name = "messages"
    path_end = "/messages"
    operation = "chat"
    prompt_field = "messages"
    output_cap_fields = ("max_tokens",)
    key_header = "x-api-key"
    required_headers: Mapping[str, str] = {"anthropic-version": "2023-06-01"}

    def system_opening(self, body: Json) -> str:
        return opening_text(body.get("system"))

    def server_trims(self, body: Json) -> bool:
        return bool(body.get("context_management"))

    def read_prompt(self, body: Json) -> Prompt:
        prompt = Prompt(has_unseen_parts=bool(body.get("mcp_servers")))
        for position, message in numbered_objects(body.get("messages")):
            _read_message(as_text(message.get("role")), message.get("content"), position, prompt)
        prompt.begin_with(body.get("system"))
        prompt.add_tools(body.get("tools"))
        return prompt

    def read_reply(self, body: Json, reply: Reply) -> None:
        super().read_reply(body, reply)
        _read_tier(reply)
        _read_stop(body, reply)
        for place, block in enumerate(as_objects(body.get("content"))):
            _read_block(place, block, reply)

    def read_event(self, event: Json, reply: Reply) -> bool:
        kind = event.get("type")
        if kind == "content_block_delta":
            delta = as_object(event.get("delta"))
            reply.add(delta.get("text"), reply.answer)
            if "partial_json" in delta and (place := as_count(event.get("index"))) in reply.tools:
                reply.add_tool_call(place, None, None, delta["partial_json"])
            else:
                reply.add(delta.get("thinking") or delta.get("partial_json"), reply.other_output)
        elif kind == "content_block_start":
            _read_block(as_count(event.get("index")), as_object(event.get("content_block")), reply)
        elif kind == "message_start":
            self.read_reply(as_object(event.get("message")), reply)
            reply.usage_is_final = False
        elif kind == "message_delta":
            _update_usage(as_object(event.get("usage")), reply)
            _read_tier(reply)
            _read_stop(as_object(event.get("delta")), reply)
        elif kind == "message_stop":
            reply.closed = True
        elif kind == "error":
            reply.fail(event.get("error"))
        return False

    def read_usage(self, native: Json) -> Usage | None:
        return anthropic_usage(native)

    def word_error(self, refusal: Refusal) -> Json:
        kind = _ERROR_TYPES.get(refusal.status, "api_error")
        return {"type": "error", "error": {"type": kind, "message": refusal.message, "code": refusal.code}}


def _read_message(role: str, content: Any, position: int, prompt: Prompt) -> None:
    calls, rest = [], []
    for block in as_objects(content):
        if block.get("type") == "tool_result":
            prompt.add("tool", block.get("content"), position, tool_call_id=as_text(block.get("tool_use_id")))
        elif block.get("type") == "tool_use":
            calls.append(tool_call(block.get("name"), block.get("input"), block.get("id")))
        else:
            if block.get("type") == "compaction":  # it stands in for all that came before
                prompt.turns.clear()
            rest.append(block)
    if rest or calls or type(content) is str:
        prompt.add(role, content if type(content) is str else rest, position, tool_calls=tuple(calls))


def _read_block(place: int | None, block: Json, reply: Reply) -> None:
    if block.get("type") == "tool_use":
        reply.add_tool_call(place, block.get("name"), block.get("id"), block.get("input") or None)
    elif block.get("type") in ("server_tool_use", "mcp_tool_use", "redacted_thinking"):
        reply.has_output = True
    reply.add(block.get("text"), reply.answer)
    reply.add(block.get("thinking"), reply.other_output)


def _update_usage(update: Json, reply: Reply) -> None:
    """A stream's later counts are running totals, and null means unchanged."""
    counts = {name: count for name, count in update.items() if count is not None}
    if not counts:
        return
    if not any(counts.get(name) for name in _INPUT_COUNTS):  # imitators send zeros here
        counts = {name: count for name, count in counts.items() if name not in _INPUT_COUNTS}
    reply.set_usage((reply.native_usage or {}) | counts)


def _read_stop(holder: Json, reply: Reply) -> None:
    reply.finish_reason = label(holder.get("stop_reason")) or reply.finish_reason
    reply.refused = reply.finish_reason == "refusal"


def _read_tier(reply: Reply) -> None:
    """Fast mode has prices of its own, so it is recorded as the tier."""
    usage = reply.native_usage or {}
    tier = "fast" if usage.get("speed") == "fast" else label(usage.get("service_tier"))
    reply.service_tier = tier or reply.service_tier
