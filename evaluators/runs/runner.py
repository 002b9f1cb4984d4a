"""Takes each case through its answer and its evaluators."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from tallygate.accounting import timestamps
from tallygate.accounting.transcript import Document, Message, Transcript
from tallygate.evaluators.datasets.cases import Case, Original
from tallygate.evaluators.interface import EvaluationRequest
from tallygate.evaluators.judges.chat_model import Blocked, Errand, ModelError, SetupError, on_errand
from tallygate.evaluators.judges.templates import prompt_text
from tallygate.evaluators.live.context import material_of
from tallygate.evaluators.panel import Seat
from tallygate.evaluators.redaction.redactor import Redactor
from tallygate.evaluators.runs.allowance import Allowance, Stopped
from tallygate.evaluators.runs.records import BLOCKED, JUDGE_ERROR, Answer, Attempt, Charge, Result, Unfinished
from tallygate.evaluators.runs.run_store import RunStore
from tallygate.evaluators.settings import ContextPattern
from tallygate.evaluators.text import is_chinese, joined

Answerer = Callable[[Case], Awaitable[Answer]]
_SECRET_HEADER = re.compile("auth|key|token|cookie|secret|password", re.IGNORECASE)
# A run needs each answer whole and at once.
_NOT_SENT = ("stream", "stream_options", "background")
_NAMES_OF_USER = ("user", "safety_identifier")


@dataclass
class Runner:
    """Works through one run, and skips what an earlier start of it has already done."""

    run_id: str
    store: RunStore
    seats: Sequence[Seat]
    answerer: Answerer | None
    """None judges each case's own answer."""
    allowance: Allowance
    patterns: Sequence[ContextPattern] = ()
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
            request = request_for(case, attempt.answer, self.patterns)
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
    return Answer(case.answer or "", case.own_tool_calls(), **original.model_dump())


def request_for(case: Case, answer: Answer, patterns: Sequence[ContextPattern]) -> EvaluationRequest:
    """What the evaluators are shown. The context is found as for a live call, but no case is skipped."""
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
    """The request that asks a case. An app finds its own context, and a bare model is given the case's."""
    body = {name: value for name, value in case.request.items() if name not in _NOT_SENT}
    if case.original:
        body = _without_user(body)
    if case.api != "chat":
        return body
    if case.messages:
        return body | {"messages": case.messages}

    messages: list[dict[str, Any]] = []
    documents = case.documents()
    if with_context and documents:
        messages.append({"role": "system", "content": _system_prompt(case.question or "", documents)})
    messages.append({"role": "user", "content": case.question})
    return body | {"messages": messages}


def _without_user(recorded: dict[str, Any]) -> dict[str, Any]:
    """A replay is not the customer's doing: not for their cap here, nor for their record at the provider."""
    body = {name: value for name, value in recorded.items() if name not in _NAMES_OF_USER}
    if isinstance(body.get("metadata"), dict) and "user_id" in body["metadata"]:
        metadata = {name: value for name, value in body.pop("metadata").items() if name != "user_id"}
        if metadata:
            body["metadata"] = metadata
    return body


def _system_prompt(question: str, documents: Sequence[Document]) -> str:
    instructions = prompt_text("answer", "zh" if is_chinese(question) else "en")
    labelled = [
        Document(id=_citable_id(document.id, place), text=document.text) for place, document in enumerate(documents, 1)
    ]
    return f"{instructions}\n\n{joined(labelled)}"


def _citable_id(document_id: str | None, place: int) -> str:
    """Only `N` and `name#N` are recognised as citations, so each document gets a label of one of those forms."""
    if not document_id:
        return str(place)
    if re.search(r"(^|#)\d+$", document_id):
        return document_id
    return f"{document_id}#1"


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
