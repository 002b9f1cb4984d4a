"""The local judge as its callers see it."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import NamedTuple

from tallygate.accounting.errors import UserError
from tallygate.evaluators.checks.citation_marks import without_citations
from tallygate.evaluators.interface import EvaluationResponse, unscored
from tallygate.evaluators.judges.local.languages import CannotRead
from tallygate.evaluators.judges.local.process import ModelProcess
from tallygate.evaluators.judges.questions import Assignment, IsRelevant, IsSupported, Question, naming_unsupported
from tallygate.evaluators.text import sentences

# Scores run from 0 to 1. This one and those above it mean yes.
_PASS_MARK = 0.5


class Support(NamedTuple):
    """How well documents support an answer: each sentence's score, and the lowest of them."""

    score: float
    sentences: list[tuple[str, float]]


class LocalJudge:
    """A judge that runs on this machine, and tells whether an answer is supported or relevant.

    `model` is "default", or the hub name or folder of an NLI classifier or a yes/no seq2seq model.
    """

    # Raise it when the method, a prompt or a default model changes: scores of different versions don't compare.
    version = "1"
    spends = False
    splits_claims = True

    def __init__(self, model: str = "default") -> None:
        if not all(find_spec(package) for package in ("torch", "transformers")):
            raise UserError("the local judge needs torch and transformers; in the checkout, run pip install '.[local]'")
        self.name = f"local:{model}"
        self._process = ModelProcess("tallygate.evaluators.judges.local.child", model)

    def check(self, assignment: Assignment) -> None:
        if assignment.template is not None:
            raise _cannot_run("a template")
        if assignment.asks not in (IsSupported, IsRelevant):
            raise _cannot_run(assignment.evaluator)

    def version_for(self, assignment: Assignment) -> str:
        return self.version

    async def answer(self, question: Question, assignment: Assignment) -> EvaluationResponse:
        try:
            match question:
                case IsSupported():
                    return await self._is_supported(question)
                case IsRelevant():
                    return await self._is_relevant(question)
                case _:
                    raise _cannot_run(assignment.evaluator)
        except CannotRead as error:
            return unscored("unsupported_language", str(error))

    async def support(self, documents: Sequence[str], answer: str, question: str = "") -> Support:
        """Raises CannotRead for a language that the model does not know, and ModelError for a failure."""
        request = {"task": "support", "documents": list(documents), "answer": answer, "question": question}
        scored = [(sentence, score) for sentence, score in await self._process.ask(request)]
        return Support(min(score for _, score in scored), scored)

    async def relevance(self, question: str, answer: str) -> float:
        """How surely the answer addresses the question, rightly or not. Raises as `support` does."""
        return float(await self._process.ask({"task": "relevance", "question": question, "answer": answer}))

    async def close(self) -> None:
        """Stops the models and fails the requests that wait. A later request starts them again."""
        await self._process.close()

    async def _is_supported(self, question: IsSupported) -> EvaluationResponse:
        texts = [document.text for document in question.documents]
        support = await self.support(texts, without_citations(question.claim), question.query)
        if support.score >= _PASS_MARK:
            return EvaluationResponse("pass", support.score, "The context supports the answer.", {"unsupported": []})

        # The models read each sentence without its citations. The user is shown it as it was written.
        as_written = {without_citations(sentence).strip(): sentence for sentence in sentences(question.claim)}
        failed = [sentence for sentence, score in support.sentences if score < _PASS_MARK]
        unsupported = [as_written.get(sentence, sentence) for sentence in failed]
        return EvaluationResponse("fail", support.score, naming_unsupported(unsupported), {"unsupported": unsupported})

    async def _is_relevant(self, question: IsRelevant) -> EvaluationResponse:
        score = await self.relevance(question.query, without_citations(question.response))
        if score >= _PASS_MARK:
            return EvaluationResponse("pass", score, "The answer addresses the question.")
        return EvaluationResponse("fail", score, "The answer does not address the question.")


def _cannot_run(what: str) -> UserError:
    return UserError(f"a local judge cannot run {what}; give it a `judge` of its own")
