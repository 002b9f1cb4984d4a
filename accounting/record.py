"""The shape that all reports share."""

from dataclasses import dataclass
from typing import Any

Record = dict[str, Any]


@dataclass
class Report:
    rows: list[Record]
    totals: list[Record]
