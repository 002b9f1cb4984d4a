"""What a cheaper model that passed a comparison would save, of the money that no other finding has claimed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tallygate.accounting import money
from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.reports.cost_report import cost_report
from tallygate.accounting.reports.savings.findings import Share, picos_of
from tallygate.accounting.reports.savings.reading import Seen


class Swap(NamedTuple):
    """A model that stored runs show to be cheaper and no worse, for the calls to `models` that have these tags."""

    models: Sequence[str]
    tags: dict[str, str]
    candidate: str
    share_saved: float
    currency: str
    evidence: str

    def covers(self, call: Seen) -> bool:
        is_to_model = call.model in self.models or call.stored.request_model in self.models
        return is_to_model and self.tags.items() <= call.tags.items() and call.stored.currency == self.currency


class Swapped(NamedTuple):
    swap: Swap
    calls: int
    tokens: int
    picos: float


def best_swaps(
    database: Database, selection: Selection, swaps: Sequence[Swap], claimed: Sequence[Share]
) -> Iterator[Swapped]:
    """Of those that may cover the same calls, only the one that saves the most."""
    options = [_swapped(database, selection, swap, claimed) for swap in swaps]
    chosen: list[Swap] = []
    for option in sorted(options, key=lambda option: -option.picos):
        if option.picos > 0 and not any(_may_overlap(option.swap, other) for other in chosen):
            chosen.append(option.swap)
            yield option


def _swapped(database: Database, selection: Selection, swap: Swap, claimed: Sequence[Share]) -> Swapped:
    wanted = {"kind": "app", "currency": swap.currency} | {f"tag:{name}": value for name, value in swap.tags.items()}
    if any(value not in selection.filters.get(dimension, [value]) for dimension, value in wanted.items()):
        return Swapped(swap, 0, 0, 0)
    filters = selection.filters | {dimension: [value] for dimension, value in wanted.items()}
    rows = cost_report(database, replace(selection, filters=filters), ["model", "request_model"]).rows
    rows = [row for row in rows if row["model"] in swap.models or row["request_model"] in swap.models]
    cost = sum(money.to_picos(row["cost"]) for row in rows)
    unclaimed = cost - (picos_of(share for share in claimed if swap.covers(share.call)) or 0)
    calls, tokens = (sum(row[name] for row in rows) for name in ("calls", "total_tokens"))
    return Swapped(swap, calls, tokens, unclaimed * swap.share_saved)


def _may_overlap(one: Swap, other: Swap) -> bool:
    tags_agree = all(other.tags.get(name, value) == value for name, value in one.tags.items())
    return tags_agree and not set(one.models).isdisjoint(other.models)
