"""`tallygate reprice`."""

from collections import defaultdict
from decimal import Decimal

import click

from tallygate.accounting.ledger import cap_store, repricing, rollups
from tallygate.accounting.ledger.archive_store import ArchiveStore
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.record import Record
from tallygate.accounting.reports import archive_gaps, figures
from tallygate.cli import output
from tallygate.cli.options import existing_ledger, with_config, with_format, with_selection
from tallygate.config import Config
from tallygate.proxy.rereading import read_again
from tallygate.service.prices import Prices


@click.command("reprice")
@click.option("--dry-run", is_flag=True, help="Show the difference, and change nothing.")
@click.option("--force", is_flag=True, help="Also make calls unpriced where the config no longer prices them.")
@click.option("--rebuild-sums", is_flag=True, help="Only rebuild the running sums, after editing `calls` by hand.")
@with_selection
@with_format
@with_config()
def command(config: Config, selection: Selection, dry_run: bool, force: bool, rebuild_sums: bool, form: str) -> None:
    """Price stored usage again with today's config. Nothing else ever changes a booked cost.

    \b
    tallygate reprice --since 2026-06-01 --dry-run
    """
    prices = Prices.of(config)
    database = existing_ledger(config)
    if rebuild_sums:
        rollups.rebuild(database)
        cap_store.recount(database)
        if days := {file.day for file in ArchiveStore(database).files()}:
            output.note(f"Left as they were: the sums of {figures.plural(len(days), 'day')} with archived calls.")
        return
    output.note_if_any(archive_gaps.of_rows(database, selection))
    # Only a provider that the config names may overrule the one that a call was booked with.
    providers = {
        name: prices.providers[name] if upstream.provider else None for name, upstream in config.upstreams.items()
    }
    ledger = Ledger(database, prices.pricer)
    changes, kept = repricing.reprice(
        ledger, prices.pricer, selection, providers, dry_run=dry_run, force=force, read_again=read_again
    )
    if form != "table":
        output.print_records(form, repricing.FIELDS, changes)
    elif changes:
        totals = [("total", "", "", "", _money(amount, currency)) for currency, amount in _net(changes).items()]
        output.print_table(("model", "calls", "before", "after", "difference"), map(_row, changes), footers=totals)
    if kept:
        output.note(f"Left as booked: {figures.plural(kept, 'call')} that this config cannot price; see --force.")
    changed = figures.plural(sum(change["calls"] for change in changes), "call")
    if dry_run:
        output.note(f"The cost of {changed} would change; nothing was written.")
    else:
        output.note(f"The cost of {changed} changed.")


def _row(change: Record) -> list[str]:
    return [
        change["model"] or "(none)",
        f"{change['calls']:,}",
        _money(change["old_cost"], change["old_currency"]) or "unpriced",
        _money(change["new_cost"], change["new_currency"]) or "unpriced",
        _money(change["difference"], change["new_currency"]),
    ]


def _money(amount: str | Decimal | None, currency: str | None) -> str:
    return "" if amount is None else f"{figures.amount(amount)} {currency}"


def _net(changes: list[Record]) -> dict[str, Decimal]:
    """How much the books go up or down in each currency."""
    net: dict[str, Decimal] = defaultdict(Decimal)
    for change in changes:
        if change["old_currency"]:
            net[change["old_currency"]] -= Decimal(change["old_cost"])
        if change["new_currency"]:
            net[change["new_currency"]] += Decimal(change["new_cost"])
    return net
