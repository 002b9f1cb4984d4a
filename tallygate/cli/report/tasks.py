"""`tallygate report tasks`."""

from collections.abc import Sequence

from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures
from tallygate.accounting.reports.latency_report import MOST_CALLS
from tallygate.accounting.reports.ordering import AS_IT_COMES, Ordering
from tallygate.accounting.reports.task_report import FIELDS, task_report
from tallygate.cli import output
from tallygate.cli.report.table import Columns, print_report


def show(
    database: Database,
    selection: Selection,
    by: Sequence[str],
    form: str,
    exact: bool,
    ordering: Ordering = AS_IT_COMES,
) -> None:
    report = task_report(database, selection, by, most_calls=None if exact or form == "csv" else MOST_CALLS)
    columns: Columns = {
        "tasks": lambda row: f"{row['tasks']:,}",
        "looped": lambda row: f"{row['looped_tasks']:,}",
        "calls\nmedian": lambda row: f"{row['calls_p50']:,}",
        "cost\nmedian": lambda row: _amount(row, "cost_p50"),
        "cost\np95": lambda row: _amount(row, "cost_p95"),
        "cost\nmean": lambda row: _amount(row, "cost_mean"),
    }
    print_report(report, form, by, FIELDS, columns, dispensable=("cost\nmean", "looped"), ordering=ordering)
    if unpriced := sum(total["unpriced_tasks"] for total in report.totals):
        output.note(f"The costs leave out {figures.plural(unpriced, 'task')} with an unpriced call or two currencies.")
    one_in = report.totals[0]["one_task_in"] if report.totals else 1
    if one_in > 1:
        output.note(f"These figures are from a sample of one task in {one_in}; pass --exact to read them all.")


def _amount(row: Record, name: str) -> str:
    currency = row["currency"] if row[name] else None
    return f"{figures.amount(row[name])} {currency or ''}".strip()
