"""The queue of answers that wait for a judge. A job is leased, so one that a dead process held comes back."""

from collections.abc import Sequence
from typing import NamedTuple

from tallygate.accounting import timestamps
from tallygate.accounting.database.interface import Database

LEASE_SECONDS = 15


class Job(NamedTuple):
    """An answer that waits for its judges, and how often they have failed on it."""

    call_id: str
    attempts: int


class JobStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def lease(self, most: int) -> list[Job]:
        """Takes the jobs that are due. No other process gets them until the lease runs out."""
        due = f"SELECT call_id, attempts FROM _jobs WHERE due_at <= ? ORDER BY due_at LIMIT {most:d}"
        # An idle worker asks often, and should not take the write lock to find nothing.
        if not self._database.query(due, [timestamps.now()]):
            return []
        with self._database.transaction():
            jobs = [Job(*row) for row in self._database.query(due, [timestamps.now()])]
            self._postpone([job.call_id for job in jobs], LEASE_SECONDS)
        return jobs

    def postpone(self, call_ids: Sequence[str], seconds: float, *, failed: bool = False) -> None:
        """Makes the jobs due in so many seconds from now. `failed` counts an attempt."""
        with self._database.transaction():
            self._postpone(call_ids, seconds, failed)

    def finish(self, call_ids: Sequence[str]) -> None:
        condition, params = self._database.one_of("call_id", call_ids)
        with self._database.transaction():
            self._database.execute(f"DELETE FROM _jobs WHERE {condition}", params)

    def pending(self) -> int:
        return int(self._database.query("SELECT COUNT(*) FROM _jobs")[0][0])

    def _postpone(self, call_ids: Sequence[str], seconds: float, failed: bool = False) -> None:
        condition, params = self._database.one_of("call_id", call_ids)
        sql = f"UPDATE _jobs SET due_at = ?, attempts = attempts + ? WHERE {condition}"
        self._database.execute(sql, [timestamps.now(seconds), int(failed), *params])
