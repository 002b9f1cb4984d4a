"""Prints any report in the chosen format."""

import re
from collections.abc import Callable, Sequence

from tallygate.accounting.record import Record, Report
from tallygate.accounting.reports import figures
from tallygate.accounting.reports.ordering import AS_IT_COMES, Ordering
from tallygate.cli import output

NO_CALLS = "No calls match. Point an app's base URL at the proxy, or widen --since and --where."
_COST = re.compile(r"(?P<whole>~?[\d,]+)(?P<fraction>\S*)(?P<currency> \w+)?")

Columns = dict[str, Callable[[Record], str]]
"""Each heading, and how its cell is made from a row or a total."""


def print_report(
    report: Report,
    form: str,
    by: Sequence[str],
    fields: Sequence[str],
    columns: Columns,
    dispensable: Sequence[str] = (),
    when_empty: str = NO_CALLS,
    ordering: Ordering = AS_IT_COMES,
) -> None:
    """JSON has the whole report, CSV its `fields`, and a table its `columns`."""
    every_row = len(report.rows)
    report = ordering.apply(report, by, fields)
    if form == "json":
        output.print_json(report)
    elif form == "csv":
        output.print_records(form, list(dict.fromkeys([*by, *fields])), report.rows)
    elif not report.rows:
        output.note(when_empty)
    else:
        _print_table(report, by, columns, dispensable)
    if len(report.rows) < every_row:
        output.note(
            f"This shows only the first {figures.plural(len(report.rows), 'row')}. The total is that of all rows."
        )


def _print_table(report: Report, by: Sequence[str], columns: Columns, dispensable: Sequence[str]) -> None:
    def figures_of(record: Record) -> list[str]:
        return [cell(record) for cell in columns.values()]

    rows = []
    for row in report.rows:
        names = [row[dimension] or "(none)" for dimension in by]
        rows.append(names + figures_of(row))
    totals = []
    for total in report.totals:
        # The quality report has a total for each evaluator, and none over all.
        if "evaluator" not in total:
            blanks = [""] * (len(by) - 1)
            totals.append([_total_name(total, report), *blanks, *figures_of(total)])
    if "cost" in columns:
        _align_points(rows + totals, len(by) + list(columns).index("cost"))
    output.print_table([*by, *columns], rows, names=range(len(by)), footers=totals, dispensable=dispensable)


def _total_name(total: Record, report: Report) -> str:
    if len(report.totals) == 1:
        return "total"
    return f"total {total['currency']}" if total["currency"] else "no currency"


def _align_points(rows: list[list[str]], column: int) -> None:
    """Pads the costs in a right-aligned column, so that their decimal points line up."""
    costs = [(row, cost) for row in rows if (cost := _COST.fullmatch(row[column]))]
    fraction_width = max((len(cost["fraction"]) for _, cost in costs), default=0)
    currency_width = max((len(cost["currency"] or "") for _, cost in costs), default=0)
    for row, cost in costs:
        # No-break spaces, as a table strips plain ones from the end of a cell.
        currency = cost["currency"] or "\N{NO-BREAK SPACE}" * currency_width
        row[column] = cost["whole"] + cost["fraction"].ljust(fraction_width) + currency
