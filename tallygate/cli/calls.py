from collections.abc import Iterable
from datetime import datetime, tzinfo

import click

from tallygate.accounting import call_rows, figures, money
from tallygate.accounting.call import Call
from tallygate.accounting.call_store import CallStore
from tallygate.accounting.cost_basis import cost_basis
from tallygate.accounting.errors import UserError
from tallygate.accounting.rates import line_amount
from tallygate.accounting.selection import Selection
from tallygate.accounting.storable import to_json
from tallygate.cli import output
from tallygate.cli.options import existing_ledger, with_config, with_format, with_limit, with_selection
from tallygate.config import Config

_HEADINGS = ("id", "time", "model", "outcome", "in", "out", "took", "cost")


@click.command("calls")
@click.argument("call_id", metavar="[ID]", required=False)
@with_limit
@with_selection
@with_format
@with_config()
def command(config: Config, selection: Selection, call_id: str | None, limit: int, form: str) -> None:
    """List the newest calls, or show one in full with its cost line by line.

    \b
    tallygate calls --where outcome=upstream_error --since 1h
    """
    store = CallStore(existing_ledger(config))
    if call_id is None:
        calls: Iterable[Call] = store.newest(selection, limit)
    elif call := store.get(call_id.strip().lower()):
        calls = [call]
        if form == "table":
            return _explain(call)
    else:
        raise UserError(f"there is no call {call_id}; copy a whole id from `tallygate calls`")
    if form == "table":
        output.print_table(
            _HEADINGS,
            [_row(call, selection.zone) for call in calls],
            names=(2,),
            dispensable=("took", "time", "in", "out"),
        )
    else:
        output.print_records(form, call_rows.FIELDS, map(call_rows.to_record, calls))
    return None


def _row(call: Call, zone: tzinfo) -> list[str]:
    about = "~" if call.usage_source == "estimated" else ""
    return [
        call.id,
        f"{datetime.fromisoformat(call.started_at).astimezone(zone):%m-%d %H:%M}",
        call.model or call.endpoint or "",
        call.outcome,
        about + figures.count(call.prompt_tokens),
        about + figures.count(call.completion_tokens),
        figures.milliseconds(call.duration_ms),
        "unknown" if call.cost is None else f"{about}{figures.amount(call.cost)} {call.currency or ''}".strip(),
    ]


def _explain(call: Call) -> None:
    for name, value in call_rows.to_record(call).items():
        if value not in (None, [], (), {}) and name != "cost_lines":
            click.echo(f"{name:22}{output.plain(value if isinstance(value, str) else to_json(value).decode())}")
    if call.cost_lines:
        rows = [
            (line.unit, f"{line.quantity:,}", f"{line.rate} per {line.per:,}", money.rounded(line_amount(line)))
            for line in call.cost_lines
        ]
        click.echo()
        output.print_table(
            ("billed", "quantity", "rate", call.currency or ""), rows, footers=[("total", "", "", call.cost)]
        )
    click.echo(f"\n{cost_basis(call)}")
