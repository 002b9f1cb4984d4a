"""Reads bills from files: CSV, or the JSON of a cost API."""

import json
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from tallygate.accounting.bills.bill import Bill
from tallygate.accounting.bills.reading import api_pages
from tallygate.accounting.bills.reading.csv_bill import read_csv_bill
from tallygate.accounting.bills.reading.layouts import Reading
from tallygate.accounting.errors import UserError

LARGEST_MEGABYTES = 64
_NOT_TEXT = (".xlsx", ".xls", ".ods", ".numbers", ".pdf", ".zip", ".gz")
_SPACE = re.compile(r"\s*")
_OPENS_JSON = re.compile(r"\s*(\[\s*)?\{")


def read_bills(files: Sequence[Path], readings: Sequence[Reading], encoding: str | None) -> list[Bill]:
    """The files of one provider make one bill, as its costs and its usage do."""
    bills: dict[tuple[str | None, str | None], Bill] = {}
    for file in files:
        try:
            bill = _read(file, readings, encoding)
        except UserError as error:
            raise UserError(f"{file}: {error}") from None
        whose = (bill.provider, None if bill.provider else bill.upstream)
        if whose in bills:
            bills[whose].join(bill)
        else:
            bills[whose] = bill
    for bill in bills.values():
        if not bill.days:
            advice = "pass the export of costs too, or name the column with --columns amount=HEADING"
            raise UserError(f"{bill.source} has no amounts; {advice}" if bill.lines else f"{bill.source} has no days")
    return list(bills.values())


def json_values(text: str) -> Iterator[Any]:
    """One after another, as a loop of `curl` leaves them. No amount passes through a float."""
    decoder = json.JSONDecoder(parse_float=Decimal)
    position = 0
    try:
        while (gap := _SPACE.match(text, position)) and gap.end() < len(text):
            value, position = decoder.raw_decode(text, gap.end())
            yield value
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise UserError(f"this is not whole JSON: {error}") from None


def _read(file: Path, readings: Sequence[Reading], encoding: str | None) -> Bill:
    text = _text_of(file, encoding)
    if file.suffix.lower() != ".json" and not _OPENS_JSON.match(text):
        return read_csv_bill(str(file), text, readings)
    pages = [page for value in json_values(text) for page in _pages_in(value)]
    spelt = [repr(page.data) for page in pages if page.data]
    if len(set(spelt)) < len(spelt):
        raise UserError("it has the same page twice; remove one")
    bill = api_pages.read_pages(str(file), pages)
    if pages and pages[-1].has_more:
        bill.warnings.append(f"{file} ends with `has_more`, so there may be more pages than it holds.")
    return bill


def _pages_in(value: Any) -> list[api_pages.Page]:
    """A page, a list of pages, or the buckets of one without the page around them."""
    values = value if isinstance(value, list) else [value]
    if all(isinstance(each, dict) and ("start_time" in each or "starting_at" in each) for each in values):
        return [api_pages.Page(values)]
    return [api_pages.page_of(each) for each in values]


def _text_of(file: Path, encoding: str | None) -> str:
    if file.suffix.lower() in _NOT_TEXT:
        raise UserError("a bill must be CSV or JSON; unpack it, or save it as CSV")
    try:
        if file.stat().st_size > LARGEST_MEGABYTES << 20:
            raise UserError(f"it is larger than {LARGEST_MEGABYTES} MB; export the bill by day, or a shorter period")
        return file.read_text(encoding or "utf-8").removeprefix("\N{BYTE ORDER MARK}")
    except OSError as error:
        raise UserError(f"cannot read it: {error.strerror}") from error
    except LookupError:
        raise UserError(f"there is no encoding {encoding!r}; try gb18030, cp1252 or utf-16") from None
    except UnicodeError:
        advice = "pass --encoding, such as gb18030, cp1252 or utf-16"
        raise UserError(f"this is not {encoding or 'UTF-8'} text; {advice}") from None
