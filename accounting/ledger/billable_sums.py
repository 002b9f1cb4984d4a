"""Sums the calls that a provider may bill, by day and down to their cost lines, which no roll-up holds."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import msgspec

from tallygate.accounting import money
from tallygate.accounting.call import CostLine
from tallygate.accounting.database.interface import Database, Row, quoted
from tallygate.accounting.ledger.selection import MINUTE_LENGTH, Selection
from tallygate.accounting.prices.billing_rules import REFUSED_BEFORE_OUTPUT

# An answer from our own cache never reached the provider. A refusal that is booked at no cost has usage, but no charge.
_MAY_BE_BILLED = f"""
    billable = 1 AND outcome <> 'rejected' AND CAST(flags AS TEXT) NOT LIKE '%"cache_hit"%'
    AND NOT (
        COALESCE(cost_micros + cost_picos, 1) = 0
        AND COALESCE(CAST(terms AS TEXT), '') LIKE '%"{REFUSED_BEFORE_OUTPUT}"%'
    )
"""
_OF_ANOTHER_MODEL = re.compile(r"(?P<unit>\S+) \((?P<model>.+)\)")
_decode_lines = msgspec.json.Decoder(list[CostLine]).decode


class _Call(NamedTuple):
    """The columns that are summed."""

    started_at: str
    cost_micros: int | None
    cost_picos: int | None
    cost_lines: str
    left_out: str | None
    usage_source: str
    prompt_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    completion_tokens: int | None


_SUMMED = len(_Call._fields)


class RatedUnit(NamedTuple):
    """A cost line without its quantity."""

    unit: str
    rate: str
    per: int

    def line(self, quantity: int) -> CostLine:
        return CostLine(self.unit, quantity, self.rate, self.per)


def unit_and_model(unit: str) -> tuple[str, str | None]:
    """The share of a second model that worked on a call is booked under a name such as `input (MODEL)`."""
    other = _OF_ANOTHER_MODEL.fullmatch(unit)
    return (other["unit"], other["model"]) if other else (unit, None)


@dataclass
class BillableSums:
    calls: int = 0
    picos: int = 0
    quantities: Counter[RatedUnit] = field(default_factory=Counter)
    tokens: Counter[str] = field(default_factory=Counter)
    """`input`, `cache_read`, `cache_write` and `output`. None of them contains another."""
    lump_sum_calls: int = 0
    """Those whose cost has no lines, because the provider stated it."""
    lump_sum_picos: int = 0
    estimated_calls: int = 0
    estimated_tokens: int = 0
    unpriced_calls: int = 0
    unmeasured_calls: int = 0
    """The unpriced calls whose usage is not known either, such as work that is still pending."""
    left_out: Counter[str] = field(default_factory=Counter)
    """For each unit or term that has no rate, the priced calls that had it."""
    incomplete_calls: int = 0

    def add(self, call: _Call) -> None:
        self.calls += 1
        self._add_tokens(call)
        if call.cost_micros is None:
            self.unpriced_calls += 1
            self.unmeasured_calls += call.usage_source == "none"
            return
        picos = money.join(call.cost_micros, call.cost_picos)
        self.picos += picos
        lines = _decode_lines(call.cost_lines)
        for line in lines:
            self.quantities[RatedUnit(line.unit, line.rate, line.per)] += line.quantity
        if picos and not lines:
            self.lump_sum_calls += 1
            self.lump_sum_picos += picos
        if call.left_out:
            self.incomplete_calls += 1
            self.left_out.update(msgspec.json.decode(call.left_out).keys())

    def _add_tokens(self, call: _Call) -> None:
        prompt, output = call.prompt_tokens or 0, call.completion_tokens or 0
        read, written = call.cache_read_tokens or 0, call.cache_write_tokens or 0
        self.tokens["input"] += max(0, prompt - read - written)
        self.tokens["cache_read"] += read
        self.tokens["cache_write"] += written
        self.tokens["output"] += output
        if call.usage_source == "estimated":
            self.estimated_calls += 1
            self.estimated_tokens += prompt + output


def by_day(
    database: Database, selection: Selection, columns: Sequence[str]
) -> Iterator[tuple[date, dict[Row, BillableSums]]]:
    """Each day in the selection's zone, with its sums by the values of `columns`. Only one day is in memory."""

    @lru_cache(maxsize=1)
    def day_of(minute: str) -> date:
        return datetime.fromisoformat(minute).replace(tzinfo=UTC).astimezone(selection.zone).date()

    where, params = selection.where(database)
    selected = quoted([*_Call._fields, *columns])
    rows = database.stream(
        f"SELECT {selected} FROM calls WHERE {_MAY_BE_BILLED} AND {where} ORDER BY started_at", params
    )
    for day, of_day in groupby(rows, key=lambda row: day_of(row[0][:MINUTE_LENGTH])):
        groups: dict[Row, BillableSums] = defaultdict(BillableSums)
        for row in of_day:
            groups[row[_SUMMED:]].add(_Call._make(row[:_SUMMED]))
        yield day, groups
