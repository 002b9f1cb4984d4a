"""Reads calls, and their text, from the books."""

from collections.abc import Iterator

import msgspec

from tallygate.accounting import call_rows
from tallygate.accounting.call import Call
from tallygate.accounting.database import Database
from tallygate.accounting.selection import Selection
from tallygate.accounting.transcript import Transcript

_SELECT = f"SELECT {call_rows.SELECT_FIELDS} FROM calls"


class CallStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, call_id: str) -> Call | None:
        rows = self._database.query(f"{_SELECT} WHERE id = ?", [call_id])
        return call_rows.from_row(rows[0]) if rows else None

    def newest(self, selection: Selection, limit: int | None) -> Iterator[Call]:
        where, params = selection.where(self._database)
        sql = f"{_SELECT} WHERE {where} ORDER BY started_at DESC, id DESC" + (f" LIMIT {limit:d}" if limit else "")
        return map(call_rows.from_row, self._database.stream(sql, params))

    def transcript(self, call_id: str) -> Transcript | None:
        rows = self._database.query("SELECT transcript FROM transcripts WHERE call_id = ?", [call_id])
        return msgspec.json.decode(rows[0][0], type=Transcript) if rows else None

    def upstream_of_response(self, response_id: str) -> str | None:
        sql = "SELECT upstream FROM calls WHERE api = 'responses' AND response_id = ? ORDER BY id DESC LIMIT 1"
        rows = self._database.query(sql, [response_id])
        return rows[0][0] if rows else None
