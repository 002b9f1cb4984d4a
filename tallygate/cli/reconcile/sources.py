"""Gets the bills that the command line names, each with the selection of calls to compare it with."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import click

from tallygate.accounting.bills import scope
from tallygate.accounting.bills.bill import Bill
from tallygate.accounting.bills.reading.files import read_bills
from tallygate.accounting.bills.reading.layouts import Reading
from tallygate.accounting.bills.settings import BillColumns, BillSettings
from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger.selection import Selection
from tallygate.config import Config
from tallygate.service.cost_api import fetch_bill, same_account

_USUAL_PERIOD = timedelta(days=30)
# A heading may have a comma in it.
_BETWEEN_COLUMNS = re.compile(r"[,，]\s*(?=\w+\s*=)")


def from_files(
    config: Config,
    selection: Selection,
    files: Sequence[Path],
    *,
    columns: Sequence[str],
    encoding: str | None,
    day_first: bool | None,
    decimal_comma: bool | None,
) -> list[tuple[Bill, Selection]]:
    flags = {
        "columns": _columns(columns) if columns else None,
        "timezone": _zone_flag(),
        "day_first": day_first,
        "decimal_comma": decimal_comma,
    }
    given = {name: value for name, value in flags.items() if value is not None}
    bills = read_bills(files, _readings(config, selection, given), encoding)
    return [(_warned_of_zone(bill, selection), selection) for bill in bills]


def from_apis(
    config: Config, selection: Selection, names: Sequence[str], providers: Mapping[str, str | None]
) -> list[tuple[Bill, Selection]]:
    today = datetime.now(UTC).date()
    since, until = scope.whole_days(selection)
    last = min(until or today, today)
    first = since or last - _USUAL_PERIOD
    bills = []
    for name in dict.fromkeys(names):
        if name not in config.upstreams:
            raise UserError(f"there is no upstream {name!r}; use one of {', '.join(config.upstreams)}")
        if first > last:
            raise UserError(f"{first} has not begun in UTC, so there is no bill for it yet")
        bill = asyncio.run(fetch_bill(name, config.upstreams[name], providers[name], first, last))
        calls = replace(selection, filters={"upstream": same_account(config, name)} | selection.filters)
        bills.append((_warned_of_zone(bill, selection), calls))
    return bills


def _readings(config: Config, selection: Selection, given: dict[str, Any]) -> list[Reading]:
    """Each upstream's settings that may be meant for a file, and last the plain ones. Flags outrank them all."""
    meant = selection.filters.get("upstream") or list(config.upstreams)
    readings = []
    for name in meant:
        settings = config.upstreams[name].bill if name in config.upstreams else None
        # Among several upstreams, only the columns that one of them names can show that a file is its bill.
        if settings and (len(meant) == 1 or (settings.columns != BillColumns() and "columns" not in given)):
            readings.append(Reading(settings.model_copy(update=given), name))
    if "upstream" in selection.filters:
        readings = readings[:1]
    return [*readings, Reading(BillSettings(**given))]


def _columns(lists: Sequence[str]) -> BillColumns:
    columns = {}
    for entry in (entry for text in lists for entry in _BETWEEN_COLUMNS.split(text)):
        name, _, heading = entry.partition("=")
        name = name.strip().lower()
        if name not in BillColumns.model_fields or not heading.strip():
            fields = ", ".join(BillColumns.model_fields)
            raise UserError(f"cannot read --columns {entry!r}; write FIELD=HEADING, where FIELD is one of {fields}")
        columns[name] = heading
    return BillColumns(**columns)


def _zone_flag() -> str | None:
    """The selection cannot tell `--tz UTC` from no flag."""
    zone: str | None = click.get_current_context().params["tz"]
    return zone


def _warned_of_zone(bill: Bill, selection: Selection) -> Bill:
    if bill.provider and selection.zone is not UTC:
        bill.warnings.append(f"The days are UTC's and not {selection.zone}'s, because {bill.provider} bills by those.")
    return bill
