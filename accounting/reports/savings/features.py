"""Groups calls by the part of an app that made them, as far as their model, key, tags and system prompt tell."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from tallygate.accounting.reports.savings.reading import Seen

# A rarer value names no feature. It is a customer's id, say, or the hash of a prompt that opens with the time.
_LEAST_SHARE = 0.02
_FEWEST_CALLS = 3

_Name = tuple[str, str]
"""A dimension and its value."""


def by_feature(calls: Sequence[Seen]) -> list[list[Seen]]:
    """Each group keeps the calls' order, and has one model and one currency."""
    by_model: dict[tuple[str | None, ...], list[Seen]] = defaultdict(list)
    for call in calls:
        by_model[call.stored.upstream, call.model, call.stored.currency].append(call)
    return [feature for of_model in by_model.values() for feature in _split(of_model)]


def in_common(calls: Iterable[Seen]) -> dict[str, str]:
    """The filters that all these calls match."""
    first, *others = ([("model", call.model), *_names_of(call)] for call in calls)
    shared = set(first).intersection(*others)
    return {dimension: value for dimension, value in first if (dimension, value) in shared}


def _split(calls: Sequence[Seen]) -> Iterable[list[Seen]]:
    names = [_names_of(call) for call in calls]
    counts = Counter(name for of_call in names for name in of_call)
    common = {name for name, count in counts.items() if count >= max(_FEWEST_CALLS, _LEAST_SHARE * len(calls))}
    features: dict[frozenset[_Name], list[Seen]] = defaultdict(list)
    for call, of_call in zip(calls, names, strict=True):
        features[frozenset(common.intersection(of_call))].append(call)
    return features.values()


def _names_of(call: Seen) -> list[_Name]:
    names = [(f"tag:{name}", value) for name, value in call.tags.items()]
    if call.stored.key:
        names.append(("key", call.stored.key))
    if call.stored.prompt_hash:
        names.append(("prompt", call.stored.prompt_hash))
    return names
