"""`tallygate report savings`."""

import click

from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.reports import figures
from tallygate.accounting.reports.ordering import AS_IT_COMES, Ordering
from tallygate.accounting.reports.savings.report import FIELDS, SavingsReport, savings_report
from tallygate.cli import output
from tallygate.cli.report.table import NO_CALLS
from tallygate.config import Config
from tallygate.evaluators.runs.swaps import proven_swaps
from tallygate.service.prices import Prices

_MOST_LISTED = 20
_SORTABLE = ("calls", "tokens", "amount", "monthly")


def show(config: Config, database: Database, selection: Selection, form: str, ordering: Ordering = AS_IT_COMES) -> None:
    report = savings_report(database, selection, Prices.of(config).pricer, proven_swaps(database))
    entries = len(report.rows)
    if form == "table" and not ordering.limit:
        ordering = ordering._replace(limit=_MOST_LISTED)
    report.rows = ordering.apply(report, ["kind", "where"], _SORTABLE).rows
    if form == "json":
        output.print_json(report)
    elif form == "csv":
        output.print_records(form, FIELDS, report.rows)
    elif not report.calls:
        output.note(NO_CALLS)
    else:
        _print_list(report, entries)


def _print_list(report: SavingsReport, entries: int) -> None:
    for rank, row in enumerate(report.rows, start=1):
        click.secho(f"{rank}. {figures.saving(row)} a month: {row['kind']}", bold=True)
        output.print_facts([("   Where", row["where"]), ("   Seen", row["evidence"]), ("   Change", row["advice"])])
        click.echo()
    for total in report.totals:
        click.echo(f"In all, {figures.saving(total)} a month. No money is counted twice.")
    if len(report.rows) < entries:
        output.note(f"These are the first {len(report.rows)} of {entries} entries, and the total is that of all.")
    if not report.rows:
        output.note("Nothing to save was found.")
    output.note(report.basis)
