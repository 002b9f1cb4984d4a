"""`tallygate alerts`."""

import asyncio
import secrets
from collections.abc import Sequence
from datetime import datetime, tzinfo

import click

from tallygate.accounting import timestamps
from tallygate.accounting.database.interface import Database
from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures
from tallygate.alert_settings import AlertSettings
from tallygate.alerts.alert import FIELDS, Alert
from tallygate.alerts.outage import OutageFile
from tallygate.alerts.outbox import Outbox
from tallygate.alerts.site import dashboard_of
from tallygate.alerts.store import AlertStore
from tallygate.alerts.webhooks.posting import post
from tallygate.alerts.webhooks.webhook import Webhook, webhooks_of
from tallygate.cli import output
from tallygate.cli.options import existing_ledger, with_config, with_format, with_limit, with_selection
from tallygate.config import Config


class _ListsByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        names_a_command = bool(args) and (not args[0].startswith("-") or args[0] in ctx.help_option_names)
        return super().parse_args(ctx, args if names_a_command else ["list", *args])


@click.group("alerts", cls=_ListsByDefault)
def command() -> None:
    """List the alerts, or test the webhooks. With no command, it lists."""


@command.command("list")
@with_selection
@with_limit
@with_format
@with_config()
def list_alerts(config: Config, selection: Selection, limit: int, form: str) -> None:
    """Show what is firing, and then what fired. `tallygate alerts` is short for this.

    \b
    tallygate alerts --since 7d
    """
    if selection.filters:
        raise UserError("alerts are chosen by --since and --until only; take out --where")
    database = existing_ledger(config)
    outage = OutageFile(config.journal_path).read()

    def fetch(most: int) -> list[Alert]:
        stored = AlertStore(database).history(selection.since, selection.until, most)
        return [outage.alert, *stored] if outage else stored

    with output.limited(fetch, limit) as found:
        alerts = list(found)
        if form != "table":
            output.print_records(form, FIELDS, (alert.record() for alert in alerts))
        elif alerts:
            rows = [_row(alert, selection.zone) for alert in alerts]
            output.print_table(("state", "kind", "since", "ended", "summary"), rows, names=(4,), dispensable=["ended"])
        else:
            output.note("No alert has fired.")
    if config.alerts:
        _note_backlogs(database, config.alerts)
    else:
        output.note("The config has no `alerts`, so nothing is being watched.")


@command.command("test")
@with_format
@with_config()
def test(config: Config, form: str) -> None:
    """Send a message to each webhook. The exit status is 1 if any did not take it."""
    if not config.alerts or not config.alerts.webhooks:
        raise UserError("the config has no `alerts.webhooks`; see docs/alerts.md")
    host = f"[{config.listen.host}]" if ":" in config.listen.host else config.listen.host
    url = dashboard_of(config.alerts, f"http://{host}:{config.listen.port}")
    summary = "This is a test from tallygate alerts test. Nothing is wrong."
    alert = Alert(secrets.token_hex(12), "", "", "test", summary, None, url, timestamps.now())
    results = asyncio.run(_try_each(list(webhooks_of(config.alerts).values()), alert))
    if form == "table":
        for result in results:
            click.echo(f"webhook {result['webhook']} ({result['style']}) {result['error'] or 'took the message'}")
    else:
        output.print_records(form, list(results[0]), results)
    if not all(result["delivered"] for result in results):
        raise click.exceptions.Exit(1)


async def _try_each(webhooks: Sequence[Webhook], alert: Alert) -> list[Record]:
    failures = await asyncio.gather(*(post(webhook, alert.message("firing")) for webhook in webhooks))
    return [
        {
            "webhook": webhook.number,
            "style": webhook.settings.style,
            "delivered": failure is None,
            "error": failure.words if failure else None,
        }
        for webhook, failure in zip(webhooks, failures, strict=True)
    ]


def _row(alert: Alert, zone: tzinfo) -> list[str]:
    def clock(moment: str | None) -> str:
        return f"{datetime.fromisoformat(moment).astimezone(zone):%b %d %H:%M}" if moment else ""

    return [alert.state, alert.kind, clock(alert.since), clock(alert.ended_at), alert.summary]


def _note_backlogs(database: Database, settings: AlertSettings) -> None:
    backlogs = Outbox(database).backlogs()
    for identity, webhook in webhooks_of(settings).items():
        backlog = backlogs.get(identity)
        if backlog and backlog.last_fault:
            waiting = figures.plural(backlog.messages, "message")
            output.note(f"Not yet delivered: {waiting}, because {webhook.name} {backlog.last_fault}.")
