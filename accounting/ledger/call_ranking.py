"""Pages through calls by cost or time taken, the greatest first."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from tallygate.accounting.call import Call
from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger import peaks
from tallygate.accounting.ledger.call_criteria import Criteria
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.selection import Selection

# Asking for a minute takes about as long as reading so many calls.
_CALLS_PER_QUERY = 40
# It sorts after every timestamp of a minute that it is appended to.
_END_OF_MINUTE = "~"


class Rank(NamedTuple):
    """A call's place in the order. Of calls with the same value, the newest comes first."""

    value: float
    started_at: str
    id: str


class CallRanking:
    """The calls that match, by one of `peaks.VALUE_OF`. Cost is by the amount alone, whatever its currency."""

    def __init__(self, database: Database, criteria: Criteria, by: str, below: Rank | None, count: int) -> None:
        self._database = database
        self._criteria = criteria
        self._by = by
        self._below = below
        self._count = count

    def by_reading_all(self, selection: Selection) -> list[Rank]:
        value = peaks.VALUE_OF[self._by]
        where, params = selection.where(self._database)
        narrowed, more_params = self._criteria.where(selection)
        if self._below:
            narrowed += f" AND ({value}, started_at, id) < (?, ?, ?)"
            more_params += self._below
        sql = (
            f"SELECT {value}, started_at, id FROM calls WHERE {where} AND {narrowed} "
            f"ORDER BY 1 DESC, 2 DESC, 3 DESC LIMIT {self._count:d}"
        )
        return [Rank(*row) for row in self._database.query(sql, [*params, *more_params])]

    def by_peaks(self, selection: Selection, most_read: int) -> list[Rank] | None:
        """The same, from the minutes with the highest peaks. None if `most_read` calls are too few to be sure."""
        ranks: list[Rank] = []
        read = 0
        # One minute more than can be read, so that the list ends only where the period does.
        minutes = peaks.highest_first(self._database, selection, self._by, most_read // _CALLS_PER_QUERY + 2)
        for bound, minute in minutes:
            if self._is_settled(ranks, Rank(bound, minute + _END_OF_MINUTE, "")):
                break
            if read > most_read:
                return None
            part = _within(selection, minute)
            read += _CALLS_PER_QUERY + self._size_of(part)
            ranks = sorted(ranks + self.by_reading_all(part), reverse=True)[: self._count]
        return ranks

    def calls_at(self, ranks: list[Rank]) -> list[Call]:
        is_among, params = self._database.one_of("id", [rank.id for rank in ranks])
        by_id = {call.id: call for call in CallStore(self._database).matching(is_among, params)}
        return [by_id[rank.id] for rank in ranks]

    def _is_settled(self, ranks: list[Rank], best_unread: Rank) -> bool:
        if len(ranks) == self._count and best_unread < ranks[-1]:
            return True
        least = self._criteria.least.get(self._by)
        # Peaks are in millionths and milliseconds. One to spare keeps rounding from hiding a call.
        scale = 10**6 if self._by == "cost" else 1000
        return least is not None and best_unread.value + 1 < least * scale

    def _size_of(self, part: Selection) -> int:
        where, params = replace(part, filters={}).where(self._database)
        return int(self._database.query(f"SELECT COUNT(*) FROM calls WHERE {where}", params)[0][0])


def _within(selection: Selection, minute: str) -> Selection:
    start = datetime.fromisoformat(minute).replace(tzinfo=UTC)
    end = start + timedelta(minutes=1)
    return replace(selection, since=max(start, selection.since or start), until=min(end, selection.until or end))
