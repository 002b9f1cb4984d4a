"""The usage of Anthropic's Messages.

`input_tokens` leaves out the cache here. The top level covers only the answering model's own turns: compactions,
advisors and models that declined are listed under `iterations`.
"""

from collections.abc import Mapping

from tallygate.accounting.call import Usage
from tallygate.accounting.prices.billing_rules import FALLBACK
from tallygate.accounting.storable import label
from tallygate.proxy.dialects.usage.charges import CHARGE_FIELDS, read_charge
from tallygate.proxy.dialects.usage.fields import KnownFields, count_unit, read_fields, unit_name
from tallygate.proxy.dialects.usage.openai import checked
from tallygate.proxy.wire_json import Json, as_count, as_object, as_objects, as_text

# A refusal that comes before any output is billed only in these categories.
BILLED_REFUSALS = frozenset({"bio", "frontier_llm", "reasoning_extraction"})
_TOKEN_COUNTS = (
    *("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
    *("cache_creation.ephemeral_5m_input_tokens", "cache_creation.ephemeral_1h_input_tokens"),
    "output_tokens_details.thinking_tokens",
)
_REPEATS = {
    "prompt_tokens": ("input",),
    "completion_tokens": ("output",),
    "total_tokens": ("input", "output"),
    "cached_tokens": ("cache_read",),
}
_KNOWN_FIELDS: KnownFields = {
    **dict.fromkeys(_TOKEN_COUNTS),
    **dict.fromkeys(f"iterations.{field}" for field in _TOKEN_COUNTS),
    **dict.fromkeys(_REPEATS),
    **CHARGE_FIELDS,
    "service_tier": None,  # the dialect reads it as the tier
    "server_tool_use.web_search_requests": "web_search",
    "server_tool_use.web_fetch_requests": None,
    "server_tool_use.tool_search_requests": None,
    "server_tool_use.code_execution_requests": "code_execution",
}


def anthropic_usage(native: Json, declined: Mapping[str, str] | None = None) -> Usage | None:
    """`declined` has the category of each model's refusal, where the reply shows it."""
    if as_count(native.get("input_tokens")) is None and as_count(native.get("output_tokens")) is None:
        return None
    units, terms = read_fields(native, _KNOWN_FIELDS)
    fallback = fallback_model(native)
    own = {} if fallback else _units(native)
    others: dict[str, dict[str, int]] = {}
    for step in as_objects(native.get("iterations")):
        kind, model = as_text(step.get("type")), label(step.get("model"))
        if kind == "compaction":
            _add(own, step)
        elif kind == "advisor_message":
            _add(others.setdefault(model, {}) if model else own, step)
        elif kind not in ("message", "fallback_message"):
            count_unit(units, unit_name(f"iterations.{kind}"))
        elif not fallback:
            continue  # it is in the top level
        elif model in (None, fallback):
            _add(own, step)
        elif model and (step.get("output_tokens") or (declined or {}).get(model) in BILLED_REFUSALS):
            _add(others.setdefault(model, {}), step)
        elif model not in (declined or {}):
            count_unit(units, "declined_attempt")  # billed or not by a category that we were not told
    if own.get("cache_write_1h"):
        units["cache_write_1h"] = own["cache_write_1h"]
    units |= _beyond_repeats(native)
    terms = [term for term in terms if term != "tier:fast"]  # the dialect reads it as the tier
    usage = Usage(
        prompt=own.get("input"),
        completion=own.get("output"),
        cache_read=own.get("cache_read"),
        cache_write=own.get("cache_write"),
        reasoning=as_count(as_object(native.get("output_tokens_details")).get("thinking_tokens")),
        extra_units=units or None,
        other_models=others or None,
        terms=(*terms, FALLBACK) if fallback else tuple(terms),
    )
    read_charge(native, usage)
    return checked(usage)


def fallback_model(native: Json) -> str | None:
    """The model that answered in the end, if the one that was asked for declined."""
    steps = [step for step in as_objects(native.get("iterations")) if step.get("type") == "fallback_message"]
    return label(steps[-1].get("model")) if steps else None


def _beyond_repeats(native: Json) -> dict[str, int]:
    """Imitators repeat the counts in OpenAI's words. Whatever those have in excess is in no count that we price."""
    if native.keys().isdisjoint(_REPEATS):
        return {}
    counts = _units(native)
    excess = {
        name: (as_count(native.get(name)) or 0) - sum(counts.get(unit, 0) for unit in units)
        for name, units in _REPEATS.items()
    }
    return {f"unexplained.{name}": count for name, count in excess.items() if count > 0}


def _add(sums: dict[str, int], counts: Json) -> None:
    for unit, count in _units(counts).items():
        sums[unit] = sums.get(unit, 0) + count


def _units(counts: Json) -> dict[str, int]:
    lifetimes = as_object(counts.get("cache_creation"))
    for_minutes, for_an_hour = (as_count(lifetimes.get(f"ephemeral_{time}_input_tokens")) for time in ("5m", "1h"))
    written = as_count(counts.get("cache_creation_input_tokens"))
    if not written and (for_minutes or for_an_hour):
        written = (for_minutes or 0) + (for_an_hour or 0)
    found = {
        "input": as_count(counts.get("input_tokens")),
        "output": as_count(counts.get("output_tokens")),
        "cache_read": as_count(counts.get("cache_read_input_tokens")),
        "cache_write": written,
        "cache_write_1h": for_an_hour,
    }
    units = {unit: count for unit, count in found.items() if count is not None}
    if "input" in units:
        units["input"] += units.get("cache_read", 0) + units.get("cache_write", 0)
    return units
