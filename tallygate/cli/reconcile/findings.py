"""Prints reconciliations."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal

import click
import msgspec

from tallygate.accounting import money
from tallygate.accounting.bills.result import Cause, Reconciliation, Row
from tallygate.accounting.reports import figures
from tallygate.cli import output

_HEADINGS = ("day", "model", "billed", "booked", "difference", "currency", "cause")
_NO_MODEL = "(not named)"
_ADVICE: dict[Cause, str] = {
    "bypassed_proxy": "Look for an app, a key or a project that calls the provider directly.",
    "estimated_calls": "`tallygate calls --where usage_source=estimated` lists them.",
    "unpriced_calls": "`tallygate report` prints the config that would price them.",
    "incomplete_day": "Compare it again later, or leave it out with --until.",
    "not_on_bill": "Is the bill that of another project or account?",
    "other_currency": "Give the upstream its `currency`, and its models prices in it.",
}


def print_results(form: str, results: Sequence[Reconciliation]) -> None:
    rows = [msgspec.structs.asdict(row) for result in results for row in result.rows]
    if form == "json":
        output.print_json(
            {
                "rows": rows,
                "within_tolerance": all(result.within_tolerance for result in results),
                "config": _config(results),
                "bills": [_summary(result) for result in results],
            }
        )
    elif form == "csv":
        output.print_records(form, Row.__struct_fields__, rows)
    for result in results:
        if form == "table":
            _print_table(result)
        sys.stdout.flush()
        _print_notes(result)
    if config := _config(results):
        output.note("\nThese prices give the billed amounts. Put them in the config, before the model's other rules:")
        click.echo(output.plain_lines(config), err=form != "table")
        sys.stdout.flush()
        output.note("Then `tallygate reprice --since DAY --dry-run` shows what they would do to the books.")


def _config(results: Sequence[Reconciliation]) -> str | None:
    lines = [line for result in results for line in result.config]
    return "\n".join(["models:", *lines]) if lines else None


def _summary(result: Reconciliation) -> dict[str, object]:
    return {name: value for name, value in msgspec.structs.asdict(result).items() if name not in ("rows", "config")}


def _print_table(result: Reconciliation) -> None:
    body = [
        (
            row.day,
            row.model or _NO_MODEL,
            *_amounts(row.billed, row.booked, row.difference),
            row.currency,
            row.cause or "",
        )
        for row in result.rows
    ]
    totals = [
        ("total", "", *_amounts(total.billed, total.booked, total.difference), total.currency, "")
        for total in result.totals
    ]
    if body:
        output.print_table(_HEADINGS, body, names=(1,), footers=totals)


def _amounts(*amounts: str | None) -> list[str]:
    return ["unpriced" if amount is None else figures.amount(amount) for amount in amounts]


def _print_notes(result: Reconciliation) -> None:
    whose = f"the calls to {' and '.join(result.upstreams)}" if result.upstreams else "no calls of its provider"
    period = f"{result.first_day} to {result.last_day} in {result.timezone}"
    output.note(output.plain(f"Compared {result.source} with {whose}, from {period}."))
    alike: dict[tuple[Cause, str | None, str], list[Row]] = defaultdict(list)
    for row in result.rows:
        if row.cause and row.cause != "rounding":
            alike[row.cause, row.model, row.currency].append(row)
    for (cause, model, currency), rows in alike.items():
        largest = max(rows, key=lambda row: abs(Decimal(row.difference)))
        amount = figures.amount(sum((Decimal(row.difference) for row in rows), money.ZERO))
        summary = f"{cause}: {model or _NO_MODEL}, {amount} {currency} on {figures.plural(len(rows), 'day')}."
        output.note(output.plain(f"{summary} On {largest.day}, {largest.evidence}. {_ADVICE.get(cause, '')}".strip()))
    for warning in result.warnings:
        output.note(output.plain(warning))
    past = sum(not row.within_tolerance for row in result.rows)
    tolerance = money.spell(Decimal(result.tolerance) * 100)
    output.note(f"Past the tolerance of {tolerance}%: {past:,} of {figures.plural(len(result.rows), 'row')}.")
