from collections import defaultdict
from decimal import Decimal

import click

from tallygate.accounting.ledger import cap_store, repricing, rollups
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures
from tallygate.cli import output
from tallygate.cli.options import existing_ledger, with_config, with_format, with_selection
from tallygate.config import Config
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
    prices, database = Prices.of(config), existing_ledger(config)
    if rebuild_sums:
        rollups.rebuild(database)
        cap_store.recount(database)
        return
    named = {name: prices.providers[name] if upstream.provider else None for name, upstream in config.upstreams.items()}
    ledger = Ledger(database, prices.pricer)
    changes, kept = repricing.reprice(ledger, prices.pricer, selection, named, dry_run=dry_run, force=force)
    if form != "table":
        output.print_records(form, repricing.FIELDS, changes)
    elif changes:
        totals = [
            ("total", "", "", "", f"{figures.amount(amount)} {currency}") for currency, amount in _net(changes).items()
        ]
        output.print_table(("model", "calls", "before", "after", "difference"), map(_row, changes), footers=totals)
    if kept:
        output.note(f"Left as booked: {figures.plural(kept, 'call')} that this config cannot price; see --force.")
    changed = figures.plural(sum(change["calls"] for change in changes), "call")
    output.note(
        f"The cost of {changed} would change; nothing was written." if dry_run else f"The cost of {changed} changed."
    )


def _row(change: Record) -> list[str]:
    before, after = (
        f"{figures.amount(change[f'{side}_cost'])} {change[f'{side}_currency']}"
        if change[f"{side}_cost"]
        else "unpriced"
        for side in ("old", "new")
    )
    difference = f"{figures.amount(change['difference'])} {change['new_currency']}" if change["difference"] else ""
    return [change["model"] or "(none)", f"{change['calls']:,}", before, after, difference]


def _net(changes: list[Record]) -> dict[str, Decimal]:
    net: dict[str, Decimal] = defaultdict(Decimal)
    for change in changes:
        for side, sign in (("old", -1), ("new", 1)):
            if change[f"{side}_currency"]:
                net[change[f"{side}_currency"]] += sign * Decimal(change[f"{side}_cost"])
    return net
