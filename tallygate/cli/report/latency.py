"""`tallygate report latency`."""

from collections.abc import Sequence

from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures
from tallygate.accounting.reports.latency_report import FIELDS, MOST_CALLS, PERCENTILES, latency_report
from tallygate.accounting.reports.model_names import failures_filtered_out
from tallygate.accounting.reports.ordering import AS_IT_COMES, Ordering
from tallygate.cli import output
from tallygate.cli.report.table import print_report


def show(
    database: Database,
    selection: Selection,
    by: Sequence[str],
    form: str,
    exact: bool,
    ordering: Ordering = AS_IT_COMES,
) -> None:
    # A file travels without the note that says that it is a sample.
    report = latency_report(database, selection, by, most_calls=None if exact or form == "csv" else MOST_CALLS)
    columns = {
        "first token\np50 / p95 / p99": lambda row: _times(row, "ttft"),
        "total time\np50 / p95 / p99": lambda row: _times(row, "duration"),
        "tokens/s\nmedian": _speed,
        "errors": lambda row: f"{figures.share(row['error_rate'])}\nn={row['calls']:,}",
    }
    if any(total["requests"] < total["calls"] for total in report.totals):
        columns["errors after\nretries"] = lambda row: (
            f"{figures.share(row['request_error_rate'])}\nn={row['requests']:,}"
        )
    print_report(report, form, by, FIELDS, columns, ordering=ordering)
    one_in = report.totals[0]["one_call_in"] if report.totals else 1
    if one_in > 1:
        output.note(f"These figures are from a sample of one call in {one_in}; pass --exact to read them all.")
    for model, failed in failures_filtered_out(database, selection).items():
        output.note(f"The error rate leaves out {figures.plural(failed, 'failed call')} booked as {model}.")
        output.note(f"To count them, filter by the name that was asked for: --where model={model}")


def _times(row: Record, name: str) -> str:
    times = "/".join(figures.milliseconds(row[f"{name}_p{rank}_ms"]) for rank in PERCENTILES)
    calls = row[f"{name}_n"]
    return f"{times}\nn={calls:,}"


def _speed(row: Record) -> str:
    speed = figures.UNKNOWN if row["tokens_per_second"] is None else f"{row['tokens_per_second']:,.1f}"
    return f"{speed}\nn={row['tokens_per_second_n']:,}"
