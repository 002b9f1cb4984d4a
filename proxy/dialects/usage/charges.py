"""Reads the cost of a call where its provider names one."""

from decimal import Decimal
from typing import Any

from tallygate.accounting import money
from tallygate.accounting.call import Usage
from tallygate.accounting.storable import label
from tallygate.proxy.wire_json import Json, as_count, as_object

CHARGE_FIELDS = dict.fromkeys(("cost", "cost_details", "cost_in_usd_ticks", "estimated_cost"))
_LARGEST_CHARGE = 10**9
# xAI's cost_in_usd_ticks
_TICK = Decimal("1e-10")


def read_charge(native: Json, usage: Usage) -> None:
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
