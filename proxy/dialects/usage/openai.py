"""The usage of chat, completions, embeddings and Responses, and of the many APIs that imitate them."""

from typing import Any

from tallygate.accounting.call import Usage
from tallygate.proxy.dialects.usage.charges import CHARGE_FIELDS, read_charge
from tallygate.proxy.dialects.usage.fields import KnownFields, read_fields
from tallygate.proxy.wire_json import Json, as_count, as_object

_INPUT_DETAILS = ("prompt_tokens_details", "input_tokens_details", "input_token_details")
_OUTPUT_DETAILS = ("completion_tokens_details", "output_tokens_details", "output_token_details")
# DeepSeek, Moonshot, Mistral
_CACHE_READ_FIELDS = ("prompt_cache_hit_tokens", "cached_tokens", "num_cached_tokens")
# OpenAI, DashScope, LiteLLM
_CACHE_WRITE_DETAILS = ("cache_write_tokens", "cache_creation_input_tokens", "cache_creation_tokens")
_RARER_FIELDS = frozenset({*_CACHE_READ_FIELDS, "reasoning_tokens"})
_IN_INPUT_DETAILS = {
    **dict.fromkeys(("text_tokens", "cached_tokens", *_CACHE_WRITE_DETAILS)),
    "audio_tokens": "input_audio",
    "image_tokens": "input_image",
    "video_tokens": "input_video",
    "cached_tokens_details.text_tokens": None,
    "cached_tokens_details.audio_tokens": "cache_audio_read",
    "cached_tokens_details.image_tokens": "cache_image_read",
    "cache_write_tokens_details.ttl_30m_tokens": None,
    "cache_write_tokens_details.ttl_12h_tokens": "cache_write_12h",
    "cache_creation.ephemeral_5m_input_tokens": None,  # DashScope
    "cache_creation.ephemeral_1h_input_tokens": "cache_write_1h",
    "cache_creation_token_details.ephemeral_5m_input_tokens": None,  # LiteLLM
    "cache_creation_token_details.ephemeral_1h_input_tokens": "cache_write_1h",
}
_IN_OUTPUT_DETAILS = {
    **dict.fromkeys(("text_tokens", "reasoning_tokens", "accepted_prediction_tokens", "rejected_prediction_tokens")),
    "audio_tokens": "output_audio",
    "image_tokens": "output_image",
    "video_tokens": "output_video",
}
_TOKEN_COUNTS = (
    *("prompt_tokens", "completion_tokens", "input_tokens", "output_tokens", "total_tokens"),
    *(*_RARER_FIELDS, "prompt_cache_miss_tokens", "cached_tokens_details.cached_text_tokens"),
    *("context_details.input_tokens", "context_details.output_tokens"),  # xAI
)
_TIMINGS = (
    *("queue_time", "prompt_time", "completion_time", "total_time"),  # Groq
    *("time_to_first_token_ms", "time_per_output_token_ms", "tokens_per_second", "prompt_tokens_per_second"),
    *(f"latency_checkpoint.{stage}_ms" for stage in ("pre_inference", "total_duration", "user_visible_ttft")),  # Azure
    *(f"latency_checkpoint.{side}_{time}_ms" for side in ("engine", "service") for time in ("tbt", "ttft", "ttlt")),
)
_UNLISTED_TOOLS = "unlisted_tool"
_LISTS_OF_TOOLS = ("server_side_tool_usage_details", "server_tool_use_details", "server_tool_use")
KNOWN_FIELDS: KnownFields = {
    **dict.fromkeys((*_TOKEN_COUNTS, *_TIMINGS)),
    **CHARGE_FIELDS,
    **{f"{details}.{field}": unit for details in _INPUT_DETAILS for field, unit in _IN_INPUT_DETAILS.items()},
    **{f"{details}.{field}": unit for details in _OUTPUT_DETAILS for field, unit in _IN_OUTPUT_DETAILS.items()},
    "service_tier": None,  # the dialects read it as the tier
    "cached_tokens_details.cached_image_tokens": "cache_image_read",
    "prompt_audio_seconds": "audio_seconds",  # Mistral
    "num_search_queries": "web_search",  # Perplexity
    # xAI and OpenRouter list each tool, and also their sum. `_drop_repeats` keeps what the list does not explain.
    "num_server_side_tools_used": _UNLISTED_TOOLS,
    "server_side_tool_usage_details.web_search_calls": "web_search",
    "server_side_tool_usage_details.x_search_calls": "x_search",
    "server_side_tool_usage_details.code_interpreter_calls": "code_interpreter",
    "server_side_tool_usage_details.file_search_calls": "file_search",
    "server_side_tool_usage_details.mcp_calls": None,
    "server_tool_use_details.tool_calls_requested": None,
    "server_tool_use_details.tool_calls_executed": _UNLISTED_TOOLS,
    "server_tool_use_details.web_search_requests": "web_search",
    "server_tool_use.web_search_requests": "web_search",
}


def openai_usage(native: Json, known: KnownFields = KNOWN_FIELDS) -> Usage | None:
    """None if it holds nothing that can be read."""
    prompt = _first_count(native.get("prompt_tokens"), native.get("input_tokens"))
    completion = _first_count(native.get("completion_tokens"), native.get("output_tokens"))
    total = as_count(native.get("total_tokens"))
    units, terms = read_fields(native, known)
    if prompt is None and total is None and completion is None and not units:
        return None
    usage = Usage(prompt, completion, terms=tuple(terms))
    inputs = input_details(native)
    usage.cache_read = as_count(inputs.get("cached_tokens"))
    usage.cache_write = _first_count(*map(inputs.get, _CACHE_WRITE_DETAILS))
    usage.reasoning = as_count(output_details(native).get("reasoning_tokens"))
    if not _RARER_FIELDS.isdisjoint(native):
        usage.cache_read = _first_count(usage.cache_read, *map(native.get, _CACHE_READ_FIELDS))
        usage.reasoning = _first_count(usage.reasoning, native.get("reasoning_tokens"))
    if units:
        _drop_repeats(units, usage, native)
        usage.extra_units = units or None
    if total and total != (prompt or 0) + (completion or 0):
        _reconcile(usage, total)
    elif total is not None:
        usage.prompt, usage.completion = prompt or 0, completion or 0
    if "cost" in native or "cost_in_usd_ticks" in native:
        read_charge(native, usage)
    return checked(usage)


def input_details(native: Json) -> Json:
    return _details(native, _INPUT_DETAILS)


def output_details(native: Json) -> Json:
    return _details(native, _OUTPUT_DETAILS)


def _details(native: Json, spellings: tuple[str, ...]) -> Json:
    """A gateway may send several spellings, with zeros in those that it does not use."""
    found: Json = {}
    for name in spellings:
        if details := native.get(name):
            counted = {field: count for field, count in found.items() if count}
            found = found | as_object(details) | counted
    return found


def _drop_repeats(units: dict[str, int], usage: Usage, native: Json) -> None:
    """A count that only repeats others needs no rate. One that says more than they do is left to be flagged."""
    if _UNLISTED_TOOLS in units:
        runs = _details(native, _LISTS_OF_TOOLS)
        units[_UNLISTED_TOOLS] -= sum(as_count(runs[name]) or 0 for name in runs if not name.startswith("tool_calls_"))
        if units[_UNLISTED_TOOLS] <= 0:
            del units[_UNLISTED_TOOLS]
    # Gateways to Claude also give the cache in Anthropic's words.
    for name, count in (
        ("cache_read_input_tokens", usage.cache_read),
        ("cache_creation_input_tokens", usage.cache_write),
    ):
        if name in units and units[name] == count:
            del units[name]


def _reconcile(usage: Usage, total: int) -> None:
    """Some providers count tokens in the total and in neither of its parts."""
    gap = total - (usage.prompt or 0) - (usage.completion or 0)
    if gap < 0:
        usage.consistent = False
    elif usage.prompt is None:
        usage.prompt, usage.is_only_total = gap, usage.completion is None
    elif usage.completion is None:
        usage.completion = gap
    elif gap and gap != usage.reasoning and gap == (usage.extra_units or {}).get("input_audio"):
        usage.prompt += gap  # Mistral's audio
    elif gap:
        usage.completion += gap  # xAI's reasoning, and Gemini's hidden thinking
        usage.consistent = usage.reasoning in (None, 0, gap)
        usage.reasoning = usage.reasoning or gap


def checked(usage: Usage) -> Usage:
    cached = (usage.cache_read or 0) + (usage.cache_write or 0)
    if cached > (usage.prompt or 0) or (usage.reasoning or 0) > (usage.completion or 0):
        usage.consistent = False
    return usage


def _first_count(*values: Any) -> int | None:
    """The first count above zero, as providers leave a 0 in the field that they do not use."""
    found = None
    for value in values:
        if value is not None and (count := as_count(value)) is not None:
            if count:
                return count
            found = 0
    return found
