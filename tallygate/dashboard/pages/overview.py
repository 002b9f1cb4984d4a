"""The overview: what was spent and by whom, and how the calls fared."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from math import ceil

from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger import rollups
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
_NAMELESS = "(none)"


def page(visit: Visit) -> Page:
    stack, by = _dimension(visit, "stack"), _dimension(visit, "by")
    slots = slots_of(visit, visit.selection)
    shown = scope.for_sums(visit, visit.selection, [slots.unit, stack])
    slots = slots_of(visit, shown.selection)
    over_time = cost_report(visit.database, shown.selection, [slots.unit, stack])
    counts = _counts(over_time.totals)
    spenders = scope.for_sums(visit, shown.selection, [by])
    spender_rows = cost_report(visit.database, spenders.selection, [by]).rows
    priced = [total for total in over_time.totals if total["currency"]]
    totals = sorted(priced, key=lambda total: -total["calls"]) or over_time.totals
    values = {
        "scope": shown,
        "counts": counts,
        "totals": _with_changes(visit, shown, totals),
        "stack": stack,
        "by": by,
        "dimensions": list(dict.fromkeys(["model", "upstream", "key", "user", *visit.tag_dimensions, stack, by])),
        "spend": Table("spend", (slots.unit, stack, *costs.FIELDS), over_time.rows),
        "charts": _charts(slots, over_time.rows, stack, totals),
        "spenders": _spenders(visit, spender_rows, by, totals),
        "spenders_scope": spenders,
    }
    return Page("overview.html", values | health.panels(visit, shown.selection))


def _dimension(visit: Visit, parameter: str) -> str:
    if (name := check_dimension(visit.address.get(parameter) or "model")) in PERIOD_FORMATS:
        raise UserError(f"{parameter} takes a dimension such as model or tag:team, not a period")
    return name


def _counts(totals: Sequence[Record]) -> dict[str, int]:
    names = ("calls", "estimated_calls", "unpriced_calls", *rollups.TOKEN_SUMS)
    return {name: sum(total[name] for total in totals) for name in names}


def _with_changes(visit: Visit, shown: Scope, totals: Sequence[Record]) -> list[Record]:
    """Each currency's total, with that of the period before."""
    earlier = None if shown.cut_at else _period_before(visit, shown.selection)
    before = {row["currency"]: row for row in cost_report(visit.database, earlier, []).totals} if earlier else {}
    began = visit.first_call_at
    is_partial = bool(earlier and earlier.since and began and began > earlier.since)
    known = {"is_compared": earlier is not None, "is_partial": is_partial}
    return [total | known | _change(total, before.get(total["currency"])) for total in totals]


def _period_before(visit: Visit, selection: Selection) -> Selection | None:
    """As long, and whole days earlier, so that a morning is set against a morning."""
    if not selection.since or selection.since >= visit.now:
        return None
    end = min(selection.until or visit.now, visit.now)
    shift = timedelta(ceil((end - selection.since) / timedelta(1)))
    earlier = scope.for_sums(visit, replace(selection, since=selection.since - shift, until=end - shift), [])
    return None if earlier.cut_at else earlier.selection


def _change(total: Record, before: Record | None) -> Record:
    is_known = before and total["cost"] is not None and Decimal(before["cost"] or 0)
    change = float(Decimal(total["cost"]) / Decimal(before["cost"]) - 1) if before and is_known else None
    return {"before": before, "change": change}


def _charts(slots: Slots, rows: Sequence[Record], stack: str, totals: Sequence[Record]) -> list[charts.Chart]:
    """One for each currency, and a name looks the same in all. Where nothing has a price, it counts calls."""
    measure = "cost" if totals and totals[0]["currency"] else "calls"
    wholes = {total["currency"]: Decimal(total[measure]) for total in totals}
    drawn = [row for row in rows if row["currency"] in wholes and Decimal(row[measure])]
    # Amounts cannot be added across currencies, so a name ranks by its share of each, weighted by its calls.
    weights = {total["currency"]: total["calls"] / (wholes[total["currency"]] or Decimal(1)) for total in totals}
    shares: dict[str | None, Decimal] = defaultdict(Decimal)
    amounts: dict[str | None, dict[str | None, Decimal]] = defaultdict(lambda: defaultdict(Decimal))
    for row in drawn:
        shares[row[stack]] += Decimal(row[measure]) * weights[row["currency"]]
        amounts[row["currency"]][row[stack]] += Decimal(row[measure])
    # Or a small currency's chart could be "all others" alone.
    leaders = {max(each, key=each.__getitem__) for each in amounts.values()}
    ranked = sorted(shares, key=lambda name: (name not in leaders, -shares[name]))
    names = [name or _NAMELESS for name in ranked]
    if len(names) > _MOST_SERIES:
        names[_MOST_SERIES - 1 :] = ["all others"]
    places = {name: min(place, _MOST_SERIES - 1) for place, name in enumerate(ranked)}
    sums: dict[str | None, list[dict[str, Decimal]]] = {each: [defaultdict(Decimal) for _ in names] for each in wholes}
    for row in drawn:
        sums[row["currency"]][places[row[stack]]][row[slots.unit]] += Decimal(row[measure])
    return [charts.stacked(slots, list(zip(names, sums[each], strict=True)), each or "calls") for each in wholes]


def _spenders(visit: Visit, rows: Sequence[Record], by: str, totals: Sequence[Record]) -> Table:
    whole: dict[str | None, Decimal] = defaultdict(Decimal)
    ranks: Counter[str | None] = Counter()
    leading: list[Record] = []
    others: list[Record] = []
    order = {total["currency"]: place for place, total in enumerate(totals)}
    for row in sorted(rows, key=lambda row: order.get(row["currency"], len(order))):
        whole[row["currency"]] += Decimal(row["cost"] or 0)
        ranks[row["currency"]] += 1
        # Each currency has its own leaders: amounts in two of them cannot be ranked together.
        (leading if ranks[row["currency"]] <= 10 else others).append(row)

    def share(row: Record) -> Cell:
        if not (total := whole[row["currency"]]):
            return Cell(figures.UNKNOWN)
        part = float(Decimal(row["cost"]) / total)
        return Cell(figures.share(part), bar=part, note=f"of {row['currency']}" if len(totals) > 1 else None)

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
