"""`tallygate calls`."""

import sys
from collections.abc import Iterable
from datetime import datetime, tzinfo
from itertools import islice

import click

from tallygate.accounting import money
from tallygate.accounting.call import Call
from tallygate.accounting.database.interface import Database
from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger import call_rows
from tallygate.accounting.ledger.call_store import CallStore, Only
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.prices.cost_basis import cost_basis
from tallygate.accounting.prices.rates import line_amount
from tallygate.accounting.reports import archive_gaps, figures
from tallygate.accounting.storable import to_json
from tallygate.cli import output
from tallygate.cli.options import existing_ledger, with_config, with_format, with_limit, with_selection
from tallygate.cli.report.table import NO_CALLS
from tallygate.config import Config

_HEADINGS = ("id", "time", "model", "outcome", "in", "out", "took", "cost")
# A long listing is printed in pages, so that it needs no more memory than a short one.
_ROWS_PER_PAGE = 500
# Enough of an id to find its call with `tallygate calls ID`.
_SHORT_ID_LENGTH = 16


@click.command("calls")
@click.argument("call_id", metavar="[ID]", required=False)
@click.option(
    "--sort",
    type=click.Choice(["time", "cost", "duration"]),
    default="time",
    help="The newest, the dearest or the slowest first.",
)
@click.option("--flag", metavar="NAME", help="Only calls with this flag, such as prompt_truncated.")
@click.option("--near-window", is_flag=True, help="Only calls that filled 90% of their window or more.")
@click.option("--follow", "-f", is_flag=True, help="Then print calls as they are booked. JSON: one object a line.")
@with_limit
@with_selection
@with_format
@with_config()
def command(
    config: Config,
    selection: Selection,
    call_id: str | None,
    sort: str,
    flag: str | None,
    near_window: bool,
    follow: bool,
    limit: int,
    form: str,
) -> None:
    """List the newest calls, or show one in full with its cost line by line.

    \b
    tallygate calls --where outcome=upstream_error --since 1h
    tallygate calls --sort cost --where tag:team=search
    """
    database = existing_ledger(config)
    store = CallStore(database)
    only = Only(flag, near_window)
    if call_id is not None:
        _show_one(database, call_id, form, selection.zone)
    elif follow:
        _follow(store.follow(selection, only, backlog=limit), form, selection.zone)
    else:
        in_order = {"time": store.newest, "cost": store.dearest, "duration": store.slowest}[sort]
        with output.limited(lambda most: in_order(selection, most, only), limit) as calls:
            _list(calls, form, selection.zone)
        output.note_if_any(archive_gaps.of_rows(database, selection))


def _show_one(database: Database, call_id: str, form: str, zone: tzinfo) -> None:
    prefix = call_id.strip().lower()
    call = CallStore(database).starting_with(prefix)
    if call is None:
        archive_gaps.refuse_if_archived(database, call_id)
        raise UserError(f"{call_id} is not the start of exactly one call's id; copy one from `tallygate calls`")
    if form == "table":
        _explain(call)
    else:
        _list([call], form, zone)


def _list(calls: Iterable[Call], form: str, zone: tzinfo) -> None:
    if form != "table":
        output.print_records(form, call_rows.FIELDS, map(call_rows.to_record, calls))
        return
    remaining = iter(calls)
    has_printed = False
    while rows := [_row(call, zone) for call in islice(remaining, _ROWS_PER_PAGE)]:
        output.print_table(_HEADINGS, rows, names=[_HEADINGS.index("model")], dispensable=("took", "out", "in"))
        has_printed = True
    if not has_printed:
        output.note(NO_CALLS)


def _follow(calls: Iterable[Call], form: str, zone: tzinfo) -> None:
    """The calls never end, so each is printed as a line that stands by itself."""
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    if form == "csv":
        _list(calls, form, zone)
    elif form == "json":
        for call in calls:
            click.echo(to_json(call_rows.to_record(call)))
    else:
        for call in calls:
            click.echo(output.plain("  ".join(_row(call, zone))))


def _row(call: Call, zone: tzinfo) -> list[str]:
    about = "~" if call.usage_source == "estimated" else ""
    note = figures.note_on_call(call.kind, call.flags)
    return [
        call.id[:_SHORT_ID_LENGTH],
        f"{datetime.fromisoformat(call.started_at).astimezone(zone):%m-%d %H:%M}",
        (call.model or call.endpoint or "") + (f" ({note})" if note else ""),
        call.outcome,
        about + figures.count(call.prompt_tokens),
        about + figures.count(call.completion_tokens),
        figures.milliseconds(call.duration_ms),
        figures.cost_of_call(call_rows.to_record(call)),
    ]


def _explain(call: Call) -> None:
    for name, value in call_rows.to_record(call).items():
        if value in (None, [], (), {}) or name == "cost_lines":
            continue
        text = value if isinstance(value, str) else to_json(value).decode()
        click.echo(f"{name:22}{output.plain(text)}")
    if call.cost_lines:
        headings = ("billed", "quantity", "rate", call.currency or "")
        rows = [
            (line.unit, f"{line.quantity:,}", f"{line.rate} per {line.per:,}", money.rounded(line_amount(line)))
            for line in call.cost_lines
        ]
        click.echo()
        output.print_table(headings, rows, footers=[("total", "", "", call.cost)])
    click.echo(f"\n{cost_basis(call)}")
