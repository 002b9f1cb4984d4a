"""`tallygate caps`."""

from collections import Counter

import click

from tallygate.accounting import timestamps
from tallygate.accounting.ledger import cap_store, hold_release
from tallygate.accounting.ledger.selection_text import parse_time
from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures
from tallygate.cli import output
from tallygate.cli.options import existing_ledger, with_config, with_format
from tallygate.config import Config

_MOST_ACCOUNTS_PER_CAP = 20


@click.command("caps")
@click.option(
    "--release-holds", metavar="BEFORE", help="Free the holds of booked calls that began before this time or age."
)
@with_format
@with_config()
def command(config: Config, release_holds: str | None, form: str) -> None:
    """Show how full each spend cap is. A call whose cost never becomes known keeps its hold until you free it.

    \b
    tallygate caps --release-holds 2d
    """
    database = existing_ledger(config)
    if release_holds is not None:
        freed = hold_release.release_older(database, timestamps.from_datetime(parse_time(release_holds)))
        output.note(f"Freed {figures.plural(freed, 'hold')}.")
    if form != "table":
        output.print_records(form, cap_store.FIELDS, cap_store.cap_fills(database, config.caps, most=None))
    elif config.caps:
        _print_table(cap_store.cap_fills(database, config.caps, most=_MOST_ACCOUNTS_PER_CAP))
    else:
        output.note("The config has no `caps`.")


def _print_table(fills: list[Record]) -> None:
    output.print_table(("cap", "for", "spent", "held", "used"), map(_row, fills), names=(0, 1))
    rows_by_cap = Counter(fill["cap"] for fill in fills)
    if max(rows_by_cap.values()) >= _MOST_ACCOUNTS_PER_CAP:
        output.note(f"The table has the {_MOST_ACCOUNTS_PER_CAP} fullest accounts of a cap; --format csv has them all.")


def _row(fill: Record) -> list[str]:
    return [
        fill["cap"],
        fill["who"] or "",
        figures.amount(fill["spent"]),
        figures.amount(fill["held"]),
        figures.share(fill["share"]),
    ]
