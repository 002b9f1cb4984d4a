"""The overview: what was spent and by whom, and how the calls fared."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from math import ceil

from tallygate.accounting import cost_report as costs
from tallygate.accounting import figures, rollups
from tallygate.accounting.cost_report import Record, cost_report
from tallygate.accounting.errors import UserError
from tallygate.accounting.selection import PERIOD_FORMATS, check_dimension
from tallygate.dashboard import charts, scope
from tallygate.dashboard.pages import health
from tallygate.dashboard.scope import Scope
from tallygate.dashboard.slots import Slots, slots_of
from tallygate.dashboard.tables import Cell, Column, Table
from tallygate.dashboard.visit import Page, Visit

_MOST_SERIES = 6
_NAMELESS = "(none)"


def page(visit: Visit) -> Page:
    stack, by = _dimension(visit, "stack"), _dimension(visit, "by")
    slots = slots_of(visit, visit.selection)
    shown = scope.for_sums(visit, visit.selection, [slots.unit, stack])
    slots = slots_of(visit, shown.selection)
    over_time = cost_report(visit.database, shown.selection, [slots.unit, stack])
    by_model = cost_report(visit.database, shown.selection, ["model"]).rows
    counts = _counts(over_time.totals)
    spenders = scope.for_sums(visit, shown.selection, [by])
    spender_rows = by_model if by == "model" else cost_report(visit.database, spenders.selection, [by]).rows
    currencies = [total["currency"] for total in over_time.totals if total["currency"]]
    values = {
        "scope": shown,
        "counts": counts,
        "totals": _with_changes(visit, shown, over_time.totals),
        "stack": stack,
        "by": by,
        "dimensions": list(dict.fromkeys(["model", "upstream", "key", "user", *visit.tag_dimensions, stack, by])),
        "spend": Table("spend", (slots.unit, stack, *costs.FIELDS), over_time.rows),
        "charts": [_chart(slots, over_time.rows, stack, currency) for currency in currencies or [None]],
        "spenders": _spenders(visit, spender_rows, by),
        "spenders_scope": spenders,
    }
    return Page("overview.html", values | health.panels(visit, shown.selection, by_model, counts))


def _dimension(visit: Visit, parameter: str) -> str:
    if (name := check_dimension(visit.address.get(parameter) or "model")) in PERIOD_FORMATS:
        raise UserError(f"{parameter} takes a dimension such as model or tag:team, not a period")
    return name


def _counts(totals: Sequence[Record]) -> dict[str, int]:
    names = ("calls", "estimated_calls", "unpriced_calls", "failed_calls", "rejected_calls", *rollups.TOKEN_SUMS)
    return {name: sum(total[name] for total in totals) for name in names}


def _with_changes(visit: Visit, shown: Scope, totals: Sequence[Record]) -> list[Record]:
    """Each currency's total, with the one before. Going back by whole days sets a morning against a morning."""
    before: dict[str | None, Record] = {}
    selection, is_compared = shown.selection, False
    if selection.since and not shown.cut_at and selection.since < visit.now:
        end = min(selection.until or visit.now, visit.now)
        shift = timedelta(ceil((end - selection.since) / timedelta(1)))
        earlier = scope.for_sums(visit, replace(selection, since=selection.since - shift, until=end - shift), [])
        if is_compared := not earlier.cut_at:
            before = {total["currency"]: total for total in cost_report(visit.database, earlier.selection, []).totals}
    began = visit.first_call_at
    is_partial = bool(is_compared and began and (start := earlier.selection.since) and began > start + shift / 10)
    priced = [total for total in totals if total["currency"]] or totals
    return [
        total | {"is_compared": is_compared, "is_partial": is_partial} | _change(total, before.get(total["currency"]))
        for total in priced
    ]


def _change(total: Record, before: Record | None) -> Record:
    is_known = before and total["cost"] is not None and Decimal(before["cost"] or 0)
    change = float(Decimal(total["cost"]) / Decimal(before["cost"]) - 1) if before and is_known else None
    return {"before": before, "change": change}


def _chart(slots: Slots, rows: Sequence[Record], stack: str, currency: str | None) -> charts.Chart:
    """With no currency, nothing has a price, and it counts calls."""
    series: dict[str, dict[str, Decimal]] = defaultdict(lambda: defaultdict(Decimal))
    for row in rows:
        if row["currency"] == currency and (value := Decimal(row["cost"] if currency else row["calls"])):
            series[row[stack] or _NAMELESS][row[slots.unit]] += value
    ranked = sorted(series.items(), key=lambda item: -sum(item[1].values()))
    if len(ranked) > _MOST_SERIES:
        rest: dict[str, Decimal] = defaultdict(Decimal)
        for _, values in ranked[_MOST_SERIES - 1 :]:
            for slot, value in values.items():
                rest[slot] += value
        ranked[_MOST_SERIES - 1 :] = [(f"{len(ranked) - _MOST_SERIES + 1:,} others", rest)]
    return charts.stacked(slots, ranked, currency or "calls")


def _spenders(visit: Visit, rows: Sequence[Record], by: str) -> Table:
    whole: dict[str | None, Decimal] = defaultdict(Decimal)
    ranks: Counter[str | None] = Counter()
    leading, others = [], []
    for row in rows:
        whole[row["currency"]] += Decimal(row["cost"] or 0)
        ranks[row["currency"]] += 1
        # Each currency has its own leaders: amounts in two of them cannot be ranked together.
        (leading if ranks[row["currency"]] <= 10 else others).append(row)

    def share(row: Record) -> Cell:
        if not (total := whole[row["currency"]]):
            return Cell(figures.UNKNOWN)
        part = float(Decimal(row["cost"]) / total)
        return Cell(figures.share(part), bar=part, note=f"of {row['currency']}" if len(whole) > 1 else None)

    columns = [
        Column(by, lambda row: Cell(row[by] or _NAMELESS, visit.address.narrowed(by, row[by])), "name"),
        Column("Calls", lambda row: f"{row['calls']:,}"),
        Column("Tokens in", lambda row: figures.count(row["prompt_tokens"] or None), is_minor=True),
        Column("Tokens out", lambda row: figures.count(row["completion_tokens"] or None), is_minor=True),
        Column("Cached", lambda row: figures.share(row["cache_hit_rate"]), is_minor=True),
        Column("Cost", figures.cost_of),
        Column("Share", share, is_minor=True),
    ]
    return Table("spenders", (by, *costs.FIELDS), [*leading, *others], columns, len(leading))
