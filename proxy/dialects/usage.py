"""Turns each provider's usage object into the normal form."""

from decimal import Decimal
from typing import Any

from tallygate.accounting import money
from tallygate.accounting.call import Usage
from tallygate.accounting.storable import label
from tallygate.proxy.wire_json import Json, as_count, as_object, as_objects

_NOTHING: Json = {}
# DeepSeek, Moonshot, Mistral
_CACHE_READ_FIELDS = ("prompt_cache_hit_tokens", "cached_tokens", "num_cached_tokens")
_RARER_FIELDS = frozenset({*_CACHE_READ_FIELDS, "reasoning_tokens"})
_LARGEST_CHARGE = 10**9
# xAI's cost_in_usd_ticks
_TICK = Decimal("1e-10")


def openai_usage(native: Json) -> Usage | None:
    """Chat, completions, embeddings and Responses, and the many APIs that imitate them."""
    get = native.get
    prompt = as_count(get("prompt_tokens", get("input_tokens")))
    completion = as_count(get("completion_tokens", get("output_tokens")))
    total = as_count(get("total_tokens"))
    if prompt is None and total is None and completion is None:
        return None
    usage = Usage(prompt, completion)
    inputs = as_object(get("prompt_tokens_details") or get("input_tokens_details") or get("input_token_details"))
    outputs = as_object(get("completion_tokens_details") or get("output_tokens_details"))
    usage.cache_read = as_count(inputs.get("cached_tokens"))
    usage.cache_write = as_count(inputs.get("cache_write_tokens"))
    usage.reasoning = as_count(outputs.get("reasoning_tokens"))
    if any(inputs.values()) or any(outputs.values()) or not _RARER_FIELDS.isdisjoint(native):
        _read_rarer_fields(native, inputs, outputs, usage)
    if total and total != (prompt or 0) + (completion or 0):
        _reconcile(usage, total)
    elif total is not None:
        usage.prompt, usage.completion = prompt or 0, completion or 0
    if "cost" in native or "cost_in_usd_ticks" in native:
        _read_charge(native, usage)
    return _checked(usage)


def _read_rarer_fields(native: Json, inputs: Json, outputs: Json, usage: Usage) -> None:
    usage.cache_read = _first_count(usage.cache_read, *map(native.get, _CACHE_READ_FIELDS))
    usage.cache_write = _first_count(usage.cache_write, inputs.get("cache_creation_input_tokens"))  # DashScope
    usage.reasoning = _first_count(usage.reasoning, native.get("reasoning_tokens"))
    usage.extra_units = _positive(
        input_audio=inputs.get("audio_tokens"),
        input_image=inputs.get("image_tokens"),
        output_audio=outputs.get("audio_tokens"),
        output_image=outputs.get("image_tokens"),
    )


def anthropic_usage(native: Json) -> Usage | None:
    """`input_tokens` leaves out the cache here, and the top level leaves out compactions and advisors."""
    if as_count(native.get("input_tokens")) is None and as_count(native.get("output_tokens")) is None:
        return None
    own = _anthropic_units(native)
    others: dict[str, dict[str, int]] = {}
    for step in as_objects(native.get("iterations")):
        if step.get("type") in ("compaction", "advisor_message"):
            model = label(step.get("model")) if step["type"] == "advisor_message" else None
            units = others.setdefault(model, {}) if model else own
            for unit, count in _anthropic_units(step).items():
                units[unit] = units.get(unit, 0) + count
    searches = as_object(native.get("server_tool_use")).get("web_search_requests")
    usage = Usage(
        prompt=own.get("input"),
        completion=own.get("output"),
        cache_read=own.get("cache_read"),
        cache_write=own.get("cache_write"),
        reasoning=as_count(as_object(native.get("output_tokens_details")).get("thinking_tokens")),
        extra_units=_positive(cache_write_1h=own.get("cache_write_1h"), web_search=searches),
        other_models=others or None,
    )
    _read_charge(native, usage)
    return _checked(usage)


def _anthropic_units(counts: Json) -> dict[str, int]:
    found = {
        "input": as_count(counts.get("input_tokens")),
        "output": as_count(counts.get("output_tokens")),
        "cache_read": as_count(counts.get("cache_read_input_tokens")),
        "cache_write": as_count(counts.get("cache_creation_input_tokens")),
        "cache_write_1h": as_count(as_object(counts.get("cache_creation")).get("ephemeral_1h_input_tokens")),
    }
    units = {unit: count for unit, count in found.items() if count is not None}
    if "input" in units:
        units["input"] += units.get("cache_read", 0) + units.get("cache_write", 0)
    return units


def _reconcile(usage: Usage, total: int) -> None:
    """Some providers count tokens in the total and in neither of its parts."""
    gap = total - (usage.prompt or 0) - (usage.completion or 0)
    if gap < 0:
        usage.consistent = False
    elif usage.prompt is None:
        usage.prompt, usage.is_only_total = gap, usage.completion is None
    elif usage.completion is None:
        usage.completion = gap
    elif gap and gap != usage.reasoning and gap == (usage.extra_units or _NOTHING).get("input_audio"):
        usage.prompt += gap  # Mistral's audio
    elif gap:
        usage.completion += gap  # xAI's reasoning, and Gemini's hidden thinking
        usage.consistent = usage.reasoning in (None, 0, gap)
        usage.reasoning = usage.reasoning or gap


def _checked(usage: Usage) -> Usage:
    cached = (usage.cache_read or 0) + (usage.cache_write or 0)
    if cached > (usage.prompt or 0) or (usage.reasoning or 0) > (usage.completion or 0):
        usage.consistent = False
    return usage


def _read_charge(native: Json, usage: Usage) -> None:
    cost = native.get("cost")
    charge = _amount(cost)
    if type(cost) is dict:  # Perplexity
        charge = _amount(cost.get("total_cost"))
        usage.charge_currency = (label(cost.get("currency")) or "").upper() or None
    elif native.get("is_byok") is True:  # OpenRouter names only its own fee; the model's provider bills the rest
        theirs = _amount(as_object(native.get("cost_details")).get("upstream_inference_cost"))
        charge = None if theirs is None else theirs + (charge or 0)
    elif charge is None and (ticks := as_count(native.get("cost_in_usd_ticks"))):  # Azure's 0 means nothing
        charge, usage.charge_currency = ticks * _TICK, "USD"
    if charge is not None:
        usage.charge = money.rounded(charge)


def _amount(value: Any) -> Decimal | None:
    return Decimal(repr(value)) if type(value) in (int, float) and 0 <= value <= _LARGEST_CHARGE else None


def _first_count(*values: Any) -> int | None:
    """The first count above zero, as providers leave a 0 in the field that they do not use."""
    found = None
    for value in values:
        if value is not None and (count := as_count(value)) is not None:
            if count:
                return count
            found = 0
    return found


def _positive(**values: Any) -> dict[str, int] | None:
    return {unit: count for unit, value in values.items() if value and (count := as_count(value))} or None
