"""Two judges as one: the free one answers what it is sure of, and the paid one the rest."""

from dataclasses import replace

from tallygate.accounting.errors import UserError
from tallygate.evaluators.interface import EvaluationResponse, version_of
from tallygate.evaluators.judges.chat_model import Stop, current_errand
from tallygate.evaluators.judges.questions import Assignment, Judge, Question

ESCALATED = "escalated"
"""The key, in a response's metadata, of whether the hosted judge was asked."""
PAST_THE_LIMIT = "The judges had spent their daily limit, so the hosted judge was not asked."


class Escalating:
    spends = True
    splits_claims = False

    def __init__(self, local: Judge, hosted: Judge, unsure: tuple[float, float]) -> None:
        """`unsure` is the lowest and the highest local score at which the hosted judge is asked."""
        self.name = f"{local.name}, then {hosted.name}"
        self._local = local
        self._hosted = hosted
        self._unsure = unsure

    def check(self, assignment: Assignment) -> None:
        self._hosted.check(assignment)

    def version_for(self, assignment: Assignment) -> str:
        versions = [judge.version_for(assignment) for judge in (self._local, self._hosted)]
        return version_of(f"{versions} {self._unsure}")

    async def answer(self, question: Question, assignment: Assignment) -> EvaluationResponse:
        first = await self._ask_locally(question, assignment)
        if first.score is not None and not self._unsure[0] <= first.score <= self._unsure[1]:
            return _marked(first, escalated=False)

        errand = current_errand.get()
        if errand and errand.stopped_by:
            return _marked(_alone(first, errand.stopped_by), escalated=False)
        second = await self._hosted.answer(question, assignment)
        return _marked(replace(second, metadata=second.metadata | {"local_score": first.score}), escalated=True)

    async def _ask_locally(self, question: Question, assignment: Assignment) -> EvaluationResponse:
        # A template is the hosted judge's prompt, and may ask for anything. The local judge cannot speak for it.
        try:
            self._local.check(assignment)
        except UserError:
            return EvaluationResponse("unscored")
        return await self._local.answer(question, assignment)


def _alone(first: EvaluationResponse, stop: Stop) -> EvaluationResponse:
    """An unsure verdict stands. Leaving out just the hard answers would bend the pass rate more."""
    if first.verdict == "unscored":
        return EvaluationResponse("unscored", feedback=stop.words, reason=stop.reason)
    return replace(first, feedback=f"{first.feedback} {stop.words}")


def _marked(response: EvaluationResponse, *, escalated: bool) -> EvaluationResponse:
    return replace(response, metadata=response.metadata | {ESCALATED: escalated})
