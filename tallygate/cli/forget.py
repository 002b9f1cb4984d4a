"""`tallygate forget`."""

from dataclasses import asdict

import click

from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.ledger.forgotten import NOBODY
from tallygate.accounting.reports.figures import plural
from tallygate.accounting.storable import label
from tallygate.cli import output
from tallygate.cli.options import existing_ledger, with_config, with_formats
from tallygate.config import Config
from tallygate.service.forgetting.steps import Outcome, forget
from tallygate.service.forgetting.subject import Subject
from tallygate.service.prices import Prices


def _as_booked(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[str]:
    """An empty value is what a script's unset variable gives."""
    if any(value.strip() in ("", NOBODY) for value in values):
        raise click.BadParameter("it names nobody.")
    return [label(value) or "" for value in values]


@click.command("forget")
@click.option("--user", "users", multiple=True, metavar="U", callback=_as_booked, help="All of this user's calls.")
@click.option("--session", "sessions", multiple=True, metavar="S", callback=_as_booked, help="All of this session's.")
@click.option(
    "--call", "calls", multiple=True, metavar="ID", callback=_as_booked, help="This call. Each may be repeated."
)
@click.option("--tag", "tags", multiple=True, metavar="NAME", help="Also remove this tag's value from those calls.")
@click.option("--rewrite/--no-rewrite", default=None, help="Write the database's files anew. Default: up to 1 GB.")
@click.option("--dry-run", is_flag=True, help="Only count, and say what would stay.")
@with_formats("table", "json")
@with_config()
def command(
    config: Config,
    users: list[str],
    sessions: list[str],
    calls: list[str],
    tags: tuple[str, ...],
    rewrite: bool | None,
    dry_run: bool,
    form: str,
) -> int:
    """Remove the text and the identifiers of some calls, for good. Counts, costs and verdicts stay.

    It is safe while the proxy serves. The exit status is 1 if something is left that another run could remove.

    \b
    tallygate forget --user customer-7 --dry-run
    """
    if not (users or sessions or calls):
        raise click.UsageError("Say what to forget, with --user, --session or --call.")
    subject = Subject(users, sessions, [call.strip().lower() for call in calls], tags)
    ledger = Ledger(existing_ledger(config), Prices.of(config).pricer)
    outcome = forget(ledger, config.journal_path, config.archive_path, subject, rewrite=rewrite, dry_run=dry_run)
    if form == "json":
        output.print_json(asdict(outcome))
    else:
        _describe(outcome, dry_run)
    return 0 if outcome.complete else 1


def _describe(outcome: Outcome, dry_run: bool) -> None:
    if outcome.calls or outcome.run_attempts:
        verb = "Would forget" if dry_run else "Forgot"
        click.echo(
            f"{verb} {plural(outcome.calls, 'call')}, with {plural(outcome.transcripts, 'transcript')}, "
            f"{plural(outcome.judge_calls, 'judge call')} and {plural(outcome.run_attempts, 'attempt')} in runs."
        )
    else:
        click.echo("No call has that name: it was forgotten already, or is spelt otherwise. Letter case counts.")
    click.echo("Not reached:")
    for words in outcome.not_reached:
        click.echo(f"- {output.plain(words)}")
