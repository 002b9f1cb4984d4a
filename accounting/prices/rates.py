"""The one place where units and rates become cost lines. No token is charged twice, and no unit is passed over."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

from tallygate.accounting.call import CostLine
from tallygate.accounting.money import EXACT, ZERO, spell
from tallygate.accounting.prices import units as unit_kinds
from tallygate.accounting.prices.units import CACHE_UNITS, FEES, MEASURED_TWO_WAYS, PARTS, USUALLY_AS_THEIR_WHOLE

_TOTALS = ("input", "output")
_PLAIN_UNITS = frozenset({*_TOTALS, *FEES})
_MEASURES = frozenset({*MEASURED_TWO_WAYS, "page"})


class Rate(NamedTuple):
    text: str
    per: int
    each: Decimal

    @classmethod
    def of(cls, amount: Decimal, per: int) -> "Rate":
        return cls(spell(amount), per, EXACT.divide(amount, per))


class Bill(NamedTuple):
    lines: list[CostLine] | None
    """None if the rates miss the very thing that the call is measured in, so that no part of its cost is known."""
    left_out: dict[str, int]
    """The units that have no rate. Those that are a part of the tokens are in the lines, at their whole's rate."""


@dataclass(frozen=True)
class Rates:
    """One model's price, under given conditions."""

    currency: str
    source: str
    by_unit: Mapping[str, Rate]
    version: str | None = None
    is_for_tier: bool = False
    """These are the rates of the service tier that was asked about, and not just the standard ones."""
    as_their_whole: frozenset[str] = field(default=USUALLY_AS_THEIR_WHOLE)
    """The parts that need no rate of their own."""
    extras: frozenset[str] = frozenset()
    """The units that the config's `rates` added. They do not change what kind of price this is."""
    has_price: bool = True
    """False if there are only extras, which say nothing of what the rest of a call costs."""

    @cached_property
    def is_flat(self) -> bool:
        """Free, or by the call: such a price covers whatever the call used."""
        return self.has_price and self.by_unit.keys() - self.extras <= FEES and self.extras.isdisjoint(_TOTALS)

    @cached_property
    def counts_tokens(self) -> bool:
        """Whether it says what tokens cost, if only that they are free."""
        return self.is_flat or not self.by_unit.keys().isdisjoint(_TOTALS)

    @cached_property
    def is_plain(self) -> bool:
        """It has a price for input and for output, and no fees."""
        return self.by_unit.keys() >= set(_TOTALS) and self.by_unit.keys().isdisjoint(FEES) and not self.is_flat

    def bill(self, units: Mapping[str, int], more_as_their_whole: Collection[str] = ()) -> Bill:
        left = dict(units)
        left_out: dict[str, int] = {}
        if not _PLAIN_UNITS.issuperset(units):
            self._drop_other_measures(left)
            without_rate = self._take_parts_from_wholes(left, more_as_their_whole)
            left_out = {} if self.is_flat else without_rate
        lines = [
            CostLine(unit, quantity, self.by_unit[unit].text, self.by_unit[unit].per)
            for unit, quantity in left.items()
            if quantity and unit in self.by_unit
        ]
        missing_totals = {unit: left[unit] for unit in _TOTALS if left.get(unit) and unit not in self.by_unit}
        if self._covers(units, missing_totals):
            return Bill(lines, left_out)
        return Bill(None, missing_totals | left_out)

    def total(self, lines: Iterable[CostLine]) -> Decimal:
        amount = ZERO
        for line in lines:
            amount = EXACT.fma(self.by_unit[line.unit].each, line.quantity, amount)
        return amount

    def times(self, factor: Decimal) -> "Rates":
        """With every kind of token dearer or cheaper by a factor. Fees stay as they are."""
        by_unit = dict(self.by_unit)
        for unit in filter(unit_kinds.is_tokens, self.by_unit):
            by_unit[unit] = Rate.of(EXACT.multiply(Decimal(by_unit[unit].text), factor), by_unit[unit].per)
        return replace(self, by_unit=by_unit)

    def cache_savings(self, lines: Iterable[CostLine]) -> Decimal | None:
        """What the cached tokens would have cost uncached, less what they did. Writes can make it negative."""
        cached = [line for line in lines if line.unit in CACHE_UNITS]
        if not cached or "input" not in self.by_unit:
            return None
        uncached = ZERO
        for line in cached:
            plain_unit = next(unit for unit in PARTS[line.unit] if unit in self.by_unit and unit not in CACHE_UNITS)
            uncached = EXACT.fma(self.by_unit[plain_unit].each, line.quantity, uncached)
        return EXACT.subtract(uncached, self.total(cached))

    def _drop_other_measures(self, left: dict[str, int]) -> None:
        """Audio is billed by the second or by the token, and a picture by the piece or by the token. Never by both."""
        for measure, tokens in MEASURED_TWO_WAYS.items():
            if not left.get(measure):
                continue
            if measure not in self.by_unit:
                if left.get(tokens):
                    del left[measure]
            elif tokens in PARTS and tokens not in self.by_unit:
                _take(left, left.pop(tokens, 0), PARTS[tokens])

    def _take_parts_from_wholes(self, left: dict[str, int], more_as_their_whole: Collection[str]) -> dict[str, int]:
        """Leaves in `left` what is to be billed at each unit's own rate. Returns the units that lack one."""
        left_out = {}
        in_order = [unit for unit in PARTS if unit in left] + [unit for unit in left if unit not in PARTS]
        for unit in in_order:
            if unit in _PLAIN_UNITS or not left[unit]:
                continue
            wholes = unit_kinds.wholes_of(unit)
            if unit in self.by_unit:
                if wholes:
                    # Providers do report parts that are larger than their whole.
                    left[unit] = min(left[unit], left.get(wholes[-1], 0))
                    _take(left, left[unit], wholes)
                continue
            if "cache_read" in wholes and "cache_read" in self.by_unit:
                _take(left, left[unit], wholes[1:-1])  # billed as cached, and so not again as audio
            if unit not in self.as_their_whole and unit not in more_as_their_whole:
                left_out[unit] = left[unit]
        return left_out

    def _covers(self, units: Mapping[str, int], missing_totals: Mapping[str, int]) -> bool:
        rates = self.by_unit
        if "input" in rates and "input" in units and not missing_totals:
            return True
        if self.has_price and not any(rates[unit].each for unit in rates.keys() - self.extras - FEES):
            # Free, or by the call. Only a rate by the second, say, needs the reply to have measured something.
            return "input" in units or self.extras.isdisjoint(_MEASURES) or not self.extras.isdisjoint(units)
        if "input" in units and ("input" in rates or "output" in rates):
            return not missing_totals
        rated = (units.keys() & rates.keys()) - FEES
        if "input" in units:
            # Beside a price by the second, the page or the picture, tokens are only another measure of the same work.
            return not rated.isdisjoint(_MEASURES)
        return bool(rated)


def _take(left: dict[str, int], quantity: int, wholes: Iterable[str]) -> None:
    for whole in wholes:
        left[whole] = max(0, left.get(whole, 0) - quantity)


def line_amount(line: CostLine) -> Decimal:
    return EXACT.divide(EXACT.multiply(Decimal(line.rate), line.quantity), line.per)
