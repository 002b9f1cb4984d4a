"""The usage of Bedrock's Converse, and the counts that Bedrock itself puts beside an invoked model's own reply.

In both, the input leaves out the cache.
"""

from typing import Any

from tallygate.accounting.call import Usage
from tallygate.proxy.dialects.usage.fields import KnownFields, count_unit, read_fields, unit_name
from tallygate.proxy.wire_json import Json, as_count, as_object, as_objects, as_text

_INPUT = ("inputTokens", "inputTokenCount")
_OUTPUT = ("outputTokens", "outputTokenCount")
_CACHE_READ = ("cacheReadInputTokens", "cacheReadInputTokenCount")
_CACHE_WRITE = ("cacheWriteInputTokens", "cacheWriteInputTokenCount")
_KNOWN_FIELDS: KnownFields = dict.fromkeys((
    *_INPUT, *_OUTPUT, *_CACHE_READ, *_CACHE_WRITE,
    "totalTokens", "cacheDetails.inputTokens", "invocationLatency", "firstByteLatency",
))  # fmt: skip
_DEEPEST_IN_A_TRACE = 6


def is_bedrocks(native: Json) -> bool:
    return not native.keys().isdisjoint((*_INPUT, *_OUTPUT))


def bedrock_usage(native: Json) -> Usage | None:
    fresh, output, read, written = (_count(native, names) for names in (_INPUT, _OUTPUT, _CACHE_READ, _CACHE_WRITE))
    if fresh is None and output is None:
        return None
    units, terms = read_fields(native, _KNOWN_FIELDS)
    for detail in as_objects(native.get("cacheDetails")):
        lifetime, tokens = as_text(detail.get("ttl")), as_count(detail.get("inputTokens"))
        if tokens and lifetime != "5m":
            count_unit(units, unit_name(f"cache_write_{lifetime}"), tokens)
    cached = (read or 0) + (written or 0)
    usage = Usage(None if fresh is None else fresh + cached, output, read, written, terms=tuple(terms))
    if total := as_count(native.get("totalTokens")):
        gap = total - (usage.prompt or 0) - (output or 0)
        if gap > 0:
            units["unexplained.totalTokens"] = gap
        usage.consistent = gap >= 0 or gap == -cached  # some models leave the cache out of the total
    usage.extra_units = units or None
    return usage


def agrees_with(usage: Usage, counts: Json) -> bool:
    """Whether a model's own usage says what Bedrock counted."""
    counted = bedrock_usage(counts)
    if counted is None:
        return True
    uncached = (usage.prompt or 0) - (usage.cache_read or 0) - (usage.cache_write or 0)
    return counted.prompt in (None, usage.prompt, uncached) and counted.completion in (None, usage.completion)


def guardrail_units(assessment: Any, depth: int = _DEEPEST_IN_A_TRACE) -> dict[str, int]:
    """What a guardrail's trace says that it used, summed over the input and each output."""
    units: dict[str, int] = {}
    holder = as_object(assessment)
    for name, count in as_object(holder.get("usage")).items():
        if name.endswith("Units") and not name.endswith("FreeUnits") and (quantity := as_count(count)):
            count_unit(units, unit_name(f"guardrail.{name}"), quantity)
    if "usage" in holder or not depth:
        return units
    for part in assessment if type(assessment) is list else holder.values():
        for name, quantity in guardrail_units(part, depth - 1).items():
            count_unit(units, name, quantity)
    return units


def _count(native: Json, spellings: tuple[str, ...]) -> int | None:
    counts = (as_count(native.get(name)) for name in spellings)
    return max((count for count in counts if count is not None), default=None)
