"""Says in a sentence how a call's cost is known."""

from tallygate.accounting.call import Call


def cost_basis(call: Call) -> str:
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
