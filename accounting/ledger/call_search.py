"""Looks through a bounded stretch of the books, so that a rare filter never reads them all."""

from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

import msgspec

from tallygate.accounting.call import Call
from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger import call_rows
from tallygate.accounting.ledger.selection import Selection

SORTS_OF_CALL = {
    "errors": "outcome IN ('upstream_error', 'timeout')",
    "estimated": "usage_source = 'estimated'",
    "unpriced": "cost IS NULL",
    "sampled": "EXISTS (SELECT 1 FROM transcripts WHERE call_id = calls.id)",
}


class Place(NamedTuple):
    """A point in the order of calls. The id tells apart calls that started in the same microsecond."""

    started_at: str
    id: str = ""


class Found(NamedTuple):
    calls: list[Call]
    older: Place | None
    """Where to go on from; None at the start of the period."""


class CallSearch:
    def __init__(self, database: Database) -> None:
        self._database = database

    def page(self, selection: Selection, only: str | None, before: Place | None, size: int, stretch: int) -> Found:
        """The newest matches among the `stretch` calls before a place."""
        if before:
            # One upper bound, not two: SQLite would walk the index from whichever it met first.
            moment = datetime.fromisoformat(before.started_at)
            if selection.until and selection.until <= moment:
                before = None
            else:
                selection = replace(selection, until=moment)
        floor = self._nth_newest(selection, stretch)
        searched = replace(selection, since=datetime.fromisoformat(floor)) if floor else selection
        where, params = (replace(searched, until=None) if before else searched).where(self._database)
        if before:
            where += " AND started_at <= ? AND (started_at < ? OR id < ?)"
            params += [before.started_at, *before]
        if only:
            where += f" AND {SORTS_OF_CALL[only]}"
        sql = f"SELECT {call_rows.SELECT_FIELDS} FROM calls WHERE {where} ORDER BY started_at DESC, id DESC"
        calls = [call_rows.from_row(row) for row in self._database.query(f"{sql} LIMIT {size + 1:d}", params)]
        if len(calls) > size:
            return Found(calls[:size], Place(calls[size - 1].started_at, calls[size - 1].id))
        return Found(calls, Place(floor) if floor else None)

    def reach(self, selection: Selection, calls: int) -> datetime | None:
        """When the newest so many calls of the period began, whatever the filters. None if it has no more."""
        floor = self._nth_newest(selection, calls)
        return datetime.fromisoformat(floor) if floor else None

    def first_time(self) -> datetime | None:
        [(first,)] = self._database.query("SELECT MIN(started_at) FROM calls")
        return datetime.fromisoformat(first) if first else None

    def recent_tag_names(self, calls: int = 1000) -> list[str]:
        rows = self._database.query(f"SELECT tags FROM calls ORDER BY started_at DESC LIMIT {calls:d}")
        return sorted({name for tags in {row[0] for row in rows} for name in msgspec.json.decode(tags)})

    def _nth_newest(self, selection: Selection, number: int) -> str | None:
        where, params = replace(selection, filters={}).where(self._database)
        sql = f"SELECT started_at FROM calls WHERE {where} ORDER BY started_at DESC LIMIT 1 OFFSET {number:d}"
        rows = self._database.query(sql, params)
        return rows[0][0] if rows else None
