"""CSV in which users' text stays text."""

import csv
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO

# A spreadsheet runs a cell that begins so, unless an apostrophe comes first.
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
# Our own amounts are text too, and may be negative.
_NEGATIVE_AMOUNT = re.compile(r"-\d+(\.\d+)?")
_SIGNED_COLUMNS = frozenset({"billed", "cache_savings", "difference"})


def write_csv(file: TextIO, columns: Sequence[str], records: Iterable[Mapping[str, Any]]) -> None:
    writer = csv.writer(file)
    writer.writerow(_cell("", column) for column in columns)
    for record in records:
        writer.writerow([_cell(column, record.get(column)) for column in columns])


def _cell(column: str, value: Any) -> Any:
    if isinstance(value, dict | list | tuple | bool):
        return json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str) or not _FORMULA.match(value):
        return value
    is_own_amount = column in _SIGNED_COLUMNS and _NEGATIVE_AMOUNT.fullmatch(value)
    return value if is_own_amount else "'" + value
