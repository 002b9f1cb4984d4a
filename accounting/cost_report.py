"""Sums of tokens and cost, by any dimensions. Currencies are never added together."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from operator import add
from typing import Any

from tallygate.accounting import money
from tallygate.accounting.database import Database
from tallygate.accounting.selection import PERIOD_FORMATS, Grouping, Selection

TOKEN_SUMS = (
    *("prompt_tokens", "completion_tokens", "total_tokens"),
    *("cache_read_tokens", "cache_write_tokens", "reasoning_tokens"),
)
_SUMS = {
    "calls": "1",
    **{name: name for name in TOKEN_SUMS},
    "cost_micros": "cost_micros",
    "cost_picos": "cost_picos",
    "estimated_calls": "CASE WHEN usage_source = 'estimated' THEN 1 END",
    "unpriced_calls": "CASE WHEN cost IS NULL THEN 1 END",
}
FIELDS = ("calls", *TOKEN_SUMS, "cost", "currency", "estimated_calls", "unpriced_calls")
_ByCurrency = dict[str | None, list[int]]
Record = dict[str, Any]


@dataclass
class CostReport:
    rows: list[Record]
    totals: list[Record]


def cost_report(database: Database, selection: Selection, by: Sequence[str]) -> CostReport:
    grouping = Grouping(database, by, selection.zone)
    where, params = selection.where(database)
    columns = [*grouping.columns, "currency"]
    sums = ", ".join(f"COALESCE(SUM({value}), 0)" for value in _SUMS.values())
    positions = ", ".join(str(n + 1) for n in range(len(columns)))
    sql = f"SELECT {', '.join(columns)}, {sums} FROM calls WHERE {where} GROUP BY {positions}"
    groups: dict[tuple[str | None, ...], _ByCurrency] = defaultdict(dict)
    for row in database.stream(sql, [*grouping.params, *params]):
        _add(groups[grouping.key(row)], row[len(by)], row[len(columns) :])
    rows = []
    totals: _ByCurrency = {}
    for key, group in groups.items():
        for currency, values in _folded(group).items():
            rows.append(dict(zip(by, key, strict=True)) | _record(currency, values))
            _add(totals, currency, values)
    rows.sort(key=lambda row: _order(row, by))
    by_currency = sorted(_folded(totals).items(), key=lambda item: (item[0] is None, item[0]))
    return CostReport(rows, [_record(currency, values) for currency, values in by_currency])


def unpriced_models(database: Database, selection: Selection) -> list[Record]:
    """The models that were used and have no price. Calls whose usage is unknown are another matter."""
    where, params = selection.where(database)
    rows = database.query(
        f"SELECT upstream, provider, model, COUNT(*) FROM calls WHERE {where} AND cost IS NULL "
        "AND (usage_source <> 'none' OR api = 'other' AND outcome = 'ok') AND model IS NOT NULL "
        "GROUP BY 1, 2, 3 ORDER BY 4 DESC",
        params,
    )
    return [dict(zip(("upstream", "provider", "model", "calls"), row, strict=True)) for row in rows]


def _add(group: _ByCurrency, currency: str | None, values: Sequence[int]) -> None:
    held = group.get(currency)
    group[currency] = list(map(add, held, values) if held else values)


def _folded(group: _ByCurrency) -> _ByCurrency:
    """Free and unpriced calls have no currency. They join their group's, where it has just one."""
    if None in group and len(group) == 2:
        without = group.pop(None)
        _add(group, next(iter(group)), without)
    return group


def _record(currency: str | None, values: Sequence[int]) -> Record:
    sums = dict(zip(_SUMS, map(int, values), strict=True))
    is_known = currency is not None or not sums["unpriced_calls"]
    return {
        "calls": sums["calls"],
        **{name: sums[name] for name in TOKEN_SUMS},
        "cost": money.from_picos(money.join(sums["cost_micros"], sums["cost_picos"])) if is_known else None,
        "currency": currency,
        "estimated_calls": sums["estimated_calls"],
        "unpriced_calls": sums["unpriced_calls"],
    }


def _order(row: Record, by: Sequence[str]) -> tuple[Any, ...]:
    """Periods in time order, and within each the dearest first."""
    periods = [row[dimension] for dimension in by if dimension in PERIOD_FORMATS]
    names = [row[dimension] or "" for dimension in by]
    return periods, row["currency"] is None, row["currency"] or "", -Decimal(row["cost"] or 0), names
