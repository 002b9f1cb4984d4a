"""Sets a model's failures beside its answers, although the books have them under different names.

A provider answers a call for `gpt-4o` as `gpt-4o-2024-08-06`. A call that gets no answer can only be booked as
`gpt-4o`, and nobody knows which snapshot would have served it. So the answers join the failures, under the name that
was asked for. Where there are no such failures, the answers keep their own name.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger import rollups
from tallygate.accounting.ledger.selection import GroupKey, Selection

_Group = TypeVar("_Group")


def with_requested(by: Sequence[str]) -> list[str]:
    """The dimensions by which to read the groups for `beside_failures`."""
    return [*by, "request_model"] if "model" in by else list(by)


def beside_failures(
    by: Sequence[str], groups: Mapping[GroupKey, _Group], has_failures: Callable[[_Group], bool]
) -> Iterator[tuple[GroupKey, _Group]]:
    """Each group, with the key of the row to which it belongs. Several may belong to one."""
    if "model" not in by:
        yield from groups.items()
        return
    model_at = by.index("model")
    failed = {key[-1] for key, group in groups.items() if key[-1] and key[-1] == key[model_at] and has_failures(group)}
    for (*names, requested), group in groups.items():
        if requested in failed:
            names[model_at] = requested
        yield tuple(names), group


def failures_filtered_out(database: Database, selection: Selection) -> dict[str, int]:
    """A filter on a dated name matches answers alone. This counts the failures that it hides, by requested name."""
    wanted = selection.filters.get("model")
    if not wanted:
        return {}
    requested = [name for (name,) in rollups.sums(database, selection, ["request_model"]) if name]
    aliases = [name for name in requested if name not in wanted]
    if not aliases:
        return {}
    of_aliases = replace(selection, filters=selection.filters | {"model": aliases})
    return {
        model: sums["failed_calls"]
        for (model,), sums in rollups.sums(database, of_aliases, ["model"]).items()
        if model and model in aliases and sums["failed_calls"]
    }
