"""`tallygate report context`."""

from collections.abc import Sequence

from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.reports import figures
from tallygate.accounting.reports.context_report import FIELDS, context_report
from tallygate.accounting.reports.ordering import AS_IT_COMES, Ordering
from tallygate.cli import output
from tallygate.cli.report.table import Columns, print_report


def show(
    database: Database, selection: Selection, by: Sequence[str], form: str, ordering: Ordering = AS_IT_COMES
) -> None:
    report = context_report(database, selection, by)
    columns: Columns = {
        "calls": lambda row: f"{row['calls']:,}",
        "counted": lambda row: f"{row['compared']:,}",
        "mean\nerror": lambda row: figures.UNKNOWN if row["mean_error"] is None else f"{row['mean_error']:+.1%}",
        "abs.\nerror": lambda row: figures.share(row["mean_absolute_error"]),
        "near\nwindow": lambda row: f"{row['near_window']:,}",
        "refused": lambda row: f"{row['rejected']:,}",
        "trimmed": lambda row: f"{row['trimmed']:,}",
        "cut": lambda row: f"{row['truncated']:,}",
    }
    print_report(report, form, by, FIELDS, columns, ordering=ordering)
    if form == "table" and report.rows:
        output.note("Error is our count against the provider's. Near means 90% of the window or more")
        output.note("(`calls --near-window`). Cut means that the server seems to have cut the prompt.")
