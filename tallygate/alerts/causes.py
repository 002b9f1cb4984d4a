"""Finds who or what is behind most of a rise in spend, of some failures, or of any other calls."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tallygate.accounting.database.interface import Database, Params
from tallygate.accounting.ledger.call_search import CallSearch
from tallygate.accounting.ledger.selection import Selection, expression
from tallygate.alerts.alert import Cause

COST = "cost_micros + cost_picos / 1e6"
_MOST_CAUSES = 4
_MOST_TAGS = 8
# Each dimension is a scan, so of a long period only the newest calls are read.
_MOST_CALLS = 200_000


@dataclass(frozen=True)
class Suspects:
    """The calls to look among, and what each adds to the matter."""

    selection: Selection
    dimensions: Sequence[str]
    """The most telling first. `tags` stands for each tag in recent use."""
    condition: str = "1 = 1"
    params: Params = ()
    measure: str = "1"
    before: Selection | None = None
    """A period of the same length, if it is the rise over that one that is to be explained."""


def find(database: Database, suspects: Suspects) -> list[Cause]:
    """For each dimension, the value that has more than half, if one does.

    The only model in use has all of everything, which says little. So values that stand out from the other calls come
    first.
    """
    suspects = _bounded(database, suspects)
    found = []
    for dimension in _dimensions(database, suspects.dimensions):
        amounts = _amounts(database, suspects, suspects.selection, dimension)
        if suspects.before:
            amounts -= _amounts(database, suspects, suspects.before, dimension)
        for name, amount in amounts.most_common(1):
            if name and amount > amounts.total() / 2:
                found.append(Cause(dimension, name, amount / amounts.total()))
    found.sort(key=lambda cause: not _has_others(database, suspects, cause))
    return found[:_MOST_CAUSES]


def _bounded(database: Database, suspects: Suspects) -> Suspects:
    selection, before = suspects.selection, suspects.before
    start = CallSearch(database).reach(selection, _MOST_CALLS)
    if start is None:
        return suspects
    if before and before.since and selection.since:
        before = replace(before, since=before.since + (start - selection.since))
    return replace(suspects, selection=replace(selection, since=start), before=before)


def _dimensions(database: Database, names: Sequence[str]) -> list[str]:
    tags = [f"tag:{name}" for name in CallSearch(database).recent_tag_names()[:_MOST_TAGS]]
    return [each for name in names for each in (tags if name == "tags" else [name])]


def _amounts(database: Database, suspects: Suspects, selection: Selection, dimension: str) -> Counter[str]:
    name, name_params = expression(database, dimension)
    where, params = selection.where(database)
    sql = f"SELECT {name}, SUM({suspects.measure}) FROM calls WHERE {where} AND {suspects.condition} GROUP BY 1"
    rows = database.query(sql, [*name_params, *params, *suspects.params])
    return Counter({name: float(amount) for name, amount in rows if amount})


def _has_others(database: Database, suspects: Suspects, cause: Cause) -> bool:
    """Whether some call of the period, suspect or not, has another value."""
    name, name_params = expression(database, cause.dimension)
    where, params = replace(suspects.selection, since=(suspects.before or suspects.selection).since).where(database)
    sql = f"SELECT 1 FROM calls WHERE {where} AND COALESCE({name}, '') <> ? LIMIT 1"
    return bool(database.query(sql, [*params, *name_params, cause.name]))
