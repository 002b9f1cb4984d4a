"""Keeps a page quick: where no roll-up can answer, it reads only the newest stretch of the period, and says so."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from tallygate.accounting.ledger import rollups
from tallygate.accounting.ledger.call_search import CallSearch
from tallygate.accounting.ledger.local_days import start_of_day
from tallygate.accounting.ledger.selection import PERIOD_FORMATS, Selection
from tallygate.dashboard.visit import Visit
from tallygate.evaluators.scores.score_search import ScoreSearch

# The most that a page reads one by one.
MOST_CALLS = 30_000
MOST_SCORES = 50_000
# Past this many calls, tags by local day are shown for the last so many days only.
BUSY_CALLS = 150_000
_BUSY_DAYS = 14


class Scope(NamedTuple):
    """The calls that a panel really shows."""

    selection: Selection
    cut_at: datetime | None = None
    """Where it starts, if that is later than was asked."""


def for_sums(visit: Visit, selection: Selection, by: Sequence[str]) -> Scope:
    if not rollups.can_answer(by, selection):
        return for_calls(visit, selection)
    has_tags = any(name.startswith("tag:") for name in (*by, *selection.filters))
    # Local days are summed from quarter hours, and a busy ledger has many of those for each set of tags.
    is_by_local_period = selection.zone is not UTC and any(name in PERIOD_FORMATS for name in by)
    if has_tags and is_by_local_period and CallSearch(visit.database).reach(selection, BUSY_CALLS):
        end = min(selection.until or visit.now, visit.now)
        return _cut(visit, selection, start_of_day(end, selection.zone, _BUSY_DAYS - 1))
    return Scope(selection)


def for_calls(visit: Visit, selection: Selection) -> Scope:
    return _cut(visit, selection, CallSearch(visit.database).reach(selection, MOST_CALLS))


def for_scores(visit: Visit, selection: Selection) -> Scope:
    return _cut(visit, selection, ScoreSearch(visit.database).reach(selection, MOST_SCORES))


def _cut(visit: Visit, selection: Selection, start: datetime | None) -> Scope:
    """From `start` on, unless the reader has asked for the whole period."""
    if start is None or visit.reads_all:
        return Scope(selection)
    start = start.replace(second=0, microsecond=0)
    if selection.since and start <= selection.since:
        return Scope(selection)
    return Scope(replace(selection, since=start), start)
