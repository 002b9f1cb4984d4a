"""The shape that all reports share."""

from dataclasses import dataclass
from typing import Any

Record = dict[str, Any]


@dataclass
class Report:
    """A row for each group, and totals that are kept apart where they cannot be added, as for currencies."""

    rows: list[Record]
    totals: list[Record]
