"""Takes each case through its answer and its evaluators."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from tallygate.accounting import timestamps
from tallygate.accounting.transcript import Message, Transcript
from tallygate.evaluators.datasets.cases import Case, Original
from tallygate.evaluators.interface import EvaluationRequest
from tallygate.evaluators.judges.chat_model import Blocked, Errand, ModelError, SetupError, on_errand
from tallygate.evaluators.judges.judged import joined
from tallygate.evaluators.judges.templates import prompt_text
from tallygate.evaluators.live.context import material_of
from tallygate.evaluators.panel import Seat
from tallygate.evaluators.runs.allowance import Allowance, Stopped
from tallygate.evaluators.runs.records import BLOCKED, Answer, Attempt, Charge, Result
from tallygate.evaluators.runs.run_store import RunStore
from tallygate.evaluators.settings import ContextPattern
from tallygate.evaluators.text import is_chinese

Answerer = Callable[[Case], Awaitable[Answer]]
_SECRET_HEADER = re.compile("auth|key|token|cookie|secret|password", re.IGNORECASE)


@dataclass
class Runner:
    run_id: str
    store: RunStore
    seats: Sequence[Seat]
    answerer: Answerer | None
    """None judges each case's own answer."""
    allowance: Allowance
    patterns: Sequence[ContextPattern] = ()
    fatal: SetupError | None = None

    async def run(
        self, cases: Sequence[Case], repeat: int, concurrency: int, advance: Callable[[], None]
    ) -> list[Attempt]:
        stored = {(attempt.case, attempt.repeat): attempt for attempt in self.store.attempts(self.run_id)}
        work = [
            (case, stored.get((case.id, n)) or _new_attempt(case, n)) for n in range(1, repeat + 1) for case in cases
        ]
        self.allowance.resume(charge.cost for attempt in stored.values() for charge in attempt.charges)
        waiting = iter(work)

        async def work_through() -> None:
            for case, attempt in waiting:
                if attempt.unfinished and not self.allowance.stopped_by:
                    await self._attempt(case, attempt)
                advance()

        await asyncio.gather(*(work_through() for _ in range(concurrency)))
        return [attempt for _, attempt in work]

    async def _attempt(self, case: Case, attempt: Attempt) -> None:
        attempt.unfinished, attempt.error, attempt.time = "stopped", None, timestamps.now()
        setbacks: list[ModelError] = []
        if attempt.answer is None:
            await self._step(attempt, setbacks, lambda: self._answer(case, attempt))
        if attempt.answer is not None:
            request = request_for(case, attempt.answer, self.patterns)
            for seat in self.seats:
                if seat.name not in attempt.results or attempt.results[seat.name].reason in (BLOCKED, "judge_error"):
                    await self._step(attempt, setbacks, lambda: _evaluate(seat, request, attempt))  # noqa: B023
        attempt.unfinished = None
        if setbacks:
            kinds = {type(setback) for setback in setbacks}
            attempt.unfinished = "blocked" if Blocked in kinds else "stopped" if kinds == {Stopped} else "error"
            attempt.error = str(next((setback for setback in setbacks if isinstance(setback, Blocked)), setbacks[0]))
        await asyncio.to_thread(self.store.save, self.run_id, attempt)

    async def _step(self, attempt: Attempt, setbacks: list[ModelError], step: Callable[[], Awaitable[None]]) -> None:
        with on_errand(Errand("eval", run_id=self.run_id)) as errand:
            try:
                await step()
            except ModelError as error:
                setbacks.append(error)
                if isinstance(error, SetupError):
                    self.fatal, self.allowance.stopped_by = error, "error"
        if errand.calls:
            attempt.charges += map(Charge.of, errand.calls)
            await asyncio.to_thread(self.store.save, self.run_id, attempt)

    async def _answer(self, case: Case, attempt: Attempt) -> None:
        attempt.answer = await self.answerer(case) if self.answerer else own_answer(case)


async def _evaluate(seat: Seat, request: EvaluationRequest, attempt: Attempt) -> None:
    try:
        response = await seat.evaluate(request)
    except ModelError as error:
        if not isinstance(error, Stopped):
            attempt.results[seat.name] = Result(
                "unscored", None, str(error), BLOCKED if isinstance(error, Blocked) else "judge_error"
            )
        raise
    attempt.results[seat.name] = Result(
        response.verdict, response.score, response.feedback, response.reason, response.metadata
    )


def own_answer(case: Case) -> Answer:
    return Answer(case.answer or "", case.own_tool_calls(), **(case.original or Original()).model_dump())


def request_for(case: Case, answer: Answer, patterns: Sequence[ContextPattern]) -> EvaluationRequest:
    transcript = Transcript(
        messages=case.turns() or [Message("user", case.question or "")],
        answer=answer.text,
        tool_calls=answer.tool_calls,
        refused=answer.refused,
        question=case.question,
        documents=case.documents() if answer.documents is None else answer.documents,
        expectations=case.expectations(),
    )
    material = material_of(transcript, [pattern for pattern in patterns if not pattern.skip])
    assert material
    return material.request


def body_for(case: Case, *, with_context: bool) -> dict[str, Any]:
    """An app finds its own context. A bare model is given the case's."""
    body = {
        name: value for name, value in case.request.items() if name not in ("stream", "stream_options", "background")
    }
    if case.api != "chat":
        return body
    messages = case.messages or [{"role": "user", "content": case.question}]
    if with_context and not case.messages and (documents := case.documents()):
        numbered = [msgspec.structs.replace(d, id=_citable(d.id, n)) for n, d in enumerate(documents, 1)]
        instructions = prompt_text("answer", "zh" if is_chinese(case.question or "") else "en")
        messages = [{"role": "system", "content": f"{instructions}\n\n{joined(numbered)}"}, *messages]
    return body | {"messages": messages}


def _citable(document_id: str | None, place: int) -> str:
    if not document_id:
        return str(place)
    return document_id if re.search(r"(^|#)\d+$", document_id) else f"{document_id}#1"


def _new_attempt(case: Case, repeat: int) -> Attempt:
    headers = {name: "[redacted]" if _SECRET_HEADER.search(name) else value for name, value in case.headers.items()}
    asked = {"question": case.question, "messages": case.messages, "headers": headers}
    expected = msgspec.to_builtins(case.expectations())
    return Attempt(
        case.id, repeat, {name: value for name, value in asked.items() if value}, expected, case.tags, timestamps.now()
    )
