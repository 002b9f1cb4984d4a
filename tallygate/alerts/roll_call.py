"""Each serving process signs in at every look, with what is wrong in it. That also proves the database writable."""

from collections.abc import Sequence
from datetime import datetime

import msgspec

from tallygate.accounting import timestamps
from tallygate.accounting.database.interface import Database
from tallygate.accounting.storable import to_json

_TURN = "roll call"


class RollCall:
    def __init__(self, database: Database) -> None:
        self._database = database

    def sign_in(self, process: str, place: str, troubles: Sequence[str], until: datetime, wait: float) -> str:
        """Returns the place that is to speak if the database goes away: the same one for all who ask."""
        row = [process, place, to_json(troubles).decode(), timestamps.from_datetime(until)]
        with self._database.transaction_on(_TURN, wait):
            sql = "DELETE FROM _alert_processes WHERE process = ? OR lapses_at < ?"
            self._database.execute(sql, [process, timestamps.now()])
            self._database.execute("INSERT INTO _alert_processes VALUES (?, ?, ?, ?)", row)
            # A name begins with the time of its start, so that a newcomer never takes the part from one who has it.
            [(speaker,)] = self._database.query("SELECT place FROM _alert_processes ORDER BY process LIMIT 1")
        return str(speaker)

    def sign_out(self, process: str) -> None:
        with self._database.transaction_on(_TURN, wait=0.5):
            self._database.execute("DELETE FROM _alert_processes WHERE process = ?", [process])

    def troubles(self, now: datetime) -> list[str]:
        """Of all living processes, each said once."""
        sql = "SELECT troubles FROM _alert_processes WHERE lapses_at >= ?"
        rows = self._database.query(sql, [timestamps.from_datetime(now)])
        return sorted({trouble for (troubles,) in rows for trouble in msgspec.json.decode(troubles)})
