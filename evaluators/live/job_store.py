"""The queue of answers that wait for a judge. A job is leased, so one that a dead process held comes back."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from tallygate.accounting import timestamps
from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger.selection import Selection

LEASE_SECONDS = 15
QUEUE = "judges' queue"
"""The subject on which writers of jobs and their setbacks take turns."""
_MOST_JOBS_READ = 20_000
_MOST_SETBACKS_READ = 200


class Job(NamedTuple):
    """An answer that waits for its judges, and how often they have failed on it."""

    call_id: str
    attempts: int


class Setback(NamedTuple):
    """Why an answer still waits for one of its evaluators. It is kept as long as the job."""

    call_id: str
    evaluator: str
    judge_model: str | None
    error: str | None
    """None if the judge is only slow to answer."""
    at: str
    """When the error came, or when the slow judge was asked."""


class JobStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def lease(self, most: int) -> list[Job]:
        """Takes the jobs that are due. No other process gets them until the lease runs out."""
        due = f"SELECT call_id, attempts FROM _jobs WHERE due_at <= ? ORDER BY due_at LIMIT {most:d}"
        # An idle worker asks often, and should not take the write lock to find nothing.
        if not self._database.query(due, [timestamps.now()]):
            return []
        with self._database.transaction_on(QUEUE):
            jobs = [Job(*row) for row in self._database.query(due, [timestamps.now()])]
            self._postpone([job.call_id for job in jobs], LEASE_SECONDS)
        return jobs

    def postpone(self, call_ids: Sequence[str], seconds: float, *, failed: bool = False) -> None:
        """Makes the jobs due in so many seconds from now. `failed` counts an attempt."""
        with self._database.transaction_on(QUEUE):
            self._postpone(call_ids, seconds, failed)

    def finish(self, call_ids: Sequence[str]) -> None:
        condition, params = self._database.one_of("call_id", call_ids)
        with self._database.transaction_on(QUEUE):
            self._database.execute(f"DELETE FROM _jobs WHERE {condition}", params)
            self._database.execute(f"DELETE FROM _job_setbacks WHERE {condition}", params)

    def note(self, setback: Setback) -> None:
        """An error says more than silence, so it stays until the next error. It is not kept without the call's text."""
        update = "UPDATE SET judge_model = excluded.judge_model, error = excluded.error, seen_at = excluded.seen_at"
        on_conflict = f"ON CONFLICT (call_id, evaluator) DO {'NOTHING' if setback.error is None else update}"
        is_waiting = "SELECT 1 FROM _jobs JOIN transcripts USING (call_id) WHERE call_id = ?"
        columns = ("call_id", "evaluator", "judge_model", "error", "seen_at")
        with self._database.transaction_on(QUEUE):
            if self._database.query(is_waiting, [setback.call_id]):
                self._database.insert("_job_setbacks", columns, [setback], on_conflict)

    def latest_setbacks(self) -> list[Setback]:
        """For each evaluator that is held up: its last error, or else its last silence."""
        rows = self._database.query(
            "SELECT call_id, evaluator, judge_model, error, seen_at FROM _job_setbacks held WHERE NOT EXISTS "
            "(SELECT 1 FROM scores WHERE scores.call_id = held.call_id AND scores.evaluator = held.evaluator) "
            f"ORDER BY error IS NULL, seen_at DESC LIMIT {_MOST_SETBACKS_READ}"
        )
        latest: dict[str, Setback] = {}
        for setback in map(Setback._make, rows):
            latest.setdefault(setback.evaluator, setback)
        return list(latest.values())

    def oldest(self) -> str | None:
        """The call that has waited longest. Ids begin with the time."""
        rows = self._database.query("SELECT call_id FROM _jobs ORDER BY call_id LIMIT 1")
        return rows[0][0] if rows else None

    def is_attended(self, since: datetime) -> bool:
        """Whether a worker has held a job, or put one off, since then. A new job is due when its call started."""
        sql = "SELECT 1 FROM _jobs CROSS JOIN calls WHERE id = call_id AND due_at > ? AND due_at > started_at LIMIT 1"
        return bool(self._database.query(sql, [timestamps.from_datetime(since)]))

    def waiting_for(self, evaluator: str, selection: Selection) -> int:
        """Among the newest jobs. There are more only if no worker runs to shed them."""
        where, params = selection.where(self._database)
        sql = (
            f"SELECT COUNT(*) FROM (SELECT call_id FROM _jobs ORDER BY call_id DESC LIMIT {_MOST_JOBS_READ}) jobs "
            f"CROSS JOIN calls WHERE id = jobs.call_id AND {where} "
            "AND NOT EXISTS (SELECT 1 FROM scores WHERE scores.call_id = jobs.call_id AND evaluator = ?)"
        )
        return int(self._database.query(sql, [*params, evaluator])[0][0])

    def pending(self) -> int:
        return int(self._database.query("SELECT COUNT(*) FROM _jobs")[0][0])

    def _postpone(self, call_ids: Sequence[str], seconds: float, failed: bool = False) -> None:
        condition, params = self._database.one_of("call_id", call_ids)
        sql = f"UPDATE _jobs SET due_at = ?, attempts = attempts + ? WHERE {condition}"
        self._database.execute(sql, [timestamps.now(seconds), int(failed), *params])
