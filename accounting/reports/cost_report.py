"""Sums of tokens and cost, by any dimensions. Currencies are never added together."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

from tallygate.accounting import money
from tallygate.accounting.database.interface import Database
from tallygate.accounting.errors import FlagAdvice
from tallygate.accounting.ledger import rollups
from tallygate.accounting.ledger.selection import PERIOD_FORMATS, GroupKey, Selection
from tallygate.accounting.record import Record, Report
from tallygate.accounting.tasks.summaries import WORTH

# Each row of a report takes about 2 KB of memory.
MOST_TASKS = 200_000
_KINDS = ("app", "judge", "eval")
FIELDS = (
    "calls",
    *rollups.TOKEN_SUMS,
    "cost",
    "currency",
    "estimated_calls",
    "unpriced_calls",
    "estimated_cost",
    "app_cost",
    "judge_cost",
    "eval_cost",
    "cache_hit_rate",
    "cache_savings",
    "failed_calls",
    "rejected_calls",
    "incomplete_calls",
    "cache_hit_calls",
)
_ByCurrency = dict[str | None, Counter[str]]


def cost_report(database: Database, selection: Selection, by: Sequence[str]) -> Report:
    rows = []
    totals: _ByCurrency = defaultdict(Counter)
    for names, by_currency in _groups(database, selection, by).items():
        for currency, sums in _folded(by_currency).items():
            rows.append(dict(zip(by, names, strict=True)) | _record(currency, sums))
            totals[currency].update(sums)
    rows.sort(key=lambda row: _order(row, by))
    totals = _folded(totals)
    currencies = sorted(totals, key=lambda currency: (currency is None, currency))
    return Report(rows, [_record(currency, totals[currency]) for currency in currencies])


def _refuse_too_many_tasks(database: Database, selection: Selection) -> None:
    where, params = selection.where(database)
    tasks = f"SELECT DISTINCT COALESCE(task, id) FROM calls WHERE {where} LIMIT {MOST_TASKS + 1}"
    if database.query(f"SELECT COUNT(*) FROM ({tasks}) AS listed", params)[0][0] > MOST_TASKS:
        refusal = f"these calls are in more than {MOST_TASKS:,} tasks, too many to list; narrow the period"
        raise FlagAdvice(
            f"{refusal}, or list the dearest with `report --by task --limit N`",
            f"{refusal}, or see the dearest on the Tasks page",
        )


def dearest_tasks_report(database: Database, selection: Selection, tasks: int) -> Report:
    """The cost report by task, with only the dearest rows. Tasks are nearly as many as calls, so SQL chooses them."""
    where, params = selection.where(database)
    sql = f"SELECT COALESCE(task, id) FROM calls WHERE {where} GROUP BY 1 ORDER BY SUM({WORTH}) DESC NULLS LAST"
    dearest = [task for (task,) in database.query(f"{sql} LIMIT {tasks:d}", params)]
    rows = cost_report(database, replace(selection, filters=selection.filters | {"task": dearest}), ["task"]).rows
    return Report(rows, cost_report(database, selection, []).totals)


def unpriced_models(database: Database, selection: Selection) -> list[Record]:
    """The models that were used and have no price. Calls whose usage is unknown are another matter."""
    groups = rollups.sums(database, selection, ["upstream", "provider", "model"])
    found: list[Record] = []
    for (upstream, provider, model), sums in groups.items():
        if model and sums["no_price_calls"]:
            found.append({"upstream": upstream, "provider": provider, "model": model, "calls": sums["no_price_calls"]})
    return sorted(found, key=lambda record: -record["calls"])


def _groups(database: Database, selection: Selection, by: Sequence[str]) -> dict[GroupKey, _ByCurrency]:
    """The roll-ups' measures, and the cost of each kind of call in picos."""
    if "task" in by and "task" not in selection.filters:
        _refuse_too_many_tasks(database, selection)
    groups: dict[GroupKey, _ByCurrency] = defaultdict(lambda: defaultdict(Counter))
    for key, sums in rollups.sums(database, selection, [*by, "currency", "kind"]).items():
        *names, currency, kind = key
        group = groups[tuple(names)][currency]
        group.update(sums)
        group[f"{kind}_cost"] += money.join(sums["cost_micros"], sums["cost_picos"])
    return groups


def _folded(group: _ByCurrency) -> _ByCurrency:
    """Free and unpriced calls have no currency. They join their group's, where it has just one."""
    currencies = [currency for currency in group if currency is not None]
    if None in group and len(currencies) == 1:
        group[currencies[0]].update(group.pop(None))
    return group


def _record(currency: str | None, sums: Counter[str]) -> Record:
    record: Record = {name: sums[name] for name in FIELDS}
    record["currency"] = currency
    record["cache_hit_rate"] = _cache_hit_rate(sums)
    amounts = {
        "cost": money.join(sums["cost_micros"], sums["cost_picos"]),
        "estimated_cost": money.join(sums["estimated_micros"], sums["estimated_picos"]),
        "cache_savings": money.join(sums["savings_micros"], sums["savings_picos"]),
    }
    for kind in _KINDS:
        amounts[f"{kind}_cost"] = sums[f"{kind}_cost"]
    # With no currency, the calls are free or unpriced. If any is unpriced, their cost is unknown rather than 0.
    is_known = currency is not None or not sums["unpriced_calls"]
    for name, picos in amounts.items():
        record[name] = money.from_picos(picos) if is_known else None
    return record


def _cache_hit_rate(sums: Counter[str]) -> float | None:
    if not sums["prompt_tokens"]:
        return None
    # Some providers report more cached tokens than prompt tokens.
    return min(1.0, sums["cache_read_tokens"] / sums["prompt_tokens"])


def _order(row: Record, by: Sequence[str]) -> tuple[Any, ...]:
    """Periods in time order, and within each the dearest first."""
    periods = [row[dimension] for dimension in by if dimension in PERIOD_FORMATS]
    names = [row[dimension] or "" for dimension in by]
    return periods, row["currency"] is None, row["currency"] or "", -Decimal(row["cost"] or 0), names
