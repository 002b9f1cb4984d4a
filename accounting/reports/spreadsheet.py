"""CSV in which users' text stays text."""

import csv
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
# Our own amounts are text too, and may be negative.
_AMOUNT = re.compile(r"-\d+(\.\d+)?")
_SIGNED_COLUMNS = frozenset({"cache_savings", "difference"})


def write_csv(file: TextIO, columns: Sequence[str], records: Iterable[Mapping[str, Any]]) -> None:
    writer = csv.writer(file)
    writer.writerow(_cell("", column) for column in columns)
    writer.writerows([_cell(column, record.get(column)) for column in columns] for record in records)


def _cell(column: str, value: Any) -> Any:
    if isinstance(value, dict | list | tuple | bool):
        return json.dumps(value, ensure_ascii=False)
    if (
        isinstance(value, str)
        and _FORMULA.match(value)
        and not (column in _SIGNED_COLUMNS and _AMOUNT.fullmatch(value))
    ):
        return "'" + value
    return value
