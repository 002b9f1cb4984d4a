"""`tallygate prune`."""

import click

from tallygate.accounting.ledger.selection_text import parse_time
from tallygate.accounting.reports import figures
from tallygate.cli import output
from tallygate.cli.options import existing_ledger, with_config
from tallygate.config import Config
from tallygate.evaluators.live.text_store import prune_text
from tallygate.evaluators.runs.run_store import RunStore


@click.command("prune")
@click.option("--before", required=True, metavar="T", help="A date in UTC, a timestamp, or an age such as 30d.")
@click.option("--dry-run", is_flag=True, help="Only count.")
@with_config()
def command(config: Config, before: str, dry_run: bool) -> None:
    """Drop the stored prompts, answers and judges' feedback of older calls and runs. Calls, costs and verdicts stay."""
    database = existing_ledger(config)
    limit = parse_time(before)
    if not dry_run:
        RunStore(database).drop_text(limit)
    calls = prune_text(database, limit, dry_run=dry_run)
    verb = "Would drop" if dry_run else "Dropped"
    output.note(f"{verb} the text of {figures.plural(calls, 'call')}.")
