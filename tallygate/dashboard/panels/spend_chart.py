"""Spend over time: which names get a colour, and which calls are behind each bar."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal

from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures
from tallygate.dashboard import charts, drill_down
from tallygate.dashboard.slots import Slots
from tallygate.dashboard.visit import Visit

_MOST_SERIES = 6


def draw(
    visit: Visit, selection: Selection, slots: Slots, rows: Sequence[Record], stack: str, totals: Sequence[Record]
) -> list[charts.Chart]:
    """One for each currency, and a name looks the same in all. Where nothing has a price, it counts calls."""
    measure = "cost" if totals and totals[0]["currency"] else "calls"
    currencies = [total["currency"] for total in totals]
    drawn = [row for row in rows if row["currency"] in currencies and Decimal(row[measure])]
    ranked = _ranked(drawn, stack, measure, totals)
    legend = [name or "(none)" for name in ranked]
    last_series = _MOST_SERIES - 1
    if len(legend) > _MOST_SERIES:
        legend[last_series:] = ["all others"]
    series_of = {name: min(rank, last_series) for rank, name in enumerate(ranked)}

    def column(slot: str, by_series: dict[int, list[Record]], currency: str | None) -> charts.Stack:
        calls = drill_down.during(selection, slots.unit, slot)
        if len(currencies) > 1:
            calls = drill_down.narrowed(calls, "currency", currency)
        pieces = [
            charts.Piece(series, _sum(its, measure), _in_words(its, measure), _link(visit, calls, stack, its))
            for series, its in sorted(by_series.items())
        ]
        every_row = [row for its in by_series.values() for row in its]
        return charts.Stack(slot, _in_words(every_row, measure), drill_down.link(visit, calls, sort="cost"), pieces)

    def chart(currency: str | None) -> charts.Chart:
        by_slot: dict[str, dict[int, list[Record]]] = defaultdict(lambda: defaultdict(list))
        for row in drawn:
            if row["currency"] == currency:
                by_slot[row[slots.unit]][series_of[row[stack]]].append(row)
        stacks = [column(slot, by_slot[slot], currency) for slot in slots.labels if slot in by_slot]
        return charts.stacked(slots, legend, stacks, currency or "calls")

    return [chart(currency) for currency in currencies]


def _sum(rows: Sequence[Record], measure: str) -> Decimal:
    return sum((Decimal(row[measure]) for row in rows), Decimal(0))


def _in_words(rows: Sequence[Record], measure: str) -> str:
    """The rows' sum, with its marks and unit."""
    if measure == "calls":
        return figures.plural(int(_sum(rows, measure)), "call")
    marks = {name: _sum(rows, name) for name in ("estimated_calls", "unpriced_calls", "incomplete_calls")}
    return figures.cost_of({"cost": _sum(rows, measure), "currency": rows[0]["currency"], **marks})


def _link(visit: Visit, of_bar: Selection, stack: str, rows: Sequence[Record]) -> str:
    if len(rows) > drill_down.MOST_VALUES:
        return drill_down.link(visit, of_bar, "/ui", by=stack) + "#choose-by"
    of_piece = drill_down.narrowed(of_bar, drill_down.exactly(stack), *(row[stack] for row in rows))
    return drill_down.link(visit, of_piece, sort="cost")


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
