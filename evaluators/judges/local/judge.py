"""The local judge as its callers see it."""

import copy
import json
import logging
from collections.abc import Sequence
from importlib.util import find_spec
from typing import NamedTuple, Self

from tallygate.accounting.errors import UserError
from tallygate.evaluators.checks.citation_marks import without_citations
from tallygate.evaluators.interface import EvaluationResponse, unscored, version_of
from tallygate.evaluators.judges.local.languages import CannotRead
from tallygate.evaluators.judges.local.process import ModelProcess
from tallygate.evaluators.judges.local.scoring import Reading, Weights, default_weights, score, sentence_scores
from tallygate.evaluators.judges.local.tunings import Tuning
from tallygate.evaluators.judges.questions import Assignment, IsRelevant, IsSupported, Question, naming_unsupported
from tallygate.evaluators.text import sentences

# Scores run from 0 to 1. This one and those above it mean yes.
PASS_MARK = 0.5
log = logging.getLogger(__name__)


class Support(NamedTuple):
    """How well documents support an answer: each sentence's score, and the lowest of them."""

    score: float
    sentences: list[tuple[str, float]]


class LocalJudge:
    """A judge that runs on this machine, and tells whether an answer is supported or relevant.

    `model` is "default", or the hub name or folder of an NLI classifier or a yes/no seq2seq model.
    """

    # Raise it when the method, a default model or its weights change: scores of different versions don't compare.
    version = "2"
    spends = False
    splits_claims = True

    def __init__(self, model: str = "default") -> None:
        if not all(find_spec(package) for package in ("torch", "transformers")):
            raise UserError("the local judge needs torch and transformers; in the checkout, run pip install '.[local]'")
        self.name = f"local:{model}"
        self._process = ModelProcess("tallygate.evaluators.judges.local.child", model)
        self._tuned: dict[str, Weights] = {}

    def tuned_by(self, tunings: Sequence[Tuning]) -> Self:
        """The same judge and process, with those of the tunings that were made for it."""
        own = [tuning for tuning in tunings if tuning.judge == self.name]
        if any(tuning.judge_version != self.version for tuning in own):
            log.warning("%s has changed since it was tuned; run `tallygate eval tune` again", self.name)
        tuned = copy.copy(self)
        tuned._tuned = {tuning.evaluator: tuning.weights for tuning in own if tuning.judge_version == self.version}
        return tuned

    def weights_for(self, evaluator: str) -> Weights:
        return self._tuned.get(evaluator, default_weights())

    def check(self, assignment: Assignment) -> None:
        if assignment.template is not None:
            raise _cannot_run("a template")
        if assignment.asks not in (IsSupported, IsRelevant):
            raise _cannot_run(assignment.evaluator)

    def version_for(self, assignment: Assignment) -> str:
        tuned = self._tuned.get(assignment.evaluator)
        return f"{self.version}-{version_of(json.dumps(tuned, sort_keys=True))}" if tuned else self.version

    async def answer(self, question: Question, assignment: Assignment) -> EvaluationResponse:
        if not isinstance(question, IsSupported | IsRelevant):
            raise _cannot_run(assignment.evaluator)
        try:
            reading = await self.read(question)
        except CannotRead as error:
            return unscored("unsupported_language", str(error))
        weights = self.weights_for(assignment.evaluator)
        if isinstance(question, IsSupported):
            return _on_support(_support(reading, weights), question.claim)
        return _on_relevance(score(reading, weights))

    async def read(self, question: IsSupported | IsRelevant) -> Reading:
        """Raises CannotRead for a language that the model does not know, and ModelError for a failure."""
        if isinstance(question, IsRelevant):
            return await self._read("relevance", question=question.query, answer=without_citations(question.response))
        texts = [document.text for document in question.documents]
        return await self._read(
            "support", documents=texts, answer=without_citations(question.claim), question=question.query
        )

    async def support(self, documents: Sequence[str], answer: str, question: str = "") -> Support:
        """Raises as `read` does."""
        reading = await self._read("support", documents=list(documents), answer=answer, question=question)
        return _support(reading, self.weights_for("fact_check"))

    async def relevance(self, question: str, answer: str) -> float:
        """How surely the answer addresses the question, rightly or not. Raises as `read` does."""
        return score(await self._read("relevance", question=question, answer=answer), self.weights_for("relevancy"))

    async def close(self) -> None:
        """Stops the models and fails the requests that wait. A later request starts them again."""
        await self._process.close()

    async def _read(self, task: str, **fields: object) -> Reading:
        return Reading(*await self._process.ask({"task": task, **fields}))


def _support(reading: Reading, weights: Weights) -> Support:
    return Support(score(reading, weights), list(sentence_scores(reading, weights).items()))


def _on_support(support: Support, answer: str) -> EvaluationResponse:
    if support.score >= PASS_MARK:
        feedback = "The context supports the answer." if support.sentences else "The answer makes no claim."
        return EvaluationResponse("pass", support.score, feedback, {"unsupported": []})

    # The models read each sentence without its citations. The user is shown it as it was written.
    as_written = {without_citations(sentence).strip(): sentence for sentence in sentences(answer)}
    failed = [sentence for sentence, sentence_score in support.sentences if sentence_score < PASS_MARK]
    unsupported = [as_written.get(sentence, sentence) for sentence in failed]
    return EvaluationResponse("fail", support.score, naming_unsupported(unsupported), {"unsupported": unsupported})


def _on_relevance(relevance: float) -> EvaluationResponse:
    if relevance >= PASS_MARK:
        return EvaluationResponse("pass", relevance, "The answer addresses the question.")
    return EvaluationResponse("fail", relevance, "The answer does not address the question.")


def _cannot_run(what: str) -> UserError:
    return UserError(f"a local judge cannot run {what}; give it a `judge` of its own")
