"""Carries out evaluation runs over one dataset, and stores their reports."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from tallygate.accounting.call import new_id
from tallygate.accounting.errors import UserError
from tallygate.accounting.record import Record
from tallygate.evaluators.datasets.cases import Dataset
from tallygate.evaluators.panel import Seat
from tallygate.evaluators.runs import comparison
from tallygate.evaluators.runs.gate import run_report
from tallygate.evaluators.runs.records import Attempt, Setup
from tallygate.evaluators.runs.run_store import Run, RunStore
from tallygate.evaluators.runs.runner import Runner
from tallygate.service.evaluation.eval_session import Candidate, EvalSession

Progress = Callable[[int], AbstractContextManager[Callable[[], None]]]
_STOPPED = {"max_cost": "at --max-cost", "interrupt": "on request"}


@dataclass
class EvalRun:
    """Use it inside the session's gateway."""

    session: EvalSession
    dataset: Dataset
    seats: Sequence[Seat]
    threshold: float
    concurrency: int
    force: bool = False
    progress: Progress = field(default=lambda total: nullcontext(lambda: None))

    @property
    def _store(self) -> RunStore:
        return RunStore(self.session.gateway.database)

    def stored_baseline(self, run_id: str) -> Run:
        """Checked before anything is paid for."""
        baseline = self._store.get(run_id)
        comparison.check_comparable(baseline, self.session.setup(self.dataset, self.seats, 1), self.force)
        return baseline

    async def original_baseline(self) -> Run | None:
        """The cases' own answers never change, so they are judged once for any number of candidates."""
        self.session.choose(Candidate(), self.dataset)
        run = self._store.latest(self.session.setup(self.dataset, self.seats, 1))
        if not (run and run.is_complete and run.has_rate):
            report, _ = await self.execute(Candidate(), resume=run is not None and not run.is_complete)
            run = self._store.get(report["run_id"])
        return run if run.has_rate else None

    async def execute(
        self, candidate: Candidate, *, repeat: int = 1, resume: bool = False, baseline: Run | None = None
    ) -> tuple[Record, list[Attempt]]:
        session, store = self.session, self._store
        session.choose(candidate, self.dataset)
        setup = session.setup(self.dataset, self.seats, repeat)
        run_id = self._resumed(setup) if resume else self._started(setup)
        answerer, patterns = (
            session.answer if session.answering else None,
            session.gateway.config.evaluation.context_patterns,
        )
        runner = Runner(run_id, store, self.seats, answerer, session.allowance, patterns)
        with self.progress(len(self.dataset.cases) * repeat) as advance:
            attempts = await runner.run(self.dataset.cases, repeat, self.concurrency, advance)
        if runner.fatal:
            raise UserError(str(runner.fatal))
        report = run_report(run_id, setup, attempts, self.threshold)
        report |= {"stopped_by": session.allowance.stopped_by, "credentials": session.credentials(), "comparison": None}
        if cause := _STOPPED.get(report["stopped_by"]):
            report["notes"].append(f"The run stopped {cause}. Add --resume to carry on without paying again.")
        elif baseline and report["pass_rate"] is not None:
            report["comparison"] = comparison.compare_runs(store, baseline, Run(run_id, "", setup, report), self.force)
            if report["comparison"]["verdict"] == "worse":
                report["status"] = "fail"
                report["reasons"].append("It is worse than the baseline.")
        store.finish(run_id, report)
        return report, attempts

    def _started(self, setup: Setup) -> str:
        self._store.start(run_id := new_id(time.time_ns() // 1000)[:16], setup)
        return run_id

    def _resumed(self, setup: Setup) -> str:
        if (latest := self._store.latest(setup)) is None or latest.is_complete:
            raise UserError("there is no stopped run with this dataset, model and judge; leave out --resume")
        return latest.id
