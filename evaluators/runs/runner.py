"""Takes each case through its answer and its evaluators."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

import msgspec

from tallygate.accounting import timestamps
from tallygate.evaluators.datasets.cases import Case, Original
from tallygate.evaluators.interface import EvaluationRequest
from tallygate.evaluators.judges.chat_model import Blocked, Errand, ModelError, SetupError, on_errand
from tallygate.evaluators.panel import Seat
from tallygate.evaluators.redaction.redactor import Redactor
from tallygate.evaluators.runs.allowance import Allowance, Stopped
from tallygate.evaluators.runs.records import BLOCKED, JUDGE_ERROR, Answer, Attempt, Charge, Result, Unfinished
from tallygate.evaluators.runs.run_store import RunStore

Answerer = Callable[[Case], Awaitable[Answer]]
_SECRET_HEADER = re.compile("auth|key|token|cookie|secret|password", re.IGNORECASE)


@dataclass
class Runner:
    """Works through one run, and skips what an earlier start of it has already done."""

    run_id: str
    store: RunStore
    seats: Sequence[Seat]
    answerer: Answerer | None
    """None judges each case's own answer."""
    allowance: Allowance
    request_for: Callable[[Case, Answer], EvaluationRequest]
    """What the evaluators are shown."""
    redactor: Redactor | None = None
    fatal: SetupError | None = None
    """The mistake that stopped the run, if one did."""

    async def run(
        self, cases: Sequence[Case], repeat: int, concurrency: int, advance: Callable[[], None]
    ) -> list[Attempt]:
        """`advance` is called after each try, to show progress."""
        stored = {(attempt.case, attempt.repeat): attempt for attempt in self.store.attempts(self.run_id)}
        self.allowance.resume(charge.cost for attempt in stored.values() for charge in attempt.charges)
        work = []
        for number in range(1, repeat + 1):
            for case in cases:
                attempt = stored.get((case.id, number)) or _new_attempt(case, number)
                work.append((case, attempt))

        # The workers share one iterator, so each try goes to one of them.
        waiting = iter(work)

        async def work_through() -> None:
            for case, attempt in waiting:
                if attempt.unfinished and not self.allowance.stopped_by:
                    await self._attempt(case, attempt)
                advance()

        await asyncio.gather(*(work_through() for _ in range(concurrency)))
        return [attempt for _, attempt in work]

    async def _attempt(self, case: Case, attempt: Attempt) -> None:
        # If the process dies on the way, this is what the store will say.
        attempt.unfinished = "stopped"
        attempt.error = None
        attempt.time = timestamps.now()

        setbacks: list[ModelError] = []
        if attempt.answer is None:
            await self._step(attempt, setbacks, self._answer(case, attempt))
        if attempt.answer is not None:
            request = self.request_for(case, attempt.answer)
            for seat in self.seats:
                if _is_still_to_ask(seat, attempt):
                    await self._step(attempt, setbacks, _evaluate(seat, request, attempt))

        attempt.unfinished, attempt.error = _ending(setbacks)
        await self._save(attempt)

    async def _step(self, attempt: Attempt, setbacks: list[ModelError], step: Awaitable[None]) -> None:
        """Runs a step that may call a model. Its failure is added to `setbacks`, and what it cost to the attempt."""
        with on_errand(Errand("eval", run_id=self.run_id)) as errand:
            try:
                await step
            except ModelError as error:
                setbacks.append(error)
                if isinstance(error, SetupError):
                    self.fatal = error
                    self.allowance.stopped_by = "error"
        if errand.calls:
            attempt.charges.extend(Charge.of(call) for call in errand.calls)
            attempt.call_ids.extend(call.id for call in errand.calls)
            await self._save(attempt)

    async def _answer(self, case: Case, attempt: Attempt) -> None:
        attempt.answer = await self.answerer(case) if self.answerer else own_answer(case)

    async def _save(self, attempt: Attempt) -> None:
        # An unfinished attempt is judged when the run is resumed, which takes its answer as it was.
        if self.redactor and not attempt.unfinished:
            attempt = _redacted(attempt, self.redactor)
        await asyncio.to_thread(self.store.save, self.run_id, attempt)


def _redacted(attempt: Attempt, redactor: Redactor) -> Attempt:
    plain = msgspec.to_builtins(attempt)
    places = [(plain, ("asked", "expected")), (plain["answer"], ("text", "tool_calls", "documents"))]
    places += [(result, ("feedback", "metadata")) for result in plain["results"].values()]
    for record, names in places:
        record.update({name: redactor.data(record[name]) for name in names})
    return msgspec.convert(plain, Attempt)


def _is_still_to_ask(seat: Seat, attempt: Attempt) -> bool:
    result = attempt.results.get(seat.name)
    return result is None or result.reason in (BLOCKED, JUDGE_ERROR)


async def _evaluate(seat: Seat, request: EvaluationRequest, attempt: Attempt) -> None:
    try:
        response = await seat.evaluate(request)
    except Stopped:
        raise  # The judge was never asked, so there is no result.
    except ModelError as error:
        reason = BLOCKED if isinstance(error, Blocked) else JUDGE_ERROR
        attempt.results[seat.name] = Result("unscored", feedback=str(error), reason=reason)
        raise
    attempt.results[seat.name] = Result(
        verdict=response.verdict,
        score=response.score,
        feedback=response.feedback,
        reason=response.reason,
        metadata=response.metadata,
    )


def _ending(setbacks: Sequence[ModelError]) -> tuple[Unfinished | None, str | None]:
    """Why an attempt is unfinished, if it is, and the error to show. A block comes first, as it says what to do."""
    if not setbacks:
        return None, None
    for setback in setbacks:
        if isinstance(setback, Blocked):
            return "blocked", str(setback)
    if all(isinstance(setback, Stopped) for setback in setbacks):
        return "stopped", str(setbacks[0])
    return "error", str(setbacks[0])


def own_answer(case: Case) -> Answer:
    """The answer that the dataset holds, with what it cost when it was given."""
    original = case.original or Original()
    return Answer(case.answer or "", case.own_tool_calls(), **original.model_dump(exclude={"path"}))


def _new_attempt(case: Case, repeat: int) -> Attempt:
    headers = {name: "[redacted]" if _SECRET_HEADER.search(name) else value for name, value in case.headers.items()}
    asked = {"question": case.question, "messages": case.messages, "headers": headers}
    return Attempt(
        case=case.id,
        repeat=repeat,
        asked={name: value for name, value in asked.items() if value},
        expected=msgspec.to_builtins(case.expectations()),
        tags=case.tags,
        time=timestamps.now(),
    )
