"""Reads a bounded number of calls from the books, each with its rates and with how many calls it stands for."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from tallygate.accounting import money
from tallygate.accounting.call import ABANDONED, CUT_OFF, LOOP, Call
from tallygate.accounting.database.interface import Database, Row, at_most
from tallygate.accounting.ledger import rollups
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.ledger.thinning import thinned
from tallygate.accounting.prices.pricing import Pricer
from tallygate.accounting.shape import Shape, unpack

MOST_CALLS_READ = 5000
# Word for word the condition of the index `calls_wasteful`, or the database would read every call.
_IS_WASTEFUL = f"""(finish_reason IN {CUT_OFF} OR outcome IN {ABANDONED} OR CAST(flags AS TEXT) LIKE '%"{LOOP}"%')"""
# Prices that depend on a prompt's length change at multiples of this.
_PRICE_STEP_TOKENS = 1000
_PICOS = 10**12
_DAY_LENGTH = len("2026-06-01")
_Group = tuple[str | None, ...]
"""An upstream, a model and a currency."""


class _Stored(NamedTuple):
    started_at: str
    upstream: str | None
    provider: str | None
    api: str
    endpoint: str | None
    model: str | None
    request_model: str | None
    service_tier: str | None
    terms: str | None
    extra_units: str | None
    key: str | None
    prompt_hash: str | None
    tags: str
    task: str | None
    flags: str
    outcome: str
    finish_reason: str | None
    tool_names: str
    usage_source: str
    prompt_tokens: int | None
    completion_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    ttft_ms: float | None
    duration_ms: float | None
    currency: str | None
    cost_micros: int | None
    cost_picos: int | None
    prompt_shape: str | None


class TokenRates(NamedTuple):
    """Picos for each token."""

    input: float
    output: float
    read: float
    write: float

    def of_prompt(self, tokens: float, read: float, written: float) -> float:
        return read * self.read + written * self.write + (tokens - read - written) * self.input


@dataclass(slots=True, eq=False)
class Seen:
    """A call as the report sees it. Times are seconds of the epoch, and money is picos."""

    stored: _Stored
    model: str
    tags: dict[str, str]
    started: float
    answered: float
    """When its reply began."""
    prompt: int
    output: int
    read: int
    written: int
    cost: int | None
    rates: TokenRates | None
    shape: Shape
    weight: float
    is_loop: bool


class Reader:
    def __init__(self, database: Database, selection: Selection, pricer: Pricer) -> None:
        self._database = database
        self._selection = selection
        self._pricer = pricer
        self._rates = lru_cache(maxsize=None)(self._find_rates)
        self._parsed = lru_cache(maxsize=None)(msgspec.json.decode)

    def wasteful(self) -> list[Seen]:
        """Loops, and output that was cut off or abandoned. The books show these whether a call was examined or not."""
        condition, one_in = thinned(self._database, self._selection, _IS_WASTEFUL, MOST_CALLS_READ // 2)
        calls = self._read(condition, None)
        for call in calls:
            call.weight = one_in
        return calls

    def examined(self) -> list[Seen]:
        """The newest of them, with no gaps, as a repeat shows only beside the call that it repeats. Oldest first."""
        return self._read("prompt_shape IS NOT NULL", MOST_CALLS_READ)

    def scale_to_the_books(self, examined: list[Seen], loops: list[Seen]) -> None:
        """Corrects the weights, so that each model's examined calls stand for just what it cost, loops aside.

        They do not stand for a batch's lines, of which the roll-ups have only the number. So a model that has any is
        scaled by its number of calls.
        """
        booked: dict[_Group, float] = {}
        by_number: set[_Group] = set()
        by = ["upstream", "model", "currency", "kind"]
        for (*names, kind), sums in rollups.sums(self._database, self._selection, by).items():
            if kind == "app" and sums["batch_lines"]:
                booked[tuple(names)] = sums["calls"] - sums["batch_lines"] - sums["cache_hit_calls"]
                by_number.add(tuple(names))
            elif kind == "app":
                booked[tuple(names)] = money.join(sums["cost_micros"], sums["cost_picos"]) or sums["prompt_tokens"]
        in_loops = _totals(loops, by_number)
        in_sample = _totals([call for call in examined if not call.is_loop], by_number)
        for call in examined:
            group = _priced_alike(call)
            if in_sample[group]:
                call.weight *= max(0, booked.get(group, 0) - in_loops[group]) / in_sample[group]

    def _read(self, condition: str, most: int | None) -> list[Seen]:
        where, params = self._selection.where(self._database)
        columns = ", ".join(f'"{name}"' for name in _Stored._fields)
        sql = f"SELECT {columns} FROM calls WHERE {condition} AND kind = 'app' AND {where} ORDER BY started_at DESC"
        return [self._seen(row) for row in reversed(self._database.query(f"{sql} {at_most(most)}", params))]

    def _seen(self, row: Row) -> Seen:
        stored = _Stored(*row)
        shape = unpack(stored.prompt_shape) if stored.prompt_shape else Shape(1, [])
        started = datetime.fromisoformat(stored.started_at).timestamp()
        prompt = stored.prompt_tokens or 0
        read = min(prompt, stored.cache_read_tokens or 0)
        call = Seen(
            stored,
            model=stored.model or "",
            tags=self._parsed(stored.tags),
            started=started,
            answered=started + (stored.ttft_ms or stored.duration_ms or 0) / 1000,
            prompt=prompt,
            output=stored.completion_tokens or 0,
            read=read,
            written=min(prompt - read, stored.cache_write_tokens or 0),
            cost=None if stored.cost_micros is None else money.join(stored.cost_micros, stored.cost_picos),
            rates=None,
            shape=shape,
            weight=shape.weight,
            is_loop=LOOP in self._parsed(stored.flags),
        )
        call.rates = self._rates_as_booked(call)
        return call

    def _rates_as_booked(self, call: Seen) -> TokenRates | None:
        """Today's config may not be the one that priced the call, and no saving may exceed what was paid."""
        stored = call.stored
        if not call.cost:
            return None if call.cost is None else TokenRates(0, 0, 0, 0)
        units = self._parsed(stored.extra_units or "{}")
        write_unit = next((unit for unit in units if unit.startswith("cache_write_") and units[unit]), "cache_write")
        rates = self._rates(
            f"{stored.started_at[:_DAY_LENGTH]}T12:00:00.000000Z",
            (stored.upstream, stored.provider, stored.request_model, stored.model, stored.service_tier),
            stored.terms,
            stored.currency,
            -(-call.prompt // _PRICE_STEP_TOKENS) * _PRICE_STEP_TOKENS,
            write_unit,
        )
        if rates is None:
            return None
        at_these_rates = rates.of_prompt(call.prompt, call.read, call.written) + call.output * rates.output
        if at_these_rates <= call.cost:
            return rates
        return TokenRates(*(rate * call.cost / at_these_rates for rate in rates))

    def _find_rates(
        self, moment: str, names: tuple[Any, ...], terms: str | None, currency: str | None, prompt: int, write_unit: str
    ) -> TokenRates | None:
        call = Call("", moment, terms=tuple(self._parsed(terms or "[]")))
        call.upstream, call.provider, call.request_model, call.model, call.service_tier = names
        rates = self._pricer.rates(call, prompt)
        if rates is None or rates.currency != currency:
            return None
        each = {unit: float(rate.each * _PICOS) for unit, rate in rates.by_unit.items()}
        plain = each.get("input", 0.0)
        write = each.get(write_unit, each.get("cache_write", plain))
        return TokenRates(plain, each.get("output", 0.0), each.get("cache_read", plain), write)


def _priced_alike(call: Seen) -> _Group:
    return call.stored.upstream, call.stored.model, call.stored.currency


def _totals(calls: list[Seen], by_number: set[_Group]) -> Counter[_Group]:
    """Their cost, or where they have none, their prompt tokens. For the groups in `by_number`, how many they are."""
    totals: Counter[_Group] = Counter()
    for call in calls:
        group = _priced_alike(call)
        totals[group] += round(call.weight * (1 if group in by_number else call.cost or call.prompt))
    return totals
