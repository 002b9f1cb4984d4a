"""`tallygate copy-ledger`."""

import click

from tallygate.accounting.database.connect import open_database
from tallygate.accounting.database.interface import RowRefused
from tallygate.accounting.database.sqlite import SQLite
from tallygate.accounting.errors import UserError
from tallygate.accounting.journal.writer import segments_of
from tallygate.accounting.ledger.archive_store import ArchiveStore
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.ledger.copying import copy_ledger
from tallygate.accounting.record import Record
from tallygate.accounting.reports.figures import plural
from tallygate.cli import output
from tallygate.cli.options import existing_ledger, with_config, with_format
from tallygate.config import Config
from tallygate.service.prices import Prices


@click.command("copy-ledger")
@click.argument("destination", metavar="URL")
@with_format
@with_config()
def command(config: Config, destination: str, form: str) -> int:
    """Copy the SQLite ledger into PostgreSQL, and check the totals. Stop the proxy first. It is safe to run twice.

    \b
    tallygate copy-ledger postgresql://tallygate@db.example/tallygate
    """
    if "://" in config.database or "://" not in destination:
        raise UserError("this copies from a SQLite file (--db) to a postgresql:// URL")
    source = existing_ledger(config)
    assert isinstance(source, SQLite)
    if any(segments_of(lock) for lock in config.journal_path.glob("*.lock")):
        output.note("Some calls are still in the journal. Start and stop the proxy, then run this again.")
    try:
        totals = copy_ledger(source, Ledger(open_database(destination), Prices.of(config).pricer))
    except RowRefused as error:
        raise UserError(f"the destination refused a row ({error}); its encoding must be UTF8") from error
    if form == "table":
        rows = [_row(total, side) for total in totals for side in ("source", "destination")]
        output.print_table(("currency", "in", "calls", "tokens", "cost"), rows, names=(0, 1))
    else:
        output.print_records(form, list(totals[0]) if totals else [], totals)
    if archived := sum(file.calls for file in ArchiveStore(source).files()):
        output.note(f"The sums of {plural(archived, 'archived call')} were copied too. Their files stay in place.")
    if all(total["equal"] for total in totals):
        output.note("The totals agree.")
        return 0
    output.note("The totals differ: the destination has other versions of some calls.")
    return 1


def _row(total: Record, side: str) -> list[str]:
    calls = total[f"{side}_calls"]
    tokens = total[f"{side}_tokens"]
    return [total["currency"] or "(none)", side, f"{calls:,}", f"{tokens:,}", total[f"{side}_cost"] or ""]
