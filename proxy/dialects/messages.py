"""Anthropic Messages."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from tallygate.accounting.call import Usage
from tallygate.accounting.prices.billing_rules import REFUSED_BEFORE_OUTPUT
from tallygate.accounting.storable import label
from tallygate.proxy.dialects.base import Dialect
from tallygate.proxy.dialects.held_ids import ids_named_in
from tallygate.proxy.dialects.prompt import Prompt, opening_text, tool_call, whole_text
from tallygate.proxy.dialects.rate_headers import ANTHROPIC_RATE_HEADERS
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.dialects.usage.anthropic import BILLED_REFUSALS, anthropic_usage, fallback_model
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.wire_json import Json, as_count, as_object, as_objects, as_text

_CACHE_COUNTS = ("cache_read_input_tokens", "cache_creation_input_tokens")
_INPUT_COUNTS = ("input_tokens", *_CACHE_COUNTS)
# Each with the unit of its fee. None where it costs only its tokens.
_SERVER_TOOLS = {
    "web_search": "web_search",
    **dict.fromkeys(("code_execution", "bash_code_execution", "text_editor_code_execution"), "code_execution"),
    **dict.fromkeys(("web_fetch", "advisor", "mcp", "tool_search", "tool_search_tool_regex", "tool_search_tool_bm25")),
}
_FREE_BLOCKS = frozenset({
    "", "text", "thinking", "redacted_thinking", "tool_use", "mcp_tool_use", "mcp_tool_listing", "compaction",
    "container_upload", "fallback",
})  # fmt: skip
_FILTERING_WEB_TOOL = re.compile(r"web_(search|fetch)_20(2[6-9]|[3-9])")
_ANSWERING_MODEL = "(answering)"
_MOST_FALLBACKS = 32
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
    rate_headers = ANTHROPIC_RATE_HEADERS
    key_header = "x-api-key"
    required_headers: Mapping[str, str] = {"anthropic-version": "2023-06-01"}
    own_provider = "anthropic"
    unspoken_by = ("openai", "azure", "mistral", "groq", "cerebras")

    def is_served_at(self, provider: str | None, base_path: str, models: Sequence[str]) -> bool:
        # DeepSeek, Moonshot and gateways offer it under /anthropic.
        if provider == self.own_provider or "anthropic" in base_path.lower().split("/"):
            return True
        return provider is None and bool(models) and all(glob.lower().startswith("claude") for glob in models)

    def system_opening(self, body: Json) -> str:
        return opening_text(body.get("system"))

    def system_text(self, body: Json) -> str:
        return whole_text(body.get("system"))

    def server_trims(self, body: Json) -> bool:
        return bool(body.get("context_management"))

    def read_prompt(self, body: Json) -> Prompt:
        prompt = Prompt(has_unseen_parts=bool(body.get("mcp_servers")))
        for position, message in prompt.numbered(body.get("messages")):
            _read_message(as_text(message.get("role")), message.get("content"), position, prompt)
        prompt.begin_with(body.get("system"))
        prompt.add_tools(body.get("tools"))
        return prompt

    def read_reply(self, body: Json, reply: Reply) -> None:
        super().read_reply(body, reply)
        _read_tier_and_model(reply)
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
            reply.identify(event)
            _update_usage(as_object(event.get("usage")), reply)
            _read_tier_and_model(reply)
            _read_stop(as_object(event.get("delta")), reply)
        elif kind == "message_stop":
            reply.closed = True
        elif kind == "error":
            reply.fail(event.get("error"))
        return False

    def read_usage(self, native: Json) -> Usage | None:
        return anthropic_usage(native)

    def usage_of(self, reply: Reply, path: str, body: Json) -> Usage | None:
        categories = reply.refusal_categories or {}
        usage = None if reply.native_usage is None else anthropic_usage(reply.native_usage, categories)
        if usage and reply.refused and not reply.has_output and categories.get(_ANSWERING_MODEL) not in BILLED_REFUSALS:
            usage.terms += (REFUSED_BEFORE_OUTPUT,)
        usage = self.with_the_rest(usage, reply)
        if usage and usage.extra_units and reply.seen_units:
            _drop_free_runs(usage.extra_units, as_object((reply.native_usage or {}).get("server_tool_use")), body)
        return usage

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
                prompt.start_after(position)
            rest.append(block)
    if rest or calls or type(content) is str:
        prompt.add(role, content if type(content) is str else rest, position, tool_calls=tuple(calls))


def _read_block(place: int | None, block: Json, reply: Reply) -> None:
    kind = as_text(block.get("type"))
    if kind == "tool_use":
        reply.add_tool_call(place, block.get("name"), block.get("id"), block.get("input") or None)
    elif kind in ("server_tool_use", "mcp_tool_use", "redacted_thinking"):
        reply.has_output = True
    elif kind == "fallback":
        model = label(as_object(block.get("from")).get("model")) or ""
        _note_refusal(model, as_object(block.get("trigger")), reply)
    elif kind.endswith("_tool_result"):
        reply.note_ids(ids_named_in(block))
    if kind == "server_tool_use":
        tool = as_text(block.get("name"))
        if unit := _SERVER_TOOLS.get(tool, f"server_tool_use.{tool}"):
            reply.saw(unit)
    elif kind not in _FREE_BLOCKS and kind.removesuffix("_tool_result") not in _SERVER_TOOLS:
        reply.saw(f"content.{kind}")
    reply.add(block.get("text"), reply.answer)
    reply.add(block.get("thinking"), reply.other_output)


def _update_usage(update: Json, reply: Reply) -> None:
    """A stream's later counts are running totals, and null means unchanged."""
    counts = {name: count for name, count in update.items() if count is not None}
    if not counts:
        return
    if not any(counts.get(name) for name in _INPUT_COUNTS):  # imitators send zeros here
        counts = {name: count for name, count in counts.items() if name not in _INPUT_COUNTS}
    earlier = reply.native_usage or {}
    if not counts.get("input_tokens") and not _cached(earlier):
        # An imitator that learns of the cache only at the end has opened with the whole prompt, if that can hold it.
        opening, cached = as_count(earlier.get("input_tokens")) or 0, _cached(counts)
        if cached:
            counts["input_tokens"] = opening - cached if opening >= cached else opening
    reply.set_usage(earlier | counts)


def _cached(counts: Json) -> int:
    return sum(as_count(counts.get(name)) or 0 for name in _CACHE_COUNTS)


def _drop_free_runs(units: dict[str, int], reported_runs: Json, body: Json) -> None:
    if reported_runs.get("web_search_requests") == 0:  # a search that failed
        units.pop("web_search", None)
    # Running code is free beside the versions of the web tools that filter their results with it.
    if any(_FILTERING_WEB_TOOL.match(as_text(tool.get("type"))) for tool in as_objects(body.get("tools"))):
        units.pop("code_execution", None)


def _note_refusal(model: str, details: Json, reply: Reply) -> None:
    if len(reply.refusal_categories or ()) < _MOST_FALLBACKS:
        reply.refusal_categories = (reply.refusal_categories or {}) | {model: as_text(details.get("category"))}


def _read_stop(holder: Json, reply: Reply) -> None:
    reply.finish_reason = label(holder.get("stop_reason")) or reply.finish_reason
    reply.refused = reply.finish_reason == "refusal"
    if holder.get("stop_details"):
        _note_refusal(_ANSWERING_MODEL, as_object(holder["stop_details"]), reply)


def _read_tier_and_model(reply: Reply) -> None:
    """Fast mode has prices of its own, so it is recorded as the tier."""
    usage = reply.native_usage or {}
    tier = "fast" if usage.get("speed") == "fast" else label(usage.get("service_tier"))
    reply.service_tier = tier or reply.service_tier
    # A stream has opened under the name of the model that then declined.
    reply.model = fallback_model(usage) or reply.model
