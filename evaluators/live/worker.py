"""Works through the stored queue of sampled answers, a few at a time."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from tallygate.accounting import timestamps
from tallygate.accounting.call import Call
from tallygate.accounting.database.interface import Database, DatabaseUnavailable, StatementRefused
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.storable import clean
from tallygate.accounting.transcript import Transcript
from tallygate.evaluators.checks.refusal import Refusal, restricts
from tallygate.evaluators.interface import EvaluationResponse
from tallygate.evaluators.judges.chat_model import Errand, ModelError, Stop, on_errand
from tallygate.evaluators.judges.escalating import PAST_THE_LIMIT
from tallygate.evaluators.judges.families import kinship_warning
from tallygate.evaluators.live.context import Material, material_of
from tallygate.evaluators.live.events import emit_result
from tallygate.evaluators.live.full_caps import FullCaps, refusal_behind
from tallygate.evaluators.live.job_store import LEASE_SECONDS, Job, JobStore, Setback
from tallygate.evaluators.live.judge_budget import JudgeBudget
from tallygate.evaluators.panel import Seat, refusal_seat
from tallygate.evaluators.redaction.redactor import Redactor
from tallygate.evaluators.scores.questions import record_questions
from tallygate.evaluators.scores.score_store import Score, ScoreStore
from tallygate.evaluators.settings import EvaluationSettings

_ATTEMPTS = 8
_LONGEST_BACK_OFF = 60
_LONGEST_RETRY_AFTER = 3600
_POLL_SECONDS = 1
# A judge that takes longer than this is noted in the ledger, where the dashboard can name it.
_SLOW_SECONDS = 10
log = logging.getLogger(__name__)


class Worker:
    def __init__(
        self, database: Database, seats: Sequence[Seat], settings: EvaluationSettings, explain_in_events: bool = False
    ) -> None:
        self.results: Counter[tuple[str, str, str]] = Counter()
        """By evaluator, verdict and reason."""
        self.pending = 0
        self.wake = asyncio.Event()
        self._database = database
        self._settings = settings
        self._explain_in_events = explain_in_events
        self._calls, self._jobs, self._scores = CallStore(database), JobStore(database), ScoreStore(database)
        self._budget = JudgeBudget(database, settings.daily_limit)
        self._running: dict[str, asyncio.Task[None]] = {}
        self._silences: dict[str, tuple[float, Setback]] = {}
        """By call: when its judge will count as slow, and what to note then."""
        self._paused_until = 0.0
        self._next_chores = 0.0
        self._warned: set[str] = set()
        self._faults: list[Exception] = []
        self._recorded_seats: Sequence[Seat] = ()
        self.use(seats, settings)

    def use(self, seats: Sequence[Seat], settings: EvaluationSettings) -> None:
        """For the answers that are taken from now on."""
        if settings.daily_limit != self._settings.daily_limit:
            self._budget = JudgeBudget(self._database, settings.daily_limit)
        self._seats = seats
        self._probe_seats = [] if any(seat.name == Refusal.name for seat in seats) else [refusal_seat()]
        self._settings = settings
        self._redactor = Redactor(settings.redact)
        self._full_caps = FullCaps()  # a reload may have raised one
        self._is_taking = True
        self.wake.set()

    def take_no_more(self) -> None:
        """Until the next `use`. The answers under way are finished, and the rest stay in the queue."""
        self._is_taking = False

    def under_way(self) -> list[asyncio.Task[None]]:
        return list(self._running.values())

    async def run(self) -> None:
        """Waits out a database that is away. Any other fault, in any of its tasks, is raised here."""
        try:
            while True:
                self.wake.clear()
                if self._faults:
                    raise self._faults.pop()
                with suppress(DatabaseUnavailable):
                    await self._step()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS):
                        await self.wake.wait()
        finally:
            await self._hand_back()

    async def _step(self) -> None:
        while self._recorded_seats is not self._seats:
            seats = self._seats
            await asyncio.to_thread(record_questions, self._database, seats)
            self._recorded_seats = seats
        if time.monotonic() >= self._next_chores:
            if self._running:
                await asyncio.to_thread(self._jobs.postpone, list(self._running), LEASE_SECONDS)
            await self._note_slow_judges()
            await asyncio.to_thread(self._shed_excess)
            self._next_chores = time.monotonic() + LEASE_SECONDS / 5
        free = self._settings.concurrency - len(self._running)
        if self._is_taking and free > 0 and time.monotonic() >= self._paused_until:
            for job in await asyncio.to_thread(self._jobs.lease, free):
                if self._is_taking and job.call_id not in self._running:
                    self._running[job.call_id] = asyncio.create_task(self._work(job))

    async def _note_slow_judges(self) -> None:
        slow = [silence for slow_at, silence in self._silences.values() if time.monotonic() >= slow_at]
        for silence in slow:
            del self._silences[silence.call_id]
        for silence in slow:
            await asyncio.to_thread(self._jobs.note, silence)

    async def _note_error(self, call_id: str, seat: Seat, error: str) -> None:
        words = self._redactor.text(clean(error))
        await asyncio.to_thread(self._jobs.note, Setback(call_id, seat.name, seat.judge_name, words, timestamps.now()))

    async def _hand_back(self) -> None:
        running = dict(self._running)
        for task in running.values():
            task.cancel()
        await asyncio.gather(*running.values(), return_exceptions=True)
        if running:
            with suppress(DatabaseUnavailable):
                await asyncio.to_thread(self._jobs.postpone, list(running), 0)

    def _shed_excess(self) -> None:
        self.pending = self._jobs.pending()
        while self._is_taking and self.pending > self._settings.max_pending:
            jobs = self._jobs.lease(min(self.pending - self._settings.max_pending, 1000))
            if not jobs:
                return
            self._give_up(jobs, _skipped("queue_full", "Too many answers were waiting for the judge."))
            self.pending -= len(jobs)

    def _give_up(self, jobs: Sequence[Job], skipped: EvaluationResponse) -> None:
        scores = [
            Score.of(job.call_id, seat, skipped, None)
            for job in jobs
            for seat in self._seats_for(self._calls.transcript(job.call_id))
        ]
        self._scores.add(scores)
        self._jobs.finish([job.call_id for job in jobs])
        self.results.update((score.evaluator, "unscored", skipped.reason or "") for score in scores)

    async def _work(self, job: Job) -> None:
        try:
            with suppress(DatabaseUnavailable):  # the lease runs out, and the job comes back
                if await self._judge(job):
                    await asyncio.to_thread(self._jobs.finish, [job.call_id])
                else:
                    delay = self._pause(min(2**job.attempts, _LONGEST_BACK_OFF))
                    await asyncio.to_thread(self._jobs.postpone, [job.call_id], delay, failed=True)
        except Exception as fault:
            self._faults[:] = [fault]
            # One answer that always breaks the worker must not come back for ever.
            with suppress(DatabaseUnavailable, StatementRefused):
                if job.attempts + 1 < _ATTEMPTS or isinstance(fault, StatementRefused):
                    await asyncio.to_thread(self._jobs.postpone, [job.call_id], _LONGEST_BACK_OFF, failed=True)
                else:
                    await asyncio.to_thread(self._give_up, [job], _skipped("fault", "Judging it kept failing."))
        finally:
            del self._running[job.call_id]
            self.wake.set()

    def _pause(self, seconds: float) -> float:
        """Takes no new job for at least that long. Returns how long the pause now has to run."""
        now = time.monotonic()
        self._paused_until = max(self._paused_until, now + seconds)
        return self._paused_until - now

    async def _judge(self, job: Job) -> bool:
        """Returns whether the job is done."""
        call, work = await asyncio.to_thread(self._load, job.call_id)
        is_done = True
        for seat, material in work if call else ():
            assert call
            try:
                response = (
                    material if isinstance(material, EvaluationResponse) else await self._ask(seat, call, material)
                )
            except ModelError as error:
                mend = "set api_key_env on its upstream" if error.status == 401 else "run `tallygate doctor`"
                self._warn_once(f"the judge {seat.judge_name} answered {error.status}; {mend}")
                if error.retry_after:
                    self._pause(min(error.retry_after, _LONGEST_RETRY_AFTER))
                if error.is_temporary and job.attempts + 1 < _ATTEMPTS:
                    await self._note_error(call.id, seat, f"{error.status}: {error}")
                    if error.retry_after:  # the other evaluators would ask the same judge too soon
                        return False
                    is_done = False
                    continue
                response = EvaluationResponse("unscored", feedback=str(error), reason="judge_error")
            score = Score.of(
                call.id, seat, response, material.context_source if isinstance(material, Material) else None
            )
            await asyncio.to_thread(self._keep, score)
            self.results[seat.name, score.verdict, score.reason or ""] += 1
            emit_result(call, score, self._explain_in_events)
        return is_done

    def _keep(self, score: Score) -> None:
        """The text may have been stored under older rules, and an evaluator may know more than it was shown."""
        score.feedback = self._redactor.text(score.feedback)
        score.metadata = self._redactor.data(score.metadata)
        self._scores.add([score])

    def _load(self, call_id: str) -> tuple[Call | None, list[tuple[Seat, Material | EvaluationResponse]]]:
        """The call, and the evaluators still to run, each with what to judge or else with its result."""
        call, transcript = self._calls.get(call_id), self._calls.transcript(call_id)
        scored = {(score.evaluator, score.evaluator_version) for score in self._scores.of_call(call_id)}
        seats = [seat for seat in self._seats_for(transcript) if (seat.name, seat.version) not in scored]
        if call is None or transcript is None:
            return call, [
                (seat, _skipped("text_pruned", "The text was dropped before its turn came.")) for seat in seats
            ]
        material: Material | EvaluationResponse
        if "prompt_truncated" in call.flags:
            material = _skipped("prompt_truncated", "The provider cut the prompt, so the model did not see it all.")
        else:
            found = material_of(transcript, self._settings.context_patterns)
            material = found or EvaluationResponse.not_applicable("A context pattern skips this call.")
        # A leak is a leak, whatever became of the prompt.
        return call, [(seat, (seat.name == Refusal.name and material_of(transcript)) or material) for seat in seats]

    def _seats_for(self, transcript: Transcript | None) -> list[Seat]:
        """A probe is checked whatever the config names, or a gate on live samples would pass one that got through."""
        return [*self._seats, *(self._probe_seats if transcript and restricts(transcript.expectations) else ())]

    async def _ask(self, seat: Seat, call: Call, material: Material) -> EvaluationResponse:
        warning = kinship_warning(seat.judge_name, call.model) if seat.spends else None
        if warning:
            self._warn_once(warning)
        errand = Errand("judge", parent=call, stopped_by=await self._stop_for(seat, call))
        try:
            return await self._evaluate(seat, call, material, errand)
        except ModelError as error:
            stop = refusal_behind(error, errand.calls)
            if stop is None:
                raise
        # A cap stays full for hours, and waiting for it would hold up the answers of every other team.
        self._warn_once(f"a spend cap has no room for the judge {seat.judge_name}; it is not asked about those answers")
        self._full_caps.note(seat.judge_name, call, stop)
        return await self._evaluate(seat, call, material, Errand("judge", parent=call, stopped_by=stop))

    async def _stop_for(self, seat: Seat, call: Call) -> Stop | None:
        if not seat.spends:
            return None
        if not await self._budget.is_spent():
            return self._full_caps.in_the_way(seat.judge_name, call)
        if seat.escalates:
            self._warn_once("the judges have spent their daily limit; the local judge now decides alone")
            return Stop("skipped_daily_limit", PAST_THE_LIMIT)
        self._warn_once("the judges have spent their daily limit; further answers are skipped and counted")
        return Stop("skipped_daily_limit", "The judges had spent their daily limit.")

    async def _evaluate(self, seat: Seat, call: Call, material: Material, errand: Errand) -> EvaluationResponse:
        if errand.stopped_by and not seat.escalates:
            return EvaluationResponse("unscored", feedback=errand.stopped_by.words, reason=errand.stopped_by.reason)
        silence = Setback(call.id, seat.name, seat.judge_name, None, timestamps.now())
        self._silences[call.id] = (time.monotonic() + _SLOW_SECONDS, silence)
        with on_errand(errand):
            try:
                return await seat.evaluate(material.request)
            finally:
                self._silences.pop(call.id, None)
                self._budget.add(errand.calls)
                if self._settings.daily_limit and not self._budget.can_count(errand.calls):
                    self._warn_once(
                        f"daily_limit cannot see what {seat.judge_name} costs; price it in the limit's currency"
                    )

    def _warn_once(self, message: str) -> None:
        if message not in self._warned and len(self._warned) < 100:
            self._warned.add(message)
            log.warning("%s", message)


def _skipped(cause: str, feedback: str) -> EvaluationResponse:
    return EvaluationResponse("unscored", feedback=feedback, reason=f"skipped_{cause}")
