"""Writes the config that would price what the books could not, with a blank for each rate."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tallygate.accounting.call import Call
from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger import call_rows
from tallygate.accounting.ledger.billable_sums import unit_and_model
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.prices.catalog import Catalog
from tallygate.accounting.prices.units import MEASURED_TWO_WAYS, USUALLY_AS_THEIR_WHOLE, is_term, usual_per
from tallygate.accounting.record import Record

_MOST_MODELS = 10
_CALLS_LOOKED_AT = 5000
_TOTALS = ("input", "output")


@dataclass
class _Need:
    """What one model lacks."""

    price_in: str | None = None
    """The currency, if it needs a price for its tokens."""
    names: set[str] = field(default_factory=set)
    """Units that need a rate, and terms that need a multiplier."""


def config_lines(
    database: Database,
    selection: Selection,
    unpriced: Sequence[Record],
    catalog: Catalog,
    currencies: Mapping[str, str],
) -> list[str]:
    """`unpriced` has the models with no price at all. `currencies` are by upstream."""
    needs: dict[str, _Need] = defaultdict(_Need)
    seen = set()
    calls = list(_newest_not_wholly_priced(database, selection))
    for call in calls:
        if call.model and (call.left_out or call.total_tokens is not None or call.extra_units):
            _note_needs(call, needs, catalog, call.currency or currencies.get(call.upstream or "", "USD"))
            seen.add(call.model)
    for model in unpriced:
        if model["model"] not in seen:
            needs[model["model"]].price_in = currencies.get(model["upstream"], "USD")
    lines = ["models:"] if needs else []
    for name, need in list(needs.items())[:_MOST_MODELS]:
        lines += [f"  {_quoted(name)}:", *_lines_for(need)]
    if len(needs) > _MOST_MODELS:
        lines.append(f"  # and {len(needs) - _MOST_MODELS} more")
    if lines and len(calls) == _CALLS_LOOKED_AT:
        lines.append(f"  # from the newest {_CALLS_LOOKED_AT:,} such calls; older ones may need more")
    return lines


def _newest_not_wholly_priced(database: Database, selection: Selection) -> Iterator[Call]:
    where, params = selection.where(database)
    sql = f"SELECT {call_rows.SELECT_FIELDS} FROM calls WHERE (cost IS NULL OR left_out IS NOT NULL) AND {where}"
    return map(call_rows.from_row, database.query(f"{sql} ORDER BY started_at DESC LIMIT {_CALLS_LOOKED_AT}", params))


def _note_needs(call: Call, needs: dict[str, _Need], catalog: Catalog, currency: str) -> None:
    requested = call.request_model or ""
    # A price is looked for under a name that has a `same_as`, before the name in the reply.
    own_name = requested if catalog.real_name(requested) != requested else call.model or ""
    for name in call.left_out or _all_that_needs_a_rate(call):
        unit, other_model = unit_and_model(name)
        need = needs[other_model or own_name]
        if unit in _TOTALS:
            need.price_in = currency
        else:
            need.names.add(unit)


def _all_that_needs_a_rate(call: Call) -> set[str]:
    units = set(call.extra_units or ()) - USUALLY_AS_THEIR_WHOLE
    if call.total_tokens is None:
        return units
    return {*_TOTALS, *units} - MEASURED_TWO_WAYS.keys()


def _lines_for(need: _Need) -> Iterator[str]:
    if need.price_in:
        yield f"    price: {{currency: {need.price_in}, per: 1000000, input: RATE, output: RATE}}"
    terms = sorted(filter(is_term, need.names))
    units = sorted(need.names.difference(terms))
    if units:
        yield "    rates:"
        yield from (f"      {_quoted(unit)}: {{rate: RATE, per: {usual_per(unit)}}}" for unit in units)
    if terms:
        yield "    multipliers:"
        yield from (f"      {_quoted(term)}: RATE" for term in terms)


def _quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)
