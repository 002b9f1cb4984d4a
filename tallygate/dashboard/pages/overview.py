"""The overview: what was spent and by whom, and how the calls fared."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, timedelta
from decimal import Decimal
from math import ceil

from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger import local_days, rollups
from tallygate.accounting.ledger.selection import PERIOD_FORMATS, Selection, check_dimension
from tallygate.accounting.record import Record
from tallygate.accounting.reports import cost_report as costs
from tallygate.accounting.reports import figures
from tallygate.accounting.reports.cost_report import cost_report
from tallygate.dashboard import charts, scope
from tallygate.dashboard.pages import health
from tallygate.dashboard.scope import Scope
from tallygate.dashboard.slots import Slots, slots_of
from tallygate.dashboard.tables import Cell, Column, Table
from tallygate.dashboard.visit import Page, Visit

_MOST_SERIES = 6
_MOST_SPENDERS = 10
_NAMELESS = "(none)"
_OFFERED = ("model", "request_model", "upstream", "key", "user")


def page(visit: Visit) -> Page:
    # The chart's bars are split by `stack`, and the table of spenders is grouped by `by`.
    stack = _dimension(visit, "stack")
    by = _dimension(visit, "by")
    shown = scope.for_sums(visit, visit.selection, [slots_of(visit, visit.selection).unit, stack])
    slots = slots_of(visit, shown.selection)
    over_time = cost_report(visit.database, shown.selection, [slots.unit, stack])
    counts = _counts(over_time.totals)
    spenders = scope.for_sums(visit, shown.selection, [by])
    spender_rows = cost_report(visit.database, spenders.selection, [by]).rows
    totals = _busiest_first(over_time.totals)
    values = {
        "scope": shown,
        "counts": counts,
        "totals": _with_changes(visit, shown, totals),
        "stack": stack,
        "by": by,
        "dimensions": list(dict.fromkeys([*_OFFERED, *visit.tag_dimensions, stack, by])),
        "spend": _spend([slots.unit, stack], over_time.rows),
        "charts": _charts(slots, over_time.rows, stack, totals),
        "spenders": _spenders(visit, spender_rows, by, totals),
        "spenders_scope": spenders,
    }
    return Page("overview.html", values | health.panels(visit, shown.selection))


def whole_spend(visit: Visit) -> Table:
    by = [slots_of(visit, visit.selection).unit, _dimension(visit, "stack")]
    return _spend(by, cost_report(visit.database, visit.selection, by).rows)


def whole_spenders(visit: Visit) -> Table:
    by = _dimension(visit, "by")
    report = cost_report(visit.database, visit.selection, [by])
    return _spenders(visit, report.rows, by, _busiest_first(report.totals))


def _spend(by: Sequence[str], rows: Sequence[Record]) -> Table:
    return Table("spend", (*by, *costs.FIELDS), rows)


def _busiest_first(totals: Sequence[Record]) -> Sequence[Record]:
    """The totals that have a currency, if any has."""
    priced = [total for total in totals if total["currency"]]
    return sorted(priced, key=lambda total: -total["calls"]) or totals


def _dimension(visit: Visit, parameter: str) -> str:
    name = check_dimension(visit.address.get(parameter) or "model")
    if name in PERIOD_FORMATS:
        raise UserError(f"{parameter} takes a dimension such as model or tag:team, not a period")
    return name


def _counts(totals: Sequence[Record]) -> dict[str, int]:
    names = ("calls", "estimated_calls", "unpriced_calls", "incomplete_calls", "cache_hit_calls", *rollups.TOKEN_SUMS)
    return {name: sum(total[name] for total in totals) for name in names}


def _with_changes(visit: Visit, shown: Scope, totals: Sequence[Record]) -> list[Record]:
    """Each currency's total, with that of the period before."""
    earlier = None if shown.cut_at else _period_before(visit, shown.selection)
    totals_before = {}
    is_partial = False
    if earlier:
        totals_before = {total["currency"]: total for total in cost_report(visit.database, earlier, []).totals}
        # The books began partway through that period, so its total is too low to compare fairly.
        if earlier.since and visit.first_call_at:
            is_partial = visit.first_call_at > earlier.since
    compared = []
    for total in totals:
        before = totals_before.get(total["currency"])
        comparison = {
            "is_compared": earlier is not None,
            "is_partial": is_partial,
            "before": before,
            "change": _change(total, before),
        }
        compared.append(total | comparison)
    return compared


def _period_before(visit: Visit, selection: Selection) -> Selection | None:
    """As long, and whole days earlier, so that a morning is set against a morning."""
    if not selection.since or selection.since >= visit.now:
        return None
    end = min(selection.until or visit.now, visit.now)
    # A period that begins with a local day moves by local days, however long they are. Any other keeps its length.
    zone = selection.zone if selection.since == local_days.start_of_day(selection.since, selection.zone) else UTC
    # Two times in one zone are subtracted as the clock on the wall shows them.
    days = ceil((end.astimezone(zone) - selection.since.astimezone(zone)) / timedelta(days=1))
    since, until = (local_days.same_time_earlier(moment, zone, days) for moment in (selection.since, end))
    earlier = scope.for_sums(visit, replace(selection, since=since, until=until), [])
    return None if earlier.cut_at else earlier.selection


def _change(total: Record, before: Record | None) -> float | None:
    """As a share of the earlier cost. None if either cost is unknown, or the earlier one is 0."""
    earlier_cost = Decimal(before["cost"] or 0) if before else 0
    if total["cost"] is None or not earlier_cost:
        return None
    return float(Decimal(total["cost"]) / earlier_cost - 1)


def _charts(slots: Slots, rows: Sequence[Record], stack: str, totals: Sequence[Record]) -> list[charts.Chart]:
    """One for each currency, and a name looks the same in all. Where nothing has a price, it counts calls."""
    measure = "cost" if totals and totals[0]["currency"] else "calls"
    currencies = [total["currency"] for total in totals]
    drawn = [row for row in rows if row["currency"] in currencies and Decimal(row[measure])]
    ranked = _ranked(drawn, stack, measure, totals)
    legend = [name or _NAMELESS for name in ranked]
    last_series = _MOST_SERIES - 1
    if len(legend) > _MOST_SERIES:
        legend[last_series:] = ["all others"]
    series_of = {name: min(rank, last_series) for rank, name in enumerate(ranked)}

    def chart(currency: str | None) -> charts.Chart:
        amounts: list[dict[str, Decimal]] = [defaultdict(Decimal) for _ in legend]
        incomplete = set()
        for row in drawn:
            if row["currency"] == currency:
                by_slot = amounts[series_of[row[stack]]]
                by_slot[row[slots.unit]] += Decimal(row[measure])
                if currency and row["incomplete_calls"]:
                    incomplete.add((series_of[row[stack]], row[slots.unit]))
        return charts.stacked(slots, list(zip(legend, amounts, strict=True)), currency or "calls", incomplete)

    return [chart(currency) for currency in currencies]


def _ranked(rows: Sequence[Record], stack: str, measure: str, totals: Sequence[Record]) -> list[str | None]:
    """The names that the rows have for `stack`, the most important first."""
    # Amounts cannot be added across currencies, so a name ranks by its share of each, weighted by its calls.
    weights = {total["currency"]: total["calls"] / (Decimal(total[measure]) or Decimal(1)) for total in totals}
    shares: dict[str | None, Decimal] = defaultdict(Decimal)
    amounts: dict[str | None, dict[str | None, Decimal]] = defaultdict(lambda: defaultdict(Decimal))
    for row in rows:
        amount = Decimal(row[measure])
        shares[row[stack]] += amount * weights[row["currency"]]
        amounts[row["currency"]][row[stack]] += amount
    # Each currency's biggest name comes first, or a small currency's chart could be "all others" alone.
    leaders = {max(by_name, key=lambda name: by_name[name]) for by_name in amounts.values()}
    return sorted(shares, key=lambda name: (name not in leaders, -shares[name]))


def _spenders(visit: Visit, rows: Sequence[Record], by: str, totals: Sequence[Record]) -> Table:
    # Each currency has its own leaders: amounts in two of them cannot be ranked together.
    by_currency: dict[str | None, list[Record]] = {total["currency"]: [] for total in totals}
    for row in rows:
        by_currency.setdefault(row["currency"], []).append(row)
    leading: list[Record] = []
    others: list[Record] = []
    whole = {}
    for currency, dearest_first in by_currency.items():
        leading += dearest_first[:_MOST_SPENDERS]
        others += dearest_first[_MOST_SPENDERS:]
        whole[currency] = sum(Decimal(row["cost"] or 0) for row in dearest_first)

    def share(row: Record) -> Cell:
        total = whole[row["currency"]]
        if not total:
            return Cell(figures.UNKNOWN)
        part = float(Decimal(row["cost"]) / total)
        note = f"of {row['currency']}" if len(totals) > 1 else None
        return Cell(figures.share(part), bar=part, note=note)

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
