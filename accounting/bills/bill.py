"""A provider's bill, in one form whatever it was read from."""

from dataclasses import dataclass, field
from datetime import UTC, date, datetime, tzinfo
from decimal import Decimal

from tallygate.accounting.errors import UserError
from tallygate.accounting.money import ZERO
from tallygate.accounting.prices.units import wholes_of

TOKEN_KINDS = ("input", "cache_read", "cache_write", "output")
"""None of them contains another."""
ALL_TOKENS = "total"
"""In place of a kind, where a bill gives one count for them all."""


def kind_of(unit: str) -> str:
    """The kind of token that a unit of the books is, such as `cache_write` for `cache_write_1h`. Else the unit."""
    return next((kind for kind in (unit, *wholes_of(unit)) if kind in TOKEN_KINDS), unit)


@dataclass(frozen=True)
class Line:
    """A charge, or with no amount a line of a usage report."""

    day: date
    name: str | None
    """A model, or the bill's words for a charge of another sort. None if the bill gives only each day's total."""
    amount: Decimal | None = None
    currency: str | None = None
    """None if the bill does not say."""
    kind: str | None = None
    """What the amount is for: a kind of token, or a unit such as `web_search`. None if the bill does not say."""
    tier: str | None = None
    tokens: dict[str, int] = field(default_factory=dict)
    requests: int | None = None


@dataclass
class Bill:
    source: str
    """For people: the files, or the API."""
    lines: list[Line] = field(default_factory=list)
    days: set[date] = field(default_factory=set)
    """Those that it gives amounts for, or says are empty."""
    provider: str | None = None
    upstream: str | None = None
    """Known if it was fetched from there, or read with that upstream's settings."""
    zone: tzinfo = UTC
    rounding: Decimal = ZERO
    """How far a line's amount may be from the exact one."""
    fetched_at: datetime | None = None
    """None for a file, which does not say when it was made."""
    warnings: list[str] = field(default_factory=list)

    @property
    def charges(self) -> list[Line]:
        return [line for line in self.lines if line.amount is not None]

    def join(self, other: "Bill") -> None:
        """Takes in more of the same bill: other days, or the usage report."""
        if shared := sorted(self._contents() & other._contents()):
            day, what = shared[0]
            raise UserError(
                f"{self.source} and {other.source} both have {what} of {day}, which would be counted twice; "
                "if they are different parts of one bill, put their lines in one file"
            )
        if other.days and not self.days:
            self.zone = other.zone
        self.source = f"{self.source} and {other.source}"
        self.lines += other.lines
        self.days |= other.days
        self.rounding = max(self.rounding, other.rounding)
        self.warnings += other.warnings

    def _contents(self) -> set[tuple[date, str]]:
        costs = {(line.day, "costs") for line in self.charges}
        return costs | {(line.day, f"{line.name}'s usage") for line in self.lines if line.amount is None}
