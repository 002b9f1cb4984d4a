"""What a reconciliation found. docs/bills.md gives the meaning of each field. Amounts are exact, as text."""

from typing import Literal

from msgspec import Struct

Cause = Literal[
    "bypassed_proxy",
    "wrong_rate",
    "estimated_calls",
    "unpriced_calls",
    "unseen_charge",
    "incomplete_day",
    "not_on_bill",
    "other_day",
    "other_currency",
    "cents",
    "rounding",
    "unknown",
]


class Row(Struct):
    day: str
    model: str | None
    billed: str
    booked: str | None
    """None if none of the calls has a price."""
    difference: str
    currency: str
    cause: Cause | None
    evidence: str | None
    within_tolerance: bool
    billed_tokens: int | None
    booked_tokens: int
    calls: int
    upstream: str


class Total(Struct):
    currency: str
    billed: str
    booked: str
    difference: str


class Reconciliation(Struct):
    """Of one bill."""

    source: str
    upstreams: list[str]
    first_day: str
    last_day: str
    timezone: str
    made_at: str
    tolerance: str
    rows: list[Row]
    totals: list[Total]
    config: list[str]
    """The lines under `models:` that mend the wrong rates."""
    warnings: list[str]

    @property
    def within_tolerance(self) -> bool:
        return all(row.within_tolerance for row in self.rows)
