"""Carries out evaluation runs over one dataset, and stores their reports."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial

from tallygate.accounting.call import new_id
from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger import double_booking
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures
from tallygate.evaluators.datasets.cases import Dataset
from tallygate.evaluators.panel import Seat
from tallygate.evaluators.runs import candidates, comparison
from tallygate.evaluators.runs.gate import run_report
from tallygate.evaluators.runs.records import Attempt, Setup
from tallygate.evaluators.runs.run_store import Run, RunStore
from tallygate.evaluators.runs.runner import Runner
from tallygate.evaluators.runs.volume import volume_behind
from tallygate.service.evaluation.case_requests import request_for
from tallygate.service.evaluation.eval_session import Candidate, EvalSession
from tallygate.service.evaluation.run_models import APP_UPSTREAM

# Given the number of steps, it shows progress while it is entered, and yields the function to call after each step.
Progress = Callable[[int], AbstractContextManager[Callable[[], None]]]
_HOW_IT_STOPPED = {"max_cost": "at --max-cost", "interrupt": "on request"}
_RUN_ID_LENGTH = 16
# For this process and the proxy to book their last calls, which each does five times a second.
_SECONDS_TO_BOOK = 0.8


def _no_progress(total: int) -> AbstractContextManager[Callable[[], None]]:
    return nullcontext(lambda: None)


@dataclass
class EvalRun:
    """Runs candidates over one dataset with the same evaluators. Use it inside the session's gateway."""

    session: EvalSession
    dataset: Dataset
    seats: Sequence[Seat]
    threshold: float
    concurrency: int
    force: bool = False
    """Compare with a baseline even if its dataset or evaluators differ."""
    progress: Progress = _no_progress

    @property
    def _store(self) -> RunStore:
        return RunStore(self.session.gateway.database)

    def stored_baseline(self, run_id: str) -> Run:
        """Raises UserError if that run cannot be compared with this one, before anything is paid for."""
        baseline = self._store.get(run_id)
        comparison.check_comparable(baseline, self._setup(), self.force)
        return baseline

    async def original_baseline(self) -> Run | None:
        """The cases' own answers never change, so they are judged once for any number of candidates."""
        self.session.choose(Candidate(), self.dataset)
        earlier = self._store.latest(self._setup())
        if earlier and earlier.is_complete and earlier.has_rate:
            return earlier
        can_resume = earlier is not None and not earlier.is_complete
        report, _ = await self.execute(Candidate(), resume=can_resume)
        run = self._store.get(report["run_id"])
        return run if run.has_rate else None

    async def execute(
        self, candidate: Candidate, *, repeat: int = 1, resume: bool = False, baseline: Run | None = None
    ) -> tuple[Record, list[Attempt]]:
        """Returns the run's report, which is stored too, and its attempts."""
        self.session.choose(candidate, self.dataset)
        setup = self._setup(repeat)
        run_id = self._run_to_resume(setup) if resume else self._new_run(setup)
        attempts = await self._run_cases(run_id, repeat)

        report = run_report(run_id, setup, attempts, self.threshold)
        report["stopped_by"] = self.session.allowance.stopped_by
        report["credentials"] = self.session.credentials()
        report["comparison"] = None
        if candidate.target:
            report["notes"] += await self._book_the_apps_cost_once(run_id)
        if how := _HOW_IT_STOPPED.get(report["stopped_by"]):
            report["notes"].append(f"The run stopped {how}. Add --resume to carry on without paying again.")
        elif baseline and report["pass_rate"] is not None:
            self._add_comparison(report, setup, baseline)
        self._store.finish(run_id, report)
        return report, attempts

    async def execute_each(
        self, contenders: Sequence[Candidate], baseline: Run | None, *, margin: float, repeat: int, resume: bool
    ) -> tuple[Record, list[tuple[Record, list[Attempt]]]]:
        """Returns the choice among the candidates, and each one's run. With no baseline, the first is the baseline."""
        runs = []
        for candidate in contenders:
            if not self.session.allowance.stopped_by:
                runs.append(await self._execute_unless_done(candidate, repeat, resume, baseline))
                baseline = baseline or self._store.get(runs[0][0]["run_id"])
                if not baseline.has_rate:
                    break
        notes = list(dict.fromkeys(note for report, _ in runs for note in _obstacles(report)))
        choice = {"margin": margin, "candidates": [], "recommended": None, "volume": None, "notes": notes}
        if baseline is None or baseline.report is None or not baseline.has_rate:
            return choice, runs
        before = self._store.attempts(baseline.id)
        volume = volume_behind(self.session.gateway.database, before)
        rows = [candidates.baseline_row(baseline.report, before)]
        for report, attempts in runs:
            if report["run_id"] != baseline.id:
                rows.append(candidates.candidate_row(report, attempts, before, margin, volume))
        cheapest = candidates.cheapest_no_worse(rows)
        found = {"recommended": cheapest and cheapest["model"], "volume": volume and volume._asdict()}
        return choice | found | {"candidates": rows}, runs

    async def _execute_unless_done(
        self, candidate: Candidate, repeat: int, resume: bool, baseline: Run | None
    ) -> tuple[Record, list[Attempt]]:
        """On resuming, some candidates have finished, one was stopped, and the rest have not begun."""
        self.session.choose(candidate, self.dataset)
        earlier = self._store.latest(self._setup(repeat)) if resume else None
        if earlier and earlier.report and earlier.is_complete:
            if baseline and earlier.has_rate:
                earlier.report["comparison"] = comparison.compare_runs(self._store, baseline, earlier, self.force)
            return earlier.report, self._store.attempts(earlier.id)
        return await self.execute(candidate, repeat=repeat, resume=earlier is not None, baseline=baseline)

    async def _run_cases(self, run_id: str, repeat: int) -> list[Attempt]:
        runtime = self.session.gateway.runtime
        runner = Runner(
            run_id=run_id,
            store=self._store,
            seats=self.seats,
            answerer=self.session.answer if self.session.answering else None,
            allowance=self.session.allowance,
            request_for=partial(request_for, patterns=runtime.config.evaluation.context_patterns),
            redactor=runtime.redactor if runtime.config.evaluation.redact else None,
        )
        with self.progress(len(self.dataset.cases) * repeat) as advance:
            attempts = await runner.run(self.dataset.cases, repeat, self.concurrency, advance)
        if runner.fatal:
            raise UserError(str(runner.fatal))
        return attempts

    async def _book_the_apps_cost_once(self, run_id: str) -> list[str]:
        """Returns a note for the report, if the app turns out to call through Tallygate."""
        await asyncio.sleep(_SECONDS_TO_BOOK)
        gateway = self.session.gateway
        to_the_app = Selection(filters={"run": [run_id], "upstream": [APP_UPSTREAM]})
        calls = [call for call in CallStore(gateway.database).newest(to_the_app, None) if call.billable]
        struck = double_booking.strike_out_doubles(Ledger(gateway.database, gateway.runtime.prices.pricer), calls)
        if not struck:
            return []
        answers = figures.plural(struck, "answer")
        return [f"The app called through Tallygate, so the books have the cost of {answers} under its own calls."]

    def _add_comparison(self, report: Record, setup: Setup, baseline: Run) -> None:
        """A run that is worse than its baseline fails, even above the threshold."""
        this_run = Run(id=report["run_id"], started_at="", setup=setup, report=report)
        report["comparison"] = comparison.compare_runs(self._store, baseline, this_run, self.force)
        if report["comparison"]["verdict"] == "worse":
            report["status"] = "fail"
            report["reasons"].append("It is worse than the baseline.")
        elif report["comparison"]["verdict"] == "inconclusive":
            report["status"] = "fail"
            report["reasons"].append("Too many cases are unscored to compare it with the baseline.")

    def _setup(self, repeat: int = 1) -> Setup:
        return self.session.setup(self.dataset, self.seats, repeat)

    def _new_run(self, setup: Setup) -> str:
        now_in_microseconds = time.time_ns() // 1000
        run_id = new_id(now_in_microseconds)[:_RUN_ID_LENGTH]
        self._store.start(run_id, setup)
        return run_id

    def _run_to_resume(self, setup: Setup) -> str:
        latest = self._store.latest(setup)
        if latest is None or latest.is_complete:
            raise UserError("there is no stopped run with this dataset, model and judge; leave out --resume")
        return latest.id


def _obstacles(report: Record) -> list[str]:
    how = _HOW_IT_STOPPED.get(report["stopped_by"])
    stop = [f"The run stopped {how}. Add --resume to carry on without paying again."] if how else []
    return [*report["to_unblock"], *stop]
