"""Says in a sentence how a call's cost is known."""

from tallygate.accounting.call import FROM_CACHE, Call
from tallygate.accounting.prices.units import is_term, wholes_of


def cost_basis(call: Call) -> str:
    if call.cost_source == FROM_CACHE:
        saved = f", and saved {call.cache_savings} {call.currency}" if call.cache_savings else ""
        return f"Tallygate's cache answered it, so it cost nothing{saved}."
    if not call.left_out:
        return _source_of_cost(call)
    named = "; ".join(_left_out(unit, quantity) for unit, quantity in call.left_out.items())
    opening = "Unknown." if call.cost is None else f"Incomplete. {_source_of_cost(call)}"
    return f"{opening} There is no rate for: {named}. `tallygate report` prints the config that mends it."


def _left_out(unit: str, quantity: int) -> str:
    if is_term(unit):
        return f"{unit} (priced as if it were the standard one)"
    if unit == "call":
        return "the fee for each call of a search model"
    wholes = wholes_of(unit)
    return f"{quantity:,} {unit}" + (f" (priced as plain {wholes[0]})" if wholes else "")


def _source_of_cost(call: Call) -> str:
    is_submission = (call.endpoint or "").rstrip("/").endswith("/batches") and call.response_id is not None
    if is_submission and call.outcome == "pending":
        return "Not known yet: the batch's lines are booked as calls of their own, when its results are seen."
    if is_submission and not call.billable:
        return "Free: the batch's lines are booked as calls of their own."
    if not call.billable:
        return "Free: the provider cannot have billed this call."
    if call.outcome == "pending":
        return "Not known yet: the provider is still working on this background response."
    if call.cost is None:
        if call.completed_at is None:
            return "Unknown: the proxy died before the call ended."
        if "price_incomplete" in call.flags:
            return "Unknown: the model's price has no rate for some of what was used."
        if call.usage_source == "none":
            return "Unknown: the provider reported no usage, and the model has no price by the call."
        return "Unknown: the model has no price. Add one under `models`, then run `tallygate reprice`."
    if call.cost_source == "provider":
        return "The provider named this charge itself."
    rates = "your config" if call.cost_source == "config" else f"the price table ({call.price_version})"
    counts = {"reported": "Counts reported by the provider", "estimated": "Counts estimated by Tallygate"}
    return f"{counts.get(call.usage_source, 'No token counts')}; rates from {rates}."
