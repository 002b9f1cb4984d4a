"""Prints any report in the chosen format."""

import re
from collections.abc import Callable, Sequence

from tallygate.accounting.record import Record, Report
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
        totals = [
            [_total_name(total, report), *blanks, *(cell(total) for cell in columns.values())]
            for total in report.totals
            if "evaluator" not in total
        ]
        if "cost" in columns:
            _align_points([*rows, *totals], len(by) + list(columns).index("cost"))
        output.print_table([*by, *columns], rows, names=range(len(by)), footers=totals, dispensable=dispensable)


def _total_name(total: Record, report: Report) -> str:
    if len(report.totals) == 1:
        return "total"
    return f"total {total['currency']}" if total["currency"] else "no currency"


def _align_points(rows: list[list[str]], column: int) -> None:
    parts = [re.fullmatch(r"(~?[\d,]+)(\S*)( \w+)?", row[column]) for row in rows]
    fraction, unit = (max((len(found[n] or "") for found in parts if found), default=0) for n in (2, 3))
    for row, found in zip(rows, parts, strict=True):
        if found:
            # No-break spaces, as a table strips plain ones from the end of a cell.
            row[column] = found[1] + found[2].ljust(fraction) + (found[3] or "\N{NO-BREAK SPACE}" * unit)
