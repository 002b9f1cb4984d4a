"""The overview: what was spent and by whom, and how the calls fared."""

from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from functools import partial

from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger import rollups
from tallygate.accounting.ledger.selection import PERIOD_FORMATS, Selection, check_dimension
from tallygate.accounting.record import Record
from tallygate.accounting.reports import cost_report as costs
from tallygate.accounting.reports import figures
from tallygate.accounting.reports.cost_report import cost_report
from tallygate.dashboard import drill_down, scope
from tallygate.dashboard.pages import alerts, caps, health
from tallygate.dashboard.panels import bills, incomplete_prices, period_before, spend_chart
from tallygate.dashboard.slots import slots_of
from tallygate.dashboard.tables import Cell, Column, Table
from tallygate.dashboard.visit import Page, Visit

_MOST_SPENDERS = 10
_NAMELESS = "(none)"
_OFFERED = ("model", "request_model", "upstream", "key", "user")


def page(visit: Visit) -> Page:
    # The chart's bars are split by `stack`, and the table of spenders is grouped by `by`.
    stack = _dimension(visit, "stack")
    by = _dimension(visit, "by")
    shown = scope.for_sums(visit, visit.selection, [slots_of(visit, visit.selection).unit, stack])
    slots = slots_of(visit, shown.selection, may_be_minutes=True)
    over_time = cost_report(visit.database, shown.selection, [slots.unit, stack])
    counts = _counts(over_time.totals)
    spenders = scope.for_sums(visit, shown.selection, [by])
    spender_rows = cost_report(visit.database, spenders.selection, [by]).rows
    totals = _busiest_first(over_time.totals)
    values = {
        "scope": shown,
        "counts": counts,
        "totals": period_before.compared(
            visit, shown, [_with_links(visit, shown.selection, each, totals) for each in totals]
        ),
        "to_calls": partial(drill_down.link, visit, shown.selection),
        "stack": stack,
        "by": by,
        "dimensions": list(dict.fromkeys([*_OFFERED, *visit.tag_dimensions, stack, by])),
        "spend": _spend([slots.unit, stack], over_time.rows),
        "charts": spend_chart.draw(visit, shown.selection, slots, over_time.rows, stack, totals),
        "spenders": _spenders(visit, spenders.selection, spender_rows, by, totals),
        "spenders_scope": spenders,
        "caps": caps.panel(visit),
        "alerts": alerts.panel(visit),
        "bills": bills.last(visit),
    }
    if counts["incomplete_calls"]:
        values |= incomplete_prices.panel(visit, shown.selection)
    return Page("overview.html", values | health.panels(visit, shown.selection))


def whole_spend(visit: Visit) -> Table:
    by = [slots_of(visit, visit.selection).unit, _dimension(visit, "stack")]
    return _spend(by, cost_report(visit.database, visit.selection, by).rows)


def whole_spenders(visit: Visit) -> Table:
    by = _dimension(visit, "by")
    report = cost_report(visit.database, visit.selection, [by])
    return _spenders(visit, visit.selection, report.rows, by, _busiest_first(report.totals))


def _spend(by: Sequence[str], rows: Sequence[Record]) -> Table:
    return Table("spend", (*by, *costs.FIELDS), rows, summed_by=by)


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


def _with_links(visit: Visit, selection: Selection, total: Record, totals: Sequence[Record]) -> Record:
    if len(totals) > 1:
        selection = drill_down.narrowed(selection, "currency", total["currency"])
    by_kind = {kind: drill_down.link(visit, drill_down.narrowed(selection, "kind", kind)) for kind in ("judge", "eval")}
    return total | {
        "link": drill_down.link(visit, selection, sort="cost"),
        "links_by_kind": by_kind,
        "savings_link": drill_down.link(visit, selection, only="discounted"),
    }


def _has_no_answer(row: Record) -> bool:
    return bool(row["calls"] == row["failed_calls"] + row["rejected_calls"])


def _calls_of(selection: Selection, row: Record, by: str, is_split_by_currency: bool) -> Selection:
    calls = drill_down.narrowed(selection, drill_down.exactly(by), row[by])
    return drill_down.narrowed(calls, "currency", row["currency"]) if is_split_by_currency else calls


def _spenders(visit: Visit, selection: Selection, rows: Sequence[Record], by: str, totals: Sequence[Record]) -> Table:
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

    rows_of_name = Counter(row[by] for row in rows)

    def link(row: Record, sort: str | None = None) -> str:
        return drill_down.link(visit, _calls_of(selection, row, by, rows_of_name[row[by]] > 1), sort=sort)

    def name(row: Record) -> Cell:
        note = "failed or refused" if _has_no_answer(row) else None
        return Cell(row[by] or _NAMELESS, visit.address.narrowed(by, row[by]), note)

    def share(row: Record) -> Cell:
        total = whole[row["currency"]]
        if not total:
            return Cell(figures.UNKNOWN)
        part = float(Decimal(row["cost"]) / total)
        note = f"of {row['currency']}" if len(totals) > 1 else None
        return Cell(figures.share(part), bar=part, note=note)

    columns = [
        Column(by, name, "name"),
        Column("Calls", lambda row: Cell(f"{row['calls']:,}", link(row))),
        Column("Tokens in", lambda row: figures.count(row["prompt_tokens"] or None), is_minor=True),
        Column("Tokens out", lambda row: figures.count(row["completion_tokens"] or None), is_minor=True),
        Column("Cached", lambda row: figures.share(row["cache_hit_rate"]), is_minor=True),
        Column("Cost", lambda row: Cell(figures.cost_of(row), link(row, "cost"))),
        Column("Share", share, is_minor=True),
    ]
    return Table("spenders", (by, *costs.FIELDS), [*leading, *others], columns, len(leading), summed_by=[by])
