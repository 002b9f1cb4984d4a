"""Sums of tokens and cost, by any dimensions. Currencies are never added together."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from tallygate.accounting import money
from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger import rollups
from tallygate.accounting.ledger.selection import PERIOD_FORMATS, Selection
from tallygate.accounting.record import Record, Report

_KINDS = ("app", "judge", "eval")
FIELDS = (
    *("calls", *rollups.TOKEN_SUMS, "cost", "currency", "estimated_calls", "unpriced_calls", "estimated_cost"),
    *(f"{kind}_cost" for kind in _KINDS),
    *("cache_hit_rate", "cache_savings", "failed_calls", "rejected_calls"),
)
_ByCurrency = dict[str | None, Counter[str]]


def cost_report(database: Database, selection: Selection, by: Sequence[str]) -> Report:
    groups: dict[tuple[str | None, ...], _ByCurrency] = defaultdict(lambda: defaultdict(Counter))
    for (*key, currency, kind), sums in rollups.sums(database, selection, [*by, "currency", "kind"]).items():
        group = groups[tuple(key)][currency]
        group.update(sums)
        group[f"{kind}_cost"] += money.join(sums["cost_micros"], sums["cost_picos"])
    rows = []
    totals: _ByCurrency = defaultdict(Counter)
    for names, by_currency in groups.items():
        for currency, summed in _folded(by_currency).items():
            rows.append(dict(zip(by, names, strict=True)) | _record(currency, summed))
            totals[currency].update(summed)
    rows.sort(key=lambda row: _order(row, by))
    in_order = sorted(_folded(totals).items(), key=lambda item: (item[0] is None, item[0]))
    return Report(rows, [_record(currency, summed) for currency, summed in in_order])


def unpriced_models(database: Database, selection: Selection) -> list[Record]:
    """The models that were used and have no price. Calls whose usage is unknown are another matter."""
    found = [
        {"upstream": upstream, "provider": provider, "model": model, "calls": sums["no_price_calls"]}
        for (upstream, provider, model), sums in rollups.sums(
            database, selection, ["upstream", "provider", "model"]
        ).items()
        if model and sums["no_price_calls"]
    ]
    return sorted(found, key=lambda record: record["calls"] or 0, reverse=True)


def _folded(group: _ByCurrency) -> _ByCurrency:
    """Free and unpriced calls have no currency. They join their group's, where it has just one."""
    if None in group and len(group) == 2:
        without = group.pop(None)
        next(iter(group.values())).update(without)
    return group


def _record(currency: str | None, sums: Counter[str]) -> Record:
    is_known = currency is not None or not sums["unpriced_calls"]
    picos = {
        "cost": money.join(sums["cost_micros"], sums["cost_picos"]),
        "estimated_cost": money.join(sums["estimated_micros"], sums["estimated_picos"]),
        "cache_savings": money.join(sums["savings_micros"], sums["savings_picos"]),
        **{f"{kind}_cost": sums[f"{kind}_cost"] for kind in _KINDS},
    }
    derived: Record = {name: money.from_picos(value) if is_known else None for name, value in picos.items()}
    derived["currency"] = currency
    # Some providers report more cached tokens than prompt tokens.
    derived["cache_hit_rate"] = (
        min(1.0, sums["cache_read_tokens"] / sums["prompt_tokens"]) if sums["prompt_tokens"] else None
    )
    return {name: derived[name] if name in derived else sums[name] for name in FIELDS}


def _order(row: Record, by: Sequence[str]) -> tuple[Any, ...]:
    """Periods in time order, and within each the dearest first."""
    periods = [row[dimension] for dimension in by if dimension in PERIOD_FORMATS]
    names = [row[dimension] or "" for dimension in by]
    return periods, row["currency"] is None, row["currency"] or "", -Decimal(row["cost"] or 0), names
