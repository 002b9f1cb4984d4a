"""Stored runs and their attempts."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

import msgspec

from tallygate.accounting import timestamps
from tallygate.accounting.database.interface import Database, Row
from tallygate.accounting.errors import UserError
from tallygate.accounting.record import Record
from tallygate.accounting.storable import to_json
from tallygate.evaluators.runs.case_order import natural
from tallygate.evaluators.runs.records import Attempt, Eraser, Setup

_SELECT = "SELECT id, started_at, setup, report FROM runs"
_LOCK_WAIT_SECONDS = 60
# How many of the newest runs are searched for one to resume or reuse.
_RUNS_SEARCHED = 200


class Run(NamedTuple):
    """A stored run, without its attempts."""

    id: str
    started_at: str
    setup: Setup
    report: Record | None
    """None until the run has come to an end of some kind."""

    @property
    def is_complete(self) -> bool:
        return bool(self.report and self.report["complete"])

    @property
    def has_rate(self) -> bool:
        return bool(self.report and self.report["pass_rate"] is not None)

    @property
    def summary(self) -> Record:
        known = {"run_id": self.id, "started_at": self.started_at, "status": "unfinished"}
        return known | msgspec.structs.asdict(self.setup) | (self.report or {})


class RunStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def start(self, run_id: str, setup: Setup) -> None:
        with self._database.shared_transaction(wait=_LOCK_WAIT_SECONDS):
            row = (run_id, timestamps.now(), to_json(setup).decode())
            self._database.insert("runs", ("id", "started_at", "setup"), [row])

    def finish(self, run_id: str, report: Record) -> None:
        with self._database.shared_transaction(wait=_LOCK_WAIT_SECONDS):
            sql = "UPDATE runs SET status = ?, report = ? WHERE id = ?"
            self._database.execute(sql, [report["status"], to_json(report).decode(), run_id])

    def save(self, run_id: str, attempt: Attempt) -> None:
        # JSON's escapes make any id storable, even one with a NUL in it.
        case_id = to_json(attempt.case).decode().removeprefix('"').removesuffix('"')
        row = (run_id, case_id, attempt.repeat, attempt.verdict, to_json(attempt).decode())
        replace = (
            "ON CONFLICT (run_id, case_id, repeat) DO UPDATE SET verdict = excluded.verdict, attempt = excluded.attempt"
        )
        with self._database.shared_transaction(wait=_LOCK_WAIT_SECONDS):
            self._database.insert("run_attempts", ("run_id", "case_id", "repeat", "verdict", "attempt"), [row], replace)

    def attempts(self, run_id: str) -> list[Attempt]:
        sql = "SELECT attempt FROM run_attempts WHERE run_id = ?"
        rows = self._database.query(sql, [run_id])
        attempts = [msgspec.json.decode(attempt, type=Attempt) for (attempt,) in rows]
        return sorted(attempts, key=lambda attempt: (natural(attempt.case), attempt.repeat))

    def every_attempt(self) -> Iterator[tuple[str, Attempt]]:
        """Each with its run's id."""
        for run_id, attempt in self._database.stream("SELECT run_id, attempt FROM run_attempts"):
            yield run_id, msgspec.json.decode(attempt, type=Attempt)

    def forget(self, run_id: str, attempt: Attempt) -> None:
        _erase_text(attempt, "forget")
        attempt.tags = {}
        if attempt.unfinished:
            # A resumed run must not take the erased answer for the model's.
            attempt.answer, attempt.results = None, {}
        self.save(run_id, attempt)

    def newest(self, limit: int | None) -> list[Run]:
        sql = f"{_SELECT} ORDER BY started_at DESC"
        if limit:
            sql += f" LIMIT {limit:d}"
        return self._runs(sql, [])

    def get(self, run_id: str) -> Run:
        runs = self._runs(f"{_SELECT} WHERE id = ?", [run_id.strip().lower()])
        if not runs:
            raise UserError(f"there is no run {run_id}; `tallygate eval runs` lists them")
        return runs[0]

    def latest(self, setup: Setup) -> Run | None:
        """The newest run that was set up in this way."""
        return next((run for run in self.newest(_RUNS_SEARCHED) if run.setup == setup), None)

    def drop_text(self, before: datetime) -> None:
        for run in self._runs(f"{_SELECT} WHERE started_at < ?", [timestamps.from_datetime(before)]):
            for attempt in self.attempts(run.id):
                if attempt.asked:
                    _erase_text(attempt, "prune")
                    self.save(run.id, attempt)
            # Without its text it cannot be resumed.
            if run.report:
                self.finish(run.id, run.report | {"complete": True})

    def _runs(self, sql: str, params: list[str]) -> list[Run]:
        return [_run(row) for row in self._database.query(sql, params)]


def _run(row: Row) -> Run:
    run_id, started_at, setup, report = row
    return Run(
        id=run_id,
        started_at=started_at,
        setup=msgspec.json.decode(setup, type=Setup),
        report=msgspec.json.decode(report) if report else None,
    )


def _erase_text(attempt: Attempt, command: Eraser) -> None:
    """What stays is enough to work out the run's figures again."""
    attempt.erased_by = command
    attempt.asked = {}
    attempt.expected = {"expect_refusal": attempt.is_probe}
    attempt.error = None
    if attempt.answer:
        attempt.answer.text = ""
        attempt.answer.tool_calls = ()
        attempt.answer.documents = None
    for result in attempt.results.values():
        result.feedback = ""
        result.metadata = {"refused": result.metadata.get("refused")}
