"""The work that providers have not finished, or whose results are not all booked, and whose turn it is to ask."""

from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from tallygate.accounting import timestamps
from tallygate.accounting.call import Call
from tallygate.accounting.database.interface import Database
from tallygate.accounting.late_news import Scope
from tallygate.accounting.storable import to_json

_TURN = "polls"
_IS_WORK = "upstream = ? AND id = ?"


class Work(NamedTuple):
    upstream: str
    id: str
    endpoint: str
    """Of the call that started it."""
    started_at: str
    scope: Scope

    @property
    def path(self) -> str:
        """Where the provider shows it."""
        return f"{self.endpoint.partition(' ')[2].rstrip('/')}/{quote(self.id, safe='')}"


class PollStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, call: Call, scope: Scope) -> None:
        """For a pending call, inside the transaction that books it."""
        if call.upstream and call.response_id and call.endpoint:
            row = (call.upstream, call.response_id, call.endpoint, call.started_at, to_json(scope).decode(), "")
            columns = ("upstream", "id", "endpoint", "started_at", "scope", "due_at")
            self._database.insert("_polls", columns, [row], "ON CONFLICT DO NOTHING")

    def remove(self, upstream: str | None, work_id: str | None) -> None:
        """Call it inside a transaction."""
        self._database.execute(f"DELETE FROM _polls WHERE {_IS_WORK}", [upstream, work_id])

    def take(self, upstream: str, older_than: float, lease: float) -> Work | None:
        """The work that has been due longest. No other process gets it for `lease` seconds."""
        sql = (
            "SELECT upstream, id, endpoint, started_at, CAST(scope AS TEXT) FROM _polls "
            "WHERE upstream = ? AND due_at <= ? AND started_at <= ? ORDER BY due_at LIMIT 1"
        )
        params = [upstream, timestamps.now(), timestamps.now(-older_than)]
        # Nearly always nothing is due, and finding that out needs no write lock.
        if not self._database.query(sql, params):
            return None
        with self._database.transaction_on(_TURN):
            rows: Sequence[tuple[str, ...]] = self._database.query(sql, params)
            if not rows:
                return None
            upstream, work_id, endpoint, started_at, scope = rows[0]
            work = Work(upstream, work_id, endpoint, started_at, msgspec.json.decode(scope, type=Scope))
            self._set_due(work, lease)
        return work

    def put_off(self, work: Work, seconds: float) -> None:
        with self._database.transaction_on(_TURN):
            self._set_due(work, seconds)

    def finish(self, work: Work) -> None:
        with self._database.transaction_on(_TURN):
            self.remove(work.upstream, work.id)

    def _set_due(self, work: Work, seconds: float) -> None:
        params = [timestamps.now(seconds), work.upstream, work.id]
        self._database.execute(f"UPDATE _polls SET due_at = ? WHERE {_IS_WORK}", params)
