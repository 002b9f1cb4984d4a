"""Ollama's counts, which stand among the other fields of its last object. A count of zero is left out."""

from tallygate.accounting.call import Usage
from tallygate.proxy.dialects.usage.fields import KnownFields, read_fields
from tallygate.proxy.dialects.usage.openai import checked
from tallygate.proxy.wire_json import Json, as_count

_NOT_USAGE = frozenset({
    "model", "remote_model", "remote_host", "created_at", "message", "response", "thinking", "tool_calls", "image",
    "done", "done_reason", "context", "logprobs", "embedding", "embeddings", "tallygate", "_debug_info",
})  # fmt: skip
_KNOWN_FIELDS: KnownFields = {
    **dict.fromkeys(("prompt_eval_count", "prompt_eval_cached_count", "eval_count")),
    **dict.fromkeys(("total_duration", "load_duration", "prompt_eval_duration", "eval_duration")),
}


def usage_fields(body: Json) -> Json:
    """Text and lists are left out even under a new name: they may be the model's words, which no row holds."""
    return {name: value for name, value in body.items() if name not in _NOT_USAGE and type(value) not in (str, list)}


def ollama_usage(native: Json) -> Usage:
    """No prompt is empty, so one with no count is not known. Older servers leave it out when all of it was cached."""
    units, terms = read_fields(native, _KNOWN_FIELDS)
    usage = Usage(
        prompt=as_count(native.get("prompt_eval_count")),
        completion=as_count(native.get("eval_count")) or 0,
        cache_read=as_count(native.get("prompt_eval_cached_count")),
        extra_units=units or None,
        terms=tuple(terms),
    )
    return checked(usage)
