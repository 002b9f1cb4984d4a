"""Prices stored usage again."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

import msgspec

from tallygate.accounting import money
from tallygate.accounting.call import Call
from tallygate.accounting.call_store import CallStore
from tallygate.accounting.cost_report import Record
from tallygate.accounting.ledger import Ledger
from tallygate.accounting.pricing import Pricer
from tallygate.accounting.selection import Selection

FIELDS = ("model", "calls", "old_cost", "old_currency", "new_cost", "new_currency", "difference")
_BATCH = 1000


def reprice(
    ledger: Ledger,
    pricer: Pricer,
    selection: Selection,
    providers: Mapping[str, str | None],
    *,
    dry_run: bool,
    may_change: Callable[[Call, Call], bool] = lambda old, new: True,
) -> list[Record]:
    """Returns what changed. `providers` are the upstreams whose provider the config now names."""
    changes: dict[tuple[str | None, str | None, str | None], Counter[str]] = defaultdict(Counter)
    for batch in CallStore(ledger.database).in_batches(selection, _BATCH):
        pairs = [(old, _repriced(old, pricer, providers)) for old in batch if old.outcome != "pending"]
        changed = [(old, new) for old, new in pairs if _price_of(old) != _price_of(new) and may_change(old, new)]
        if changed and not dry_run:
            with ledger.database.transaction(wait=60):
                ledger.replace([new for _, new in changed])
            time.sleep(0.005)  # lets a running proxy have the write lock
        for old, new in changed:
            if (old.cost, old.currency) != (new.cost, new.currency):
                amounts = {"old": money.to_picos(old.cost or "0"), "new": money.to_picos(new.cost or "0")}
                changes[old.model, old.currency, new.currency].update(amounts, calls=1)
    return [_record(*key, changes[key]) for key in sorted(changes, key=str)]


def _repriced(call: Call, pricer: Pricer, providers: Mapping[str, str | None]) -> Call:
    new = msgspec.structs.replace(call, provider=providers.get(call.upstream or "", call.provider))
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
