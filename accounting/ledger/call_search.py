"""Looks through a bounded stretch of the books, so that a rare filter never reads them all."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

import msgspec

from tallygate.accounting.call import Call
from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger import call_rows
from tallygate.accounting.ledger.call_criteria import Criteria
from tallygate.accounting.ledger.failure_search import WENT_WRONG
from tallygate.accounting.ledger.peaks import VALUE_OF
from tallygate.accounting.ledger.rollups import PRICE_IS_INCOMPLETE
from tallygate.accounting.ledger.selection import Selection, Sql

# Calls that lie far apart are allowed for as this many times slower to read than neighbours.
_SCATTERED_READ_COST = 5


class Place(NamedTuple):
    """A point in the order of calls. The id tells apart calls that started in the same microsecond."""

    started_at: str
    id: str = ""


class Found(NamedTuple):
    """One page of calls."""

    calls: list[Call]
    older: Place | None
    """Where to go on from; None at the start of the period."""


class CallSearch:
    """The dashboard's questions about calls. Those that draw a page take no longer as the ledger grows."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def page(self, selection: Selection, criteria: Criteria, before: Place | None, size: int, stretch: int) -> Found:
        """The newest matches among the `stretch` calls before a place."""
        if before:
            # The search ends at the place or at the end of the period, whichever is earlier.
            moment = datetime.fromisoformat(before.started_at)
            if selection.until and selection.until <= moment:
                before = None
            else:
                selection = replace(selection, until=moment)
        stretch_start = self.start_of_stretch(selection, criteria, stretch)
        if stretch_start:
            selection = replace(selection, since=datetime.fromisoformat(stretch_start))
        where, params = self._where(selection, criteria, before)
        # One call more than a page, to learn whether another page follows.
        sql = (
            f"SELECT {call_rows.SELECT_FIELDS} FROM calls WHERE {where} "
            f"ORDER BY started_at DESC, id DESC LIMIT {size + 1:d}"
        )
        calls = [call_rows.from_row(row) for row in self._database.query(sql, params)]
        if len(calls) > size:
            last_shown = calls[size - 1]
            return Found(calls[:size], Place(last_shown.started_at, last_shown.id))
        return Found(calls, Place(stretch_start) if stretch_start else None)

    def start_of_stretch(self, selection: Selection, criteria: Criteria, stretch: int) -> str | None:
        """How far back a search gets in the time that it takes to read so many calls. None if to the period's start."""
        if "task" in selection.filters:  # an index leads straight to its calls
            return None
        if criteria.wants_only_failures(selection):
            return self._nth_newest(selection, stretch // _SCATTERED_READ_COST, WENT_WRONG)
        return self._nth_newest(selection, stretch)

    def every(self, selection: Selection, criteria: Criteria, order: str, most: int) -> list[Call] | None:
        """The period's matches by `time` or one of `VALUE_OF`, the greatest first. None if more than `most`."""
        where, params = self._where(selection, criteria, None)
        if self._database.query(f"SELECT 1 FROM calls WHERE {where} LIMIT 1 OFFSET {most:d}", params):
            return None
        first_by = f"{VALUE_OF[order]} DESC, " if order in VALUE_OF else ""
        sql = f"SELECT {call_rows.SELECT_FIELDS} FROM calls WHERE {where} ORDER BY {first_by}started_at DESC, id DESC"
        return [call_rows.from_row(row) for row in self._database.stream(sql, params)]

    def incomplete_by_run(self, run_ids: Sequence[str]) -> dict[str, int]:
        """How many of each run's calls have an incomplete price. Runs that have none are left out."""
        is_among, params = self._database.one_of("run_id", run_ids)
        # The first condition is that of an index.
        where = f"(cost IS NULL OR left_out IS NOT NULL) AND {PRICE_IS_INCOMPLETE} AND {is_among}"
        return dict(self._database.query(f"SELECT run_id, COUNT(*) FROM calls WHERE {where} GROUP BY 1", params))

    def reach(self, selection: Selection, calls: int) -> datetime | None:
        """When the newest so many calls of the period began, whatever the filters. None if it has no more."""
        floor = self._nth_newest(selection, calls)
        return datetime.fromisoformat(floor) if floor else None

    def first_time(self) -> datetime | None:
        """Archived calls count, as their sums are still shown."""
        firsts = "SELECT MIN(started_at) AS moment FROM calls UNION ALL SELECT MIN(first_started_at) FROM _archives"
        [(first,)] = self._database.query(f"SELECT MIN(moment) FROM ({firsts}) firsts")
        return datetime.fromisoformat(first) if first else None

    def recent_tag_names(self, calls: int = 1000) -> list[str]:
        rows = self._database.query(f"SELECT tags FROM calls ORDER BY started_at DESC LIMIT {calls:d}")
        names: set[str] = set()
        for (tags,) in set(rows):
            names.update(msgspec.json.decode(tags))
        return sorted(names)

    def _where(self, selection: Selection, criteria: Criteria, before: Place | None) -> Sql:
        if before:
            # One upper bound, not two: SQLite would walk the index from whichever it met first.
            where, params = replace(selection, until=None).where(self._database)
            where += " AND started_at <= ? AND (started_at < ? OR id < ?)"
            params += [before.started_at, before.started_at, before.id]
        else:
            where, params = selection.where(self._database)
        narrowed, more_params = criteria.where(selection)
        return f"{where} AND {narrowed}", [*params, *more_params]

    def _nth_newest(self, selection: Selection, number: int, among: str = "1 = 1") -> str | None:
        """When the call began that has so many newer ones in the period, whatever the filters."""
        where, params = replace(selection, filters={}).where(self._database)
        sql = f"SELECT started_at FROM calls WHERE {among} AND {where} ORDER BY 1 DESC LIMIT 1 OFFSET {number:d}"
        rows = self._database.query(sql, params)
        return rows[0][0] if rows else None
