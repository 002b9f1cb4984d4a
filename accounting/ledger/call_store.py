"""Reads calls, and their text, from the books."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from tallygate.accounting.call import Call
from tallygate.accounting.database.interface import Database, Params, at_most
from tallygate.accounting.ledger import call_rows
from tallygate.accounting.ledger.archive_store import ArchiveStore
from tallygate.accounting.ledger.selection import Selection, Sql
from tallygate.accounting.transcript import Transcript

# The call filled 90% of its context window or more.
NEAR_WINDOW = "(api <> 'embeddings' AND total_tokens * 10 >= context_window * 9)"
_SELECT = f"SELECT {call_rows.SELECT_FIELDS} FROM calls"
# It sorts after every character that an id can have.
_AFTER_ANY_ID = "~"
_FOLLOW_SECONDS = 0.2


class Only(NamedTuple):
    """Narrows a listing by what is not a dimension, and so cannot be part of a `Selection`."""

    flag: str | None = None
    near_window: bool = False


_EVERY = Only()


class CallStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, call_id: str) -> Call | None:
        calls = self.matching("id = ?", [call_id])
        return calls[0] if calls else None

    def starting_with(self, prefix: str) -> Call | None:
        """The one call whose id begins so."""
        calls = self._fetch(f"{_SELECT} WHERE id >= ? AND id < ? LIMIT 2", [prefix, prefix + _AFTER_ANY_ID])
        return calls[0] if len(calls) == 1 else None

    def attempts_of(self, call: Call) -> list[Call]:
        """All those of its request, in order. The first one's id is the request's."""
        first = self.get(call.request_id or call.id)
        later = self.matching("attempt > 1 AND request_id = ?", [call.request_id or call.id])
        return ([first] if first else []) + sorted(later, key=lambda each: each.attempt or 0)

    def matching(self, condition: str, params: Params = ()) -> list[Call]:
        """The calls for which an SQL condition holds, in no order and all in memory."""
        return self._fetch(f"{_SELECT} WHERE {condition}", params)

    def already_booked(self, call_ids: Sequence[str]) -> set[str]:
        """Archived calls are among them."""
        is_among, params = self._database.one_of("id", call_ids)
        here = {call_id for (call_id,) in self._database.query(f"SELECT id FROM calls WHERE {is_among}", params)}
        return here | ArchiveStore(self._database).among(call_ids)

    def newest(self, selection: Selection, limit: int | None, only: Only = _EVERY) -> Iterator[Call]:
        return self._listed(selection, only, "started_at DESC", limit)

    def dearest(self, selection: Selection, limit: int | None, only: Only = _EVERY) -> Iterator[Call]:
        """By the amount alone, whatever its currency. Unpriced calls come last."""
        return self._listed(selection, only, "cost_micros DESC NULLS LAST, cost_picos DESC", limit)

    def slowest(self, selection: Selection, limit: int | None, only: Only = _EVERY) -> Iterator[Call]:
        return self._listed(selection, only, "duration_ms DESC NULLS LAST", limit)

    def in_batches(self, selection: Selection, size: int) -> Iterator[list[Call]]:
        """In the order of booking, with no read left open between batches."""
        where, params = selection.where(self._database)
        [(first, last)] = self._database.query(f"SELECT MIN(seq), MAX(seq) FROM calls WHERE {where}", params)
        if last is None:
            return
        for after in range(first - 1, last, size):
            yield self._between(after, after + size, selection, _EVERY)

    def follow(self, selection: Selection, only: Only, backlog: int) -> Iterator[Call]:
        """The last few calls, then each new one as it is booked, without end."""
        seen = call_rows.settled_seq(self._database)
        where, params = self._where(selection, only)
        sql = f"{_SELECT} WHERE {where} AND seq <= ? ORDER BY seq DESC {at_most(backlog)}"
        yield from reversed(self._fetch(sql, [*params, seen]))
        while True:
            time.sleep(_FOLLOW_SECONDS)
            last = call_rows.settled_seq(self._database)
            yield from self._between(seen, last, selection, only)
            seen = last

    def transcript(self, call_id: str) -> Transcript | None:
        rows = self._database.query("SELECT transcript FROM transcripts WHERE call_id = ?", [call_id])
        return msgspec.json.decode(rows[0][0], type=Transcript) if rows else None

    def with_text(self, selection: Selection) -> Iterator[tuple[Call, Transcript]]:
        """The newest first."""
        where, params = selection.where(self._database)
        # The subquery hides the transcripts' own started_at. CROSS JOIN makes SQLite begin with them, as they are few.
        sql = (
            f"SELECT {call_rows.SELECT_FIELDS}, transcript "
            "FROM (SELECT call_id, transcript FROM transcripts) texts CROSS JOIN calls "
            f"WHERE id = call_id AND {where} ORDER BY call_id DESC"
        )
        for row in self._database.stream(sql, params):
            yield call_rows.from_row(row), msgspec.json.decode(row[-1], type=Transcript)

    def _fetch(self, sql: str, params: Params) -> list[Call]:
        return [call_rows.from_row(row) for row in self._database.query(sql, params)]

    def _listed(self, selection: Selection, only: Only, order: str, limit: int | None) -> Iterator[Call]:
        where, params = self._where(selection, only)
        sql = f"{_SELECT} WHERE {where} ORDER BY {order} {at_most(limit)}"
        return map(call_rows.from_row, self._database.stream(sql, params))

    def _between(self, after: int, last: int, selection: Selection, only: Only) -> list[Call]:
        where, params = self._where(selection, only)
        return self._fetch(f"{_SELECT} WHERE seq > ? AND seq <= ? AND {where} ORDER BY seq", [after, last, *params])

    def _where(self, selection: Selection, only: Only) -> Sql:
        where, params = selection.where(self._database)
        if only.flag:
            where += " AND CAST(flags AS TEXT) LIKE ?"
            params.append(f'%"{only.flag}"%')
        if only.near_window:
            where += f" AND {NEAR_WINDOW}"
        return where, params
