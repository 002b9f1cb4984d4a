"""Sorts a report's rows by one of their figures, and keeps the first few. The totals stay those of all rows."""

from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from tallygate.accounting.errors import UserError
from tallygate.accounting.record import Record, Report

# Short names, each with the fields that it stands for in one report or another.
_SHORT_NAMES = {
    "cost": ("cost_p50", "amount"),
    "tokens": ("total_tokens", "prompt_tokens"),
    "duration": ("duration_p50_ms",),
    "errors": ("failed_calls",),
    "calls": ("n",),
}


class Ordering(NamedTuple):
    sort: str | None = None
    """A figure, the greatest first, or a dimension or `name`, from A to Z. None is the report's own order."""
    limit: int = 0

    def apply(self, report: Report, by: Sequence[str], fields: Sequence[str]) -> Report:
        rows = self._sorted(report.rows, by, fields) if self.sort else report.rows
        return Report(rows[: self.limit or None], report.totals)

    def _sorted(self, rows: list[Record], by: Sequence[str], fields: Sequence[str]) -> list[Record]:
        given = (self.sort or "").strip()
        names = [name for name in by if given.lower() in ("name", name.lower())]
        if names:
            return sorted(rows, key=lambda row: [row[name] or "" for name in names])
        given = given.lower().replace("-", "_")
        field = next((name for name in (given, *_SHORT_NAMES.get(given, ())) if name in fields), None)
        if field is None:
            raise UserError(f"this report cannot be sorted by {self.sort}; use name, {', '.join(fields)}")
        known = [row for row in rows if row[field] is not None]
        is_money = "cost" in field or "savings" in field or field in ("amount", "monthly")
        known.sort(key=lambda row: Decimal(row[field]) if is_money else row[field], reverse=True)
        return known + [row for row in rows if row[field] is None]


AS_IT_COMES = Ordering()
