"""`tallygate report tokens`."""

from collections.abc import Sequence
from functools import partial

from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures
from tallygate.accounting.reports.ordering import AS_IT_COMES, Ordering
from tallygate.accounting.reports.token_report import FIELDS, token_report
from tallygate.accounting.shape import PARTS
from tallygate.cli import output
from tallygate.cli.report.table import Columns, print_report


def show(
    database: Database, selection: Selection, by: Sequence[str], form: str, ordering: Ordering = AS_IT_COMES
) -> None:
    report = token_report(database, selection, by)
    columns: Columns = {"prompt\ntokens": lambda row: figures.count(row["prompt_tokens"])}
    for part in PARTS:
        if any(total[part] for total in report.totals):
            columns[part.replace("_", "\n")] = partial(_share, part)
    print_report(report, form, by, FIELDS, columns, ordering=ordering)
    if form == "table" and report.rows:
        [total] = report.totals
        examined = f"{total['examined_calls']:,} of {figures.plural(total['calls'], 'call')}"
        output.note(f"~ The split is an estimate, from the sizes of the prompts of {examined}.")


def _share(part: str, row: Record) -> str:
    return figures.rough_share(row[part], row["prompt_tokens"])
