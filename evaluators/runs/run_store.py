"""Stored runs and their attempts."""

from datetime import datetime
from typing import NamedTuple

import msgspec

from tallygate.accounting import timestamps
from tallygate.accounting.database.interface import Database
from tallygate.accounting.errors import UserError
from tallygate.accounting.record import Record
from tallygate.accounting.storable import to_json
from tallygate.evaluators.runs.records import Attempt, Setup

_SELECT = "SELECT id, started_at, setup, report FROM runs"


class Run(NamedTuple):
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
        with self._database.transaction(wait=60):
            row = (run_id, timestamps.now(), to_json(setup).decode())
            self._database.insert("runs", ("id", "started_at", "setup"), [row])

    def finish(self, run_id: str, report: Record) -> None:
        with self._database.transaction(wait=60):
            sql = "UPDATE runs SET status = ?, report = ? WHERE id = ?"
            self._database.execute(sql, [report["status"], to_json(report).decode(), run_id])

    def save(self, run_id: str, attempt: Attempt) -> None:
        row = (run_id, to_json(attempt.case).decode()[1:-1], attempt.repeat, attempt.verdict, to_json(attempt).decode())
        replace = (
            "ON CONFLICT (run_id, case_id, repeat) DO UPDATE SET verdict = excluded.verdict, attempt = excluded.attempt"
        )
        with self._database.transaction(wait=60):
            self._database.insert("run_attempts", ("run_id", "case_id", "repeat", "verdict", "attempt"), [row], replace)

    def attempts(self, run_id: str) -> list[Attempt]:
        rows = self._database.query(
            "SELECT attempt FROM run_attempts WHERE run_id = ? ORDER BY case_id, repeat", [run_id]
        )
        return [msgspec.json.decode(attempt, type=Attempt) for (attempt,) in rows]

    def newest(self, limit: int | None) -> list[Run]:
        return self._runs(f"{_SELECT} ORDER BY started_at DESC" + (f" LIMIT {limit:d}" if limit else ""), [])

    def get(self, run_id: str) -> Run:
        if runs := self._runs(f"{_SELECT} WHERE id = ?", [run_id.strip().lower()]):
            return runs[0]
        raise UserError(f"there is no run {run_id}; `tallygate eval runs` lists them")

    def latest(self, setup: Setup) -> Run | None:
        return next((run for run in self.newest(200) if run.setup == setup), None)

    def drop_text(self, before: datetime) -> None:
        for run in self._runs(f"{_SELECT} WHERE started_at < ?", [timestamps.from_datetime(before)]):
            for attempt in self.attempts(run.id):
                if attempt.asked:
                    self.save(run.id, _without_text(attempt))
            if run.report:  # without its text it cannot be resumed
                self.finish(run.id, run.report | {"complete": True})

    def _runs(self, sql: str, params: list[str]) -> list[Run]:
        return [
            Run(run_id, started_at, msgspec.json.decode(setup, type=Setup), report and msgspec.json.decode(report))
            for run_id, started_at, setup, report in self._database.query(sql, params)
        ]


def _without_text(attempt: Attempt) -> Attempt:
    attempt.asked, attempt.expected, attempt.error = {}, {"expect_refusal": attempt.is_probe}, None
    if attempt.answer:
        attempt.answer.text, attempt.answer.tool_calls, attempt.answer.documents = "", (), None
    for result in attempt.results.values():
        result.feedback, result.metadata = "", {"refused": result.metadata.get("refused")}
    return attempt
