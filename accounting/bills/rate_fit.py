"""Works out the rates at which the booked quantities would cost what was billed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from decimal import Context, Decimal
from fractions import Fraction
from typing import NamedTuple

from tallygate.accounting.bills.bill import TOKEN_KINDS, kind_of
from tallygate.accounting.bills.pairing import Pair
from tallygate.accounting.ledger.billable_sums import RatedUnit
from tallygate.accounting.money import ZERO

Booked = tuple[str | None, RatedUnit]
"""A service tier, and a unit at the rate that the books have for it."""
_MOST_DIGITS = 12


class Fit(NamedTuple):
    rates: dict[Booked, Decimal]
    is_certain: bool
    """False if the bill has too few figures to tell which of the rates are wrong."""


class _Equation(NamedTuple):
    quantities: Counter[Booked]
    billed: Decimal
    rounding: Decimal


# Each groups the rates that may be wrong by one factor, and gives None for those that are right. Simpler ones first.
_THEORIES: tuple[Callable[[str | None, str], Hashable], ...] = (
    lambda tier, unit: "tokens" if kind_of(unit) in TOKEN_KINDS else None,
    lambda tier, unit: "all",
    lambda tier, unit: "output" if kind_of(unit) == "output" else None,
    lambda tier, unit: "input" if kind_of(unit) == "input" else None,
    lambda tier, unit: kind_of(unit) == "output",
    lambda tier, unit: kind_of(unit),
    lambda tier, unit: (tier,),
    lambda tier, unit: (tier, kind_of(unit)),
    lambda tier, unit: (tier, unit),
)


def fit_rates(pairs: Sequence[Pair]) -> Fit | None:
    """The roundest rates that give every one of the pairs' amounts, by the simplest theory. None if there are none."""
    equations = [equation for pair in pairs for equation in _equations(pair)]
    booked = list({each: 0 for equation in equations for each in equation.quantities})
    for theory in _THEORIES:
        groups = {(tier, rated): theory(tier, rated.unit) for tier, rated in booked}
        factors = _solve(equations, groups)
        if factors is None:
            continue
        exact = {each: Fraction(each[1].rate) * factors.get(group, 1) for each, group in groups.items()}
        for digits in range(1, _MOST_DIGITS + 1):
            rates = {each: _rounded(rate, digits, each[1]) for each, rate in exact.items()}
            if min(rates.values()) >= 0 and all(_holds(equation, rates) for equation in equations):
                kinds = {kind_of(rated.unit) for _, rated in booked}
                return Fit(rates, _rank(equations, booked) >= min(len(kinds), len(factors) + 1))
    return None


def _equations(pair: Pair) -> Iterator[_Equation]:
    """One for each kind of token and tier that the bill tells apart."""
    if not pair.by_kind():
        yield _Equation(pair.quantities, pair.billed, pair.rounding)
        return
    tells_tiers = {line.tier for line in pair.charges} == {tier for tier, _ in pair.quantities}
    quantities: dict[Hashable, Counter[Booked]] = defaultdict(Counter)
    billed: dict[Hashable, Decimal] = defaultdict(Decimal)
    for (tier, rated), quantity in pair.quantities.items():
        quantities[tells_tiers and tier, kind_of(rated.unit)][tier, rated] = quantity
    for line in pair.charges:
        billed[tells_tiers and line.tier, line.kind] += line.amount or ZERO
    for part in {*quantities, *billed}:
        yield _Equation(quantities[part], billed[part], pair.rounding)


def _solve(equations: Sequence[_Equation], groups: dict[Booked, Hashable]) -> dict[Hashable, Fraction] | None:
    """Each group's factor, by least squares. None if the equations do not settle them all."""
    unknowns = [group for group in dict.fromkeys(groups.values()) if group is not None]
    rows = []
    for equation in equations:
        costs: dict[Hashable, Fraction] = defaultdict(Fraction)
        for each, quantity in equation.quantities.items():
            costs[groups[each]] += Fraction(each[1].rate) * quantity / each[1].per
        rows.append([*(costs[group] for group in unknowns), Fraction(equation.billed) - costs[None]])
    size = len(unknowns)
    normal = [[sum((row[i] * row[j] for row in rows), Fraction()) for j in range(size + 1)] for i in range(size)]
    reduced = _reduced(normal, size)
    if not unknowns or len(reduced) < size:
        return None
    return {group: row[-1] for group, row in zip(unknowns, reduced, strict=True)}


def _rank(equations: Sequence[_Equation], booked: Sequence[Booked]) -> int:
    """How many of the equations say something that the others do not."""
    rows = [[Fraction(equation.quantities[each]) for each in booked] for equation in equations]
    return len(_reduced(rows, len(booked)))


def _reduced(rows: list[list[Fraction]], columns: int) -> list[list[Fraction]]:
    """Gauss-Jordan elimination on the first so many columns. It returns the rows that have a pivot."""
    done: list[list[Fraction]] = []
    for column in range(columns):
        pivot = next((row for row in rows if row[column]), None)
        if pivot is not None:
            scaled = [value / pivot[column] for value in pivot]
            rows = [_without(row, scaled, column) for row in rows if row is not pivot]
            done = [*(_without(row, scaled, column) for row in done), scaled]
    return done


def _without(row: list[Fraction], pivot: list[Fraction], column: int) -> list[Fraction]:
    return [value - row[column] * other for value, other in zip(row, pivot, strict=True)]


def _rounded(rate: Fraction, digits: int, booked: RatedUnit) -> Decimal:
    if rate == Fraction(booked.rate):
        return Decimal(booked.rate)
    return Context(prec=digits).divide(rate.numerator, rate.denominator)


def _holds(equation: _Equation, rates: dict[Booked, Decimal]) -> bool:
    cost = sum((rates[each] * quantity / each[1].per for each, quantity in equation.quantities.items()), ZERO)
    return abs(cost - equation.billed) <= equation.rounding
