"""Prints any report in the chosen format."""

from collections.abc import Callable, Sequence

from tallygate.accounting.cost_report import Record, Report
from tallygate.cli import output

NO_CALLS = "No calls match. Point an app's base URL at the proxy, or widen --since and --where."


def print_report(
    report: Report,
    form: str,
    by: Sequence[str],
    fields: Sequence[str],
    columns: dict[str, Callable[[Record], str]],
    dispensable: Sequence[str] = (),
    when_empty: str = NO_CALLS,
) -> None:
    if form == "json":
        output.print_json(report)
    elif form == "csv":
        output.print_records(form, list(dict.fromkeys([*by, *fields])), report.rows)
    elif not report.rows:
        output.note(when_empty)
    else:
        rows = [
            [*(row[name] or "(none)" for name in by), *(cell(row) for cell in columns.values())] for row in report.rows
        ]
        blanks = [""] * (len(by) - 1)
        totals = [["total", *blanks, *(cell(total) for cell in columns.values())] for total in report.totals]
        output.print_table([*by, *columns], rows, names=range(len(by)), footers=totals, dispensable=dispensable)
