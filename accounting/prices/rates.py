"""The one place where units and rates become cost lines, with no token charged twice."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from tallygate.accounting.call import CostLine
from tallygate.accounting.money import EXACT, ZERO, spell

# Each part, with the wholes that contain it. A part that has no rate of its own stays in its whole.
_PARTS = {
    "cache_audio_read": ("cache_read", "input_audio", "input"),
    "cache_write_1h": ("cache_write", "input"),
    "cache_read": ("input",),
    "cache_write": ("input",),
    "input_audio": ("input",),
    "input_image": ("input",),
    "output_audio": ("output",),
    "output_image": ("output",),
    "reasoning": ("output",),
}
_FEES = frozenset({"call", "tool_call", "web_search", "file_search"})
_CACHE_UNITS = ("cache_read", "cache_write", "cache_write_1h")


class Rate(NamedTuple):
    text: str
    per: int
    each: Decimal

    @classmethod
    def of(cls, amount: Decimal, per: int) -> "Rate":
        return cls(spell(amount), per, EXACT.divide(amount, per))


@dataclass(frozen=True)
class Rates:
    currency: str
    source: str
    by_unit: Mapping[str, Rate]
    version: str | None = None

    def lines(self, units: Mapping[str, int]) -> list[CostLine] | None:
        """What to bill, or None if these rates cannot price these units."""
        rates = self.by_unit
        if not self._covers(units):
            return None
        left = dict(units)
        for part, wholes in () if _PARTS.keys().isdisjoint(left) else _PARTS.items():
            if part in left and part in rates:
                # Providers do report parts that are larger than their whole.
                left[part] = taken = min(left[part], left.get(wholes[-1], 0))
                for whole in wholes:
                    left[whole] = max(0, left.get(whole, 0) - taken)
        return [
            CostLine(unit, quantity, rates[unit].text, rates[unit].per)
            for unit, quantity in left.items()
            if quantity and unit in rates
        ]

    def total(self, lines: Iterable[CostLine]) -> Decimal:
        amount = ZERO
        for line in lines:
            amount = EXACT.fma(self.by_unit[line.unit].each, line.quantity, amount)
        return amount

    def cache_savings(self, lines: Iterable[CostLine]) -> Decimal | None:
        """What the cached tokens would have cost as plain input, less what they did. Writes can make it negative."""
        cached = [line for line in lines if line.unit in _CACHE_UNITS]
        if not cached or "input" not in self.by_unit:
            return None
        plain = EXACT.multiply(self.by_unit["input"].each, sum(line.quantity for line in cached))
        return EXACT.subtract(plain, self.total(cached))

    def _covers(self, units: Mapping[str, int]) -> bool:
        rates = self.by_unit
        if "input" in units and "input" in rates and ("output" in rates or not units.get("output")):
            return True
        metered = [unit for unit in rates if unit not in _FEES and rates[unit].each]
        if not metered:
            return True
        if "input" in rates or "output" in rates:
            return "input" in units and all(unit in rates or not units.get(unit) for unit in ("input", "output"))
        return any(unit in units for unit in metered)


def line_amount(line: CostLine) -> Decimal:
    return EXACT.divide(EXACT.multiply(Decimal(line.rate), line.quantity), line.per)
