"""Which upstream holds each thing that a provider keeps: a file, a batch, a stored reply."""

from collections.abc import Iterable, Sequence

from tallygate.accounting.database.interface import Database
from tallygate.accounting.journal.writer import Entry

_COLUMNS = ("id", "upstream")


class HomeStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, entries: Iterable[Entry]) -> None:
        """Making an id moves it, as small servers number theirs alike. Only mentioning one does not."""
        made: dict[str, str | None] = {}
        mentioned: dict[str, str | None] = {}
        for entry in entries:
            call = entry.call
            for held_id in entry.held_ids:
                if held_id == call.response_id and (call.endpoint or "").startswith("POST "):
                    made[held_id] = call.upstream
                else:
                    mentioned.setdefault(held_id, call.upstream)
        if made or mentioned:
            move = "ON CONFLICT (id) DO UPDATE SET upstream = excluded.upstream"
            self._database.insert("_homes", _COLUMNS, list(made.items()), move)
            self._database.insert("_homes", _COLUMNS, list(mentioned.items()), "ON CONFLICT DO NOTHING")

    def home_of(self, ids: Sequence[str]) -> str | None:
        """Of the first that has one. Responses are too many to list twice, so their own calls say where they are."""
        of_response = "SELECT upstream FROM calls WHERE api = 'responses' AND response_id = ? ORDER BY id DESC LIMIT 1"
        for held_id in ids:
            for sql in (of_response, "SELECT upstream FROM _homes WHERE id = ?"):
                if rows := self._database.query(sql, [held_id]):
                    return str(rows[0][0])
        return None
