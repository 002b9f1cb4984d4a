"""Prices stored usage again."""

import time
from collections import Counter, defaultdict
from collections.abc import Container, Mapping

import msgspec

from tallygate.accounting import money
from tallygate.accounting.call import Call
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.prices.pricing import Pricer
from tallygate.accounting.record import Record

FIELDS = ("model", "calls", "old_cost", "old_currency", "new_cost", "new_currency", "difference")
_BATCH = 1000


def reprice(
    ledger: Ledger,
    pricer: Pricer,
    selection: Selection,
    providers: Mapping[str, str | None],
    *,
    dry_run: bool,
    force: bool = False,
) -> tuple[list[Record], int]:
    """Returns what changed, and how many calls were left as booked to keep their cost.

    `providers` has each upstream of the config, with its provider where the config names one.
    """
    kept = 0
    changes: dict[tuple[str | None, str | None, str | None], Counter[str]] = defaultdict(Counter)
    for batch in CallStore(ledger.database).in_batches(selection, _BATCH):
        pairs = [(old, _repriced(old, pricer, providers)) for old in batch if old.outcome != "pending"]
        differing = [(old, new) for old, new in pairs if _price_of(old) != _price_of(new)]
        changed = [(old, new) for old, new in differing if force or not _loses_cost(old, new, providers)]
        kept += len(differing) - len(changed)
        if changed and not dry_run:
            with ledger.database.transaction(wait=60):
                ledger.replace([new for _, new in changed])
            time.sleep(0.005)  # lets a running proxy have the write lock
        for old, new in changed:
            if (old.cost, old.currency) != (new.cost, new.currency):
                amounts = {"old": money.to_picos(old.cost or "0"), "new": money.to_picos(new.cost or "0")}
                changes[old.model, old.currency, new.currency].update(amounts, calls=1)
    return [_record(*key, changes[key]) for key in sorted(changes, key=str)], kept


def _loses_cost(old: Call, new: Call, upstreams: Container[str | None]) -> bool:
    """With the wrong config at hand, a booked cost must not vanish or change its currency."""
    return bool(old.currency) and (new.cost is None or (new.currency != old.currency and old.upstream not in upstreams))


def _repriced(call: Call, pricer: Pricer, providers: Mapping[str, str | None]) -> Call:
    new = msgspec.structs.replace(call, provider=providers.get(call.upstream or "") or call.provider)
    pricer.price(new)
    new.provider = call.provider
    return new


def _price_of(call: Call) -> tuple[object, ...]:
    return call.cost, call.currency, call.cost_source, call.cost_lines, call.cache_savings, set(call.flags)


def _record(model: str | None, old_currency: str | None, new_currency: str | None, sums: Counter[str]) -> Record:
    old = money.from_picos(sums["old"]) if old_currency else None
    new = money.from_picos(sums["new"]) if new_currency else None
    difference = money.from_picos(sums["new"] - sums["old"]) if old_currency == new_currency else None
    return dict(zip(FIELDS, (model, sums["calls"], old, old_currency, new, new_currency, difference), strict=True))
