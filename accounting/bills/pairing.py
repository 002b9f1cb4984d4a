"""Sets what was billed beside what was booked, for each day, model and currency."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import NamedTuple

from tallygate.accounting import money
from tallygate.accounting.bills.bill import ALL_TOKENS, TOKEN_KINDS, Bill, Line, kind_of
from tallygate.accounting.bills.names import ModelKey, Names, key_of
from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger import billable_sums
from tallygate.accounting.ledger.billable_sums import BillableSums, RatedUnit, unit_and_model
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.money import ZERO
from tallygate.accounting.prices.billing_rules import special_tier
from tallygate.accounting.prices.rates import line_amount

# An API's amounts may have passed through floats.
_NOISE = Decimal("1e-9")
_NO_MODEL = ModelKey(())


class Origin(NamedTuple):
    """The columns of `calls` by which the books are summed."""

    upstream: str | None
    provider: str | None
    model: str | None
    request_model: str | None
    service_tier: str | None
    currency: str | None


class BookedDay(NamedTuple):
    day: date
    origin: Origin
    sums: BillableSums


@dataclass
class Pair:
    day: date
    key: ModelKey
    currency: str
    rounding_of_a_line: Decimal
    name: str | None = None
    charges: list[Line] = field(default_factory=list)
    usage: list[Line] = field(default_factory=list)
    sums: list[BillableSums] = field(default_factory=list)
    origins: set[Origin] = field(default_factory=set)
    booked: Decimal = ZERO
    tokens: Counter[str] = field(default_factory=Counter)
    """Those that were booked."""
    quantities: Counter[tuple[str | None, RatedUnit]] = field(default_factory=Counter)
    """What was booked at each rate, by service tier."""
    left_out: Counter[str] = field(default_factory=Counter)

    @property
    def billed(self) -> Decimal:
        return sum((line.amount or ZERO for line in self.charges), ZERO)

    @property
    def difference(self) -> Decimal:
        return self.billed - self.booked

    @property
    def rounding(self) -> Decimal:
        """A difference that the bill's own rounding can make."""
        return self.rounding_of_a_line * max(1, len(self.charges)) + _NOISE

    @property
    def agrees(self) -> bool:
        return abs(self.difference) <= self.rounding

    @property
    def charges_count_tokens(self) -> bool:
        of_tokens = [line for line in self.charges if line.amount and line.kind in (None, *TOKEN_KINDS)]
        return bool(of_tokens) and all(line.tokens for line in of_tokens)

    @property
    def billed_tokens(self) -> dict[str, int] | None:
        """The counts beside the amounts outrank those of a usage report. None if the bill has neither."""
        tokens: Counter[str] = Counter()
        for line in self.charges if self.charges_count_tokens else self.usage:
            tokens.update(line.tokens)
        return dict(tokens) or None

    @property
    def billed_requests(self) -> int | None:
        for lines in (self.charges, self.usage):
            if counts := [line.requests for line in lines if line.requests is not None]:
                return sum(counts)
        return None

    def count(self, name: str) -> int:
        """One of the counts of `BillableSums`, such as `estimated_calls`."""
        return sum(getattr(sums, name) for sums in self.sums)

    def by_kind(self) -> dict[str, tuple[Decimal, Decimal]]:
        """Billed and booked, for each kind of token and each fee. Empty if the bill does not tell them apart."""
        if not self.charges or self.count("lump_sum_calls") or any(line.kind is None for line in self.charges):
            return {}
        billed: dict[str, Decimal] = defaultdict(Decimal)
        booked: dict[str, Decimal] = defaultdict(Decimal)
        for line in self.charges:
            billed[line.kind or ""] += line.amount or ZERO
        for (_, rated), quantity in self.quantities.items():
            booked[kind_of(rated.unit)] += line_amount(rated.line(quantity))
        return {kind: (billed[kind], booked[kind]) for kind in sorted({*billed, *booked})}

    def token_totals(self) -> tuple[int, int] | None:
        """Billed and booked, of the kinds that the bill counts."""
        billed = self.billed_tokens
        if billed is None:
            return None
        counted = set(TOKEN_KINDS)
        has_columns_for_kinds = all(line.kind is None for line in self.charges)
        if has_columns_for_kinds and ALL_TOKENS not in billed:
            counted = {"input", "cache_read", "cache_write"} if "input" in billed else set()
            counted |= billed.keys()
        return sum(billed.values()), sum(self.tokens[kind] for kind in counted)


def read_books(database: Database, calls: Selection) -> list[BookedDay]:
    days = billable_sums.by_day(database, calls, Origin._fields)
    return [BookedDay(day, Origin._make(values), sums) for day, groups in days for values, sums in groups.items()]


def pair_up(bill: Bill, lines: Sequence[Line], books: Sequence[BookedDay], currency: str) -> list[Pair]:
    """`lines` are those of the bill that are in the period. `currency` is for any that name none."""
    pairing = _Pairing(bill, books, currency)
    for line in lines:
        if line.amount is not None:
            pairing.add_charge(line)
    # The unpriced have no currency, and so join whichever pair is there by then.
    for booked in sorted(books, key=lambda booked: booked.origin.currency is None):
        pairing.add_booked(booked)
    for line in lines:
        if line.amount is None:
            pairing.add_usage(line)
    return pairing.finish()


class _Pairing:
    def __init__(self, bill: Bill, books: Sequence[BookedDay], currency: str) -> None:
        self._bill, self._currency = bill, currency
        charged = {line.name for line in bill.charges if line.name}
        self._is_by_model = bool(charged) or not bill.charges
        self._fees_apart = {line.name for line in bill.charges if line.name and line.name == line.kind}
        self._names = Names(charged, ((booked.origin.model, booked.origin.request_model) for booked in books))
        self._pairs: dict[tuple[date, ModelKey], dict[str, Pair]] = defaultdict(dict)
        self._billed_as: dict[ModelKey, str] = {}
        self._booked_as: dict[ModelKey, set[str]] = defaultdict(set)

    def add_charge(self, line: Line) -> None:
        pair = self._pair(line.day, self._key(line.name), line.currency or self._currency)
        pair.charges.append(line)
        if line.name:
            self._billed_as.setdefault(pair.key, line.name)

    def add_usage(self, line: Line) -> None:
        if line.name or not self._is_by_model:
            self._pair(line.day, self._key(line.name), None).usage.append(line)

    def add_booked(self, booked: BookedDay) -> None:
        day, origin, sums = booked
        own = self._pair(day, self._key(origin.model, origin.request_model), origin.currency)
        own.sums.append(sums)
        own.origins.add(origin)
        own.booked += Decimal(money.from_picos(sums.picos))
        own.tokens.update(sums.tokens)
        if origin.model and self._is_by_model:
            self._booked_as[own.key].add(origin.model)
        for rated, quantity in sums.quantities.items():
            unit, other_model = unit_and_model(rated.unit)
            pair = self._billed_with(own, rated.unit)
            pair.quantities[special_tier(origin.service_tier), rated._replace(unit=unit)] += quantity
            amount = Decimal(money.rounded(line_amount(rated.line(quantity))))
            own.booked -= amount
            pair.booked += amount
            if other_model and kind_of(unit) in TOKEN_KINDS:
                pair.tokens[kind_of(unit)] += quantity
        for unit, calls in sums.left_out.items():
            self._billed_with(own, unit).left_out[unit_and_model(unit)[0]] += calls

    def finish(self) -> list[Pair]:
        pairs = [pair for by_currency in self._pairs.values() for pair in by_currency.values() if _has_money(pair)]
        for pair in pairs:
            pair.name = self._name(pair.key)
        return sorted(pairs, key=lambda pair: (pair.day, pair.name or "", pair.currency))

    def _billed_with(self, own: Pair, booked_unit: str) -> Pair:
        """A call's searches, or a second model's share of it, may stand apart on the bill."""
        unit, other_model = unit_and_model(booked_unit)
        name = unit if unit in self._fees_apart else other_model
        if name is None or not self._is_by_model:
            return own
        pair = self._pair(own.day, self._key(name), own.currency)
        self._booked_as[pair.key].add(name)
        return pair

    def _key(self, name: str | None, requested: str | None = None) -> ModelKey:
        return self._names.row_of(name, requested) if name and self._is_by_model else _NO_MODEL

    def _pair(self, day: date, key: ModelKey, currency: str | None) -> Pair:
        by_currency = self._pairs[day, key]
        currency = currency or next(iter(by_currency), self._currency)
        if currency not in by_currency:
            by_currency[currency] = Pair(day, key, currency, self._bill.rounding)
        return by_currency[currency]

    def _name(self, key: ModelKey) -> str | None:
        """The books' name, which other commands know, unless the row has several."""
        booked_as = self._booked_as[key]
        for names in ([name for name in booked_as if key_of(name) == key], booked_as):
            if len(names) == 1:
                return min(names)
        return self._billed_as.get(key) or min(booked_as, default=None)


def _has_money(pair: Pair) -> bool:
    return bool(pair.billed or pair.booked or pair.count("unpriced_calls"))
