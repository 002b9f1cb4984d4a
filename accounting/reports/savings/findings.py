"""One entry of the report, before it is summed."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from tallygate.accounting.reports.savings.reading import Seen

Kind = Literal[
    "uncached_prefix",
    "unread_cache_write",
    "duplicate_request",
    "unused_tools",
    "loop",
    "wasted_output",
    "cheaper_model",
]


class Share(NamedTuple):
    """What one call adds to a finding."""

    call: Seen
    tokens: float
    picos: float | None
    """None if the call has no price. Negative if the advice makes this call dearer, as by a write to the cache."""


class Finding(NamedTuple):
    kind: Kind
    shares: Sequence[Share]
    evidence: str
    advice: str


def picos_of(shares: Iterable[Share]) -> float | None:
    amounts = [share.picos * share.call.weight for share in shares if share.picos is not None]
    return sum(amounts) if amounts else None


def tokens_of(shares: Iterable[Share]) -> float:
    return sum(share.tokens * share.call.weight for share in shares)


def count_of(calls: Iterable[Seen]) -> int:
    return round(sum(call.weight for call in calls))


def is_worth_a_change(shares: Sequence[Share], feature: Sequence[Seen], least_share: float) -> bool:
    """Whether it saves so much of what the feature's prompts cost, or with no price, of their tokens."""
    saved = picos_of(shares)
    if saved is None:
        return tokens_of(shares) > least_share * sum(call.weight * call.prompt for call in feature)
    paid = (call.weight * call.rates.of_prompt(call.prompt, call.read, call.written) for call in feature if call.rates)
    return saved > least_share * sum(paid)
