"""Adds up the costs of a few calls, such as a task's or a run's."""

from collections import Counter
from collections.abc import Iterable

from tallygate.accounting import money
from tallygate.accounting.record import Record


def summed_by_currency(amounts: Iterable[tuple[str | None, str | None]]) -> Record:
    """Each pair is a cost, or None if that is unknown, and its currency.

    Currencies are never added together: `costs` has the sum in each, and `cost` is null unless there is only one.
    """
    picos: Counter[str] = Counter()
    has_unpriced = False
    for amount, its_currency in amounts:
        if amount is None:
            has_unpriced = True
        elif its_currency:
            picos[its_currency] += money.to_picos(amount)
    costs = {currency: money.from_picos(total) for currency, total in sorted(picos.items())}

    cost = currency = None
    if len(costs) == 1:
        [(currency, cost)] = costs.items()
    elif not costs and not has_unpriced:
        cost = "0"
    return {"cost": cost, "currency": currency, "costs": costs}
