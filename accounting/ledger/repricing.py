"""Prices stored usage again."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Mapping
from typing import NamedTuple

import msgspec

from tallygate.accounting import money
from tallygate.accounting.call import Call
from tallygate.accounting.database.interface import PATIENT_WAIT
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.prices.pricing import Pricer
from tallygate.accounting.record import Record

FIELDS = ("model", "calls", "old_cost", "old_currency", "new_cost", "new_currency", "difference")
_CALLS_AT_ONCE = 1000
# Between batches, so that a running proxy gets the write lock.
_PAUSE_SECONDS = 0.005


class _Group(NamedTuple):
    """The calls whose changes are summed in one row."""

    model: str | None
    old_currency: str | None
    new_currency: str | None


def reprice(
    ledger: Ledger,
    pricer: Pricer,
    selection: Selection,
    providers: Mapping[str, str | None],
    *,
    dry_run: bool,
    force: bool = False,
    read_again: Callable[[Call], None] = lambda call: None,
) -> tuple[list[Record], int]:
    """Returns what changed, and how many calls were left as booked to keep their cost.

    `providers` has each upstream of the config, with its provider where the config names one.
    `read_again` adds to a call what its stored usage shows, and was not read when it was booked.
    """
    kept = 0
    changes: dict[_Group, Counter[str]] = defaultdict(Counter)
    for batch in CallStore(ledger.database).in_batches(selection, _CALLS_AT_ONCE):
        changed = []
        for old in batch:
            if old.outcome == "pending":
                continue
            new = _repriced(old, pricer, providers, read_again)
            if _price_of(old) == _price_of(new):
                continue
            if _loses_cost(old, new, providers) and not force:
                kept += 1
                continue
            changed.append(new)
            _count_change(changes, old, new)
        if changed and not dry_run:
            with ledger.database.transaction(wait=PATIENT_WAIT):
                ledger.replace(changed)
            time.sleep(_PAUSE_SECONDS)
    # As text, since None cannot be compared with a name.
    in_order = sorted(changes, key=lambda group: [repr(name) for name in group])
    return [_record(group, changes[group]) for group in in_order], kept


def _loses_cost(old: Call, new: Call, upstreams: Container[str | None]) -> bool:
    """With the wrong config at hand, a booked cost must not vanish or change its currency."""
    if not old.currency:
        return False
    if new.cost is None:
        return True
    return new.currency != old.currency and old.upstream not in upstreams


def _repriced(
    call: Call, pricer: Pricer, providers: Mapping[str, str | None], read_again: Callable[[Call], None]
) -> Call:
    """Priced as the provider that the config names today, while the call keeps the one that it was booked with."""
    provider = providers.get(call.upstream or "") or call.provider
    new = msgspec.structs.replace(call, provider=provider)
    read_again(new)
    pricer.price(new)
    new.provider = call.provider
    return new


def _price_of(call: Call) -> tuple[object, ...]:
    return (
        call.cost,
        call.currency,
        call.cost_source,
        call.cost_lines,
        call.cache_savings,
        call.left_out,
        set(call.flags),
    )


def _count_change(changes: dict[_Group, Counter[str]], old: Call, new: Call) -> None:
    if old.cost == new.cost and old.currency == new.currency:
        return
    sums = changes[_Group(old.model, old.currency, new.currency)]
    sums["calls"] += 1
    sums["old"] += money.to_picos(old.cost or "0")
    sums["new"] += money.to_picos(new.cost or "0")


def _record(group: _Group, sums: Counter[str]) -> Record:
    is_comparable = group.old_currency == group.new_currency
    return {
        "model": group.model,
        "calls": sums["calls"],
        "old_cost": money.from_picos(sums["old"]) if group.old_currency else None,
        "old_currency": group.old_currency,
        "new_cost": money.from_picos(sums["new"]) if group.new_currency else None,
        "new_currency": group.new_currency,
        "difference": money.from_picos(sums["new"] - sums["old"]) if is_comparable else None,
    }
