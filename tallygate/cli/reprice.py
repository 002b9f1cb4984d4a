import click

from tallygate.accounting import figures, repricing, rollups
from tallygate.accounting.cost_report import Record
from tallygate.accounting.ledger import Ledger
from tallygate.accounting.selection import Selection
from tallygate.cli import output
from tallygate.cli.options import existing_ledger, with_config, with_format, with_selection
from tallygate.config import Config
from tallygate.service.prices import Prices


@click.command("reprice")
@click.option("--dry-run", is_flag=True, help="Show the difference, and change nothing.")
@click.option("--rebuild-sums", is_flag=True, help="Only rebuild the running sums, after editing `calls` by hand.")
@with_selection
@with_format
@with_config()
def command(config: Config, selection: Selection, dry_run: bool, rebuild_sums: bool, form: str) -> None:
    """Price stored usage again with today's config. Nothing else ever changes a booked cost.

    \b
    tallygate reprice --since 2026-06-01 --dry-run
    """
    prices, database = Prices.of(config), existing_ledger(config)
    if rebuild_sums:
        rollups.rebuild(database)
        return
    named = {name: prices.providers[name] for name, upstream in config.upstreams.items() if upstream.provider}
    changes = repricing.reprice(Ledger(database, prices.pricer), prices.pricer, selection, named, dry_run=dry_run)
    if form != "table":
        output.print_records(form, repricing.FIELDS, changes)
    elif changes:
        output.print_table(("model", "calls", "before", "after", "difference"), map(_row, changes))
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
    return [change["model"] or "(none)", f"{change['calls']:,}", before, after, figures.amount(change["difference"])]
