"""`tallygate reconcile`. `sources` gets the bills, and `findings` prints what was found."""

import sys
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any

import click

from tallygate.accounting.bills import store
from tallygate.accounting.bills.reconciliation import Reconciler
from tallygate.accounting.bills.result import Reconciliation
from tallygate.accounting.database.interface import Database, DatabaseUnavailable
from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger.selection import Selection
from tallygate.cli import output
from tallygate.cli.options import existing_ledger, with_config, with_encoding, with_format, with_selection
from tallygate.cli.reconcile import findings, sources
from tallygate.config import Config
from tallygate.service.prices import Prices

_PAST_TOLERANCE = 1


@click.command("reconcile")
@click.argument("files", metavar="[FILE]...", type=Path, nargs=-1)
@click.option("--from", "fetch_from", multiple=True, metavar="UPSTREAM", help="Fetch its bill. May be repeated.")
@click.option("--last", is_flag=True, help="Show the last result for each upstream again.")
@click.option("--tolerance", default="1%", metavar="SHARE", help="Of each day and model's bill. Default: 1%.")
@click.option("--columns", multiple=True, metavar="FIELD=HEADING,…", help="For a layout that is not known.")
@click.option("--day-first/--month-first", default=None, help="How to read 01/02/2026, if no date shows it.")
@click.option("--decimal-comma/--decimal-point", default=None, help="How to read 1,234, if no number shows it.")
@with_encoding
@with_selection
@with_format
@with_config()
def command(
    config: Config,
    selection: Selection,
    files: tuple[Path, ...],
    fetch_from: tuple[str, ...],
    last: bool,
    tolerance: str,
    form: str,
    **how_to_read: Any,
) -> None:
    """Compare a provider's bill with the books by day and model, and name the likely cause of each difference.

    It changes no booked cost. The exit status is 1 if a difference is past the tolerance.

    \b
    tallygate reconcile costs.csv usage.csv
    tallygate reconcile --from main --since 2026-06-01 --until 2026-07-01
    """
    if last == bool(files or fetch_from):
        raise click.UsageError("Give a bill's FILE or --from UPSTREAM, or else --last.")
    share = _share(tolerance)
    database = existing_ledger(config)
    if last:
        results = store.last(database)
        if not results:
            raise UserError("no bill has been reconciled yet; give a FILE or --from UPSTREAM")
    else:
        prices = Prices.of(config)
        bills = sources.from_files(config, selection, files, **how_to_read)
        bills += sources.from_apis(config, selection, fetch_from, prices.providers)
        currencies = {name: upstream.currency for name, upstream in config.upstreams.items()}
        reconciler = Reconciler(database, prices.pricer, prices.catalog, prices.table, currencies, share)
        results = [reconciler.reconcile(bill, calls) for bill, calls in bills]
        _check_apart(results)
        _keep(database, results)
    findings.print_results(form, results)
    if not all(result.within_tolerance for result in results):
        sys.stdout.flush()
        sys.exit(_PAST_TOLERANCE)


def _share(text: str) -> Decimal:
    number = text.strip().removesuffix("%")
    is_percentage = number != text.strip()
    try:
        share = Decimal(number) / (100 if is_percentage else 1)
        # A bare 1 or 5 could mean a percentage or a share.
        if share >= 0 and share.is_finite() and (is_percentage or share < 1):
            return share
    except (InvalidOperation, ArithmeticError):
        pass
    raise UserError(f"cannot read the tolerance {text!r}; write a percentage such as 1%, or a share such as 0.01")


def _check_apart(results: list[Reconciliation]) -> None:
    seen: dict[str, str] = {}
    for result in results:
        for upstream in result.upstreams:
            if upstream in seen:
                raise UserError(
                    f"{seen[upstream]} and {result.source} are both bills of {upstream}; give one at a time"
                )
            seen[upstream] = result.source


def _keep(database: Database, results: list[Reconciliation]) -> None:
    try:
        for result in results:
            store.save(database, result)
    except DatabaseUnavailable as error:
        output.note(f"The result was not kept for --last, because the ledger cannot be written: {error}.")
