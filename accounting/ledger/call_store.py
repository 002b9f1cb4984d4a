"""Reads calls, and their text, from the books."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from tallygate.accounting.call import Call
from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger import call_rows
from tallygate.accounting.ledger.selection import Selection, Sql
from tallygate.accounting.transcript import Transcript

NEAR_WINDOW = "(api <> 'embeddings' AND total_tokens * 10 >= context_window * 9)"
_SELECT = f"SELECT {call_rows.SELECT_FIELDS} FROM calls"


class Only(NamedTuple):
    flag: str | None = None
    near_window: bool = False


_EVERY = Only()


class CallStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, call_id: str) -> Call | None:
        rows = self._database.query(f"{_SELECT} WHERE id = ?", [call_id])
        return call_rows.from_row(rows[0]) if rows else None

    def starting_with(self, prefix: str) -> Call | None:
        """The one call whose id begins so."""
        rows = self._database.query(f"{_SELECT} WHERE id >= ? AND id < ? LIMIT 2", [prefix, prefix + "~"])
        return call_rows.from_row(rows[0]) if len(rows) == 1 else None

    def newest(self, selection: Selection, limit: int | None, only: Only = _EVERY) -> Iterator[Call]:
        return self._listed(selection, only, "started_at DESC", limit)

    def dearest(self, selection: Selection, limit: int | None, only: Only = _EVERY) -> Iterator[Call]:
        """By the amount alone, whatever its currency. Unpriced calls come last."""
        return self._listed(selection, only, "cost_micros DESC NULLS LAST, cost_picos DESC", limit)

    def in_batches(self, selection: Selection, size: int) -> Iterator[list[Call]]:
        """In the order of booking, with no read left open between batches."""
        where, params = selection.where(self._database)
        first, last = self._database.query(f"SELECT MIN(seq), MAX(seq) FROM calls WHERE {where}", params)[0]
        for start in range(first - 1, last, size) if last else ():
            yield self._between(start, start + size, selection, _EVERY)

    def follow(self, selection: Selection, only: Only, backlog: int) -> Iterator[Call]:
        """The last few calls, then each new one as it is booked, without end."""
        seen = self._last_booked()
        where, params = self._where(selection, only)
        sql = f"{_SELECT} WHERE {where} AND seq <= ? ORDER BY seq DESC" + (f" LIMIT {backlog:d}" if backlog else "")
        yield from map(call_rows.from_row, reversed(self._database.query(sql, [*params, seen])))
        while True:
            time.sleep(0.2)
            last = self._last_booked()
            yield from self._between(seen, last, selection, only)
            seen = last

    def _listed(self, selection: Selection, only: Only, order: str, limit: int | None) -> Iterator[Call]:
        where, params = self._where(selection, only)
        sql = f"{_SELECT} WHERE {where} ORDER BY {order}" + (f" LIMIT {limit:d}" if limit else "")
        return map(call_rows.from_row, self._database.stream(sql, params))

    def _between(self, after: int, last: int, selection: Selection, only: Only) -> list[Call]:
        where, params = self._where(selection, only)
        sql = f"{_SELECT} WHERE seq > ? AND seq <= ? AND {where} ORDER BY seq"
        return [call_rows.from_row(row) for row in self._database.query(sql, [after, last, *params])]

    def _last_booked(self) -> int:
        return int(self._database.query("SELECT COALESCE(MAX(seq), 0) FROM calls")[0][0])

    def _where(self, selection: Selection, only: Only) -> Sql:
        where, params = selection.where(self._database)
        if only.flag:
            where, params = f"{where} AND CAST(flags AS TEXT) LIKE ?", [*params, f'%"{only.flag}"%']
        return f"{where} AND {NEAR_WINDOW}" if only.near_window else where, params

    def transcript(self, call_id: str) -> Transcript | None:
        rows = self._database.query("SELECT transcript FROM transcripts WHERE call_id = ?", [call_id])
        return msgspec.json.decode(rows[0][0], type=Transcript) if rows else None

    def with_text(self, selection: Selection) -> Iterator[tuple[Call, Transcript]]:
        """The newest first."""
        where, params = selection.where(self._database)
        texts = "(SELECT call_id, transcript FROM transcripts) texts"
        sql = (
            f"SELECT {call_rows.SELECT_FIELDS}, transcript FROM {texts} CROSS JOIN calls WHERE id = call_id AND {where}"
        )
        for row in self._database.stream(f"{sql} ORDER BY call_id DESC", params):
            yield call_rows.from_row(row), msgspec.json.decode(row[-1], type=Transcript)

    def upstream_of_response(self, response_id: str) -> str | None:
        sql = "SELECT upstream FROM calls WHERE api = 'responses' AND response_id = ? ORDER BY id DESC LIMIT 1"
        rows = self._database.query(sql, [response_id])
        return rows[0][0] if rows else None
