"""Evaluators that put one question about the answer to a judge."""

from collections.abc import Sequence
from typing import Any, ClassVar

from tallygate.accounting.errors import UserError
from tallygate.evaluators.interface import EvaluationRequest, EvaluationResponse
from tallygate.evaluators.judges.chat_judge import as_judge
from tallygate.evaluators.judges.chat_model import ChatModel
from tallygate.evaluators.judges.local import LocalJudge
from tallygate.evaluators.judges.questions import (
    Assignment,
    IsRelevant,
    IsSame,
    Judge,
    MeetsCriterion,
    PromptLanguage,
    PromptStyle,
    Question,
)
from tallygate.evaluators.judges.word_match import WordMatch

ONLY_CALLED_TOOLS = "The model only called tools."


class Judged:
    """An evaluator that asks a judge. A subclass names its kind of question, and has `evaluate` call `_ask`."""

    name: str
    _asks: ClassVar[type[Question]]
    _style: PromptStyle = "default"

    def __init__(
        self,
        judge: ChatModel | Judge,
        *,
        template: str | None = None,
        delimiters: Sequence[str] = ("{", "}"),
        strict: bool = False,
        language: PromptLanguage = "auto",
        max_tokens: int = 1024,
    ) -> None:
        if language not in ("auto", "en", "zh"):
            raise UserError(f"there are no prompts in {language!r}; use auto, en or zh, or give a template")
        self.judge = judge
        """As it was given, which may be a bare chat model."""
        self._judge = as_judge(judge)
        self._assignment = Assignment(
            evaluator=self.name,
            asks=self._asks,
            template=template,
            delimiters=delimiters,
            strict=strict,
            language=language,
            max_tokens=max_tokens,
            style=self._style,
        )
        self._judge.check(self._assignment)

    @property
    def version(self) -> str:
        """Changes with the judge's prompts or method. The panel adds the options and the judge's name to it."""
        return self._judge.version_for(self._assignment)

    async def _ask(self, question: Question) -> EvaluationResponse:
        return await self._judge.answer(question, self._assignment)


class Relevancy(Judged):
    """Does the answer address the question, in line with the context?"""

    name = "relevancy"
    _asks = IsRelevant

    async def evaluate(self, request: EvaluationRequest) -> EvaluationResponse:
        if settled := without_a_judge(request):
            return settled
        if not request.user_text.strip():
            return EvaluationResponse.not_applicable("There is no question.")
        question = IsRelevant(query=request.user_text, documents=request.documents, response=request.answer)
        return await self._ask(question)


class Correctness(Judged):
    """Does the answer agree with a reference answer? With no judge, or the local one, their words are compared."""

    name = "correctness"
    _asks = IsSame

    def __init__(self, judge: ChatModel | Judge | None = None, **options: Any) -> None:
        super().__init__(WordMatch() if judge is None or isinstance(judge, LocalJudge) else judge, **options)

    async def evaluate(self, request: EvaluationRequest) -> EvaluationResponse:
        reference = request.expectations.reference
        if not reference:
            return EvaluationResponse.not_applicable("There is no reference answer.")
        if settled := without_a_judge(request):
            return settled
        question = IsSame(query=request.user_text, reference=reference, response=request.answer)
        return await self._ask(question)


class Rubric(Judged):
    """Does the answer meet a criterion in the user's own words?"""

    name = "rubric"
    _asks = MeetsCriterion

    def __init__(self, judge: ChatModel | Judge, *, criterion: str = "", **options: Any) -> None:
        super().__init__(judge, **options)
        has_criterion = bool(criterion.strip())
        has_template = self._assignment.template is not None
        if has_criterion == has_template:
            raise UserError('give it either a `criterion`, such as "The answer is polite.", or a `template`')
        self._criterion = criterion

    async def evaluate(self, request: EvaluationRequest) -> EvaluationResponse:
        if settled := without_a_judge(request):
            return settled
        question = MeetsCriterion(
            query=request.user_text, documents=request.documents, response=request.answer, criterion=self._criterion
        )
        return await self._ask(question)


def without_a_judge(request: EvaluationRequest) -> EvaluationResponse | None:
    """The result, where there is no answer to judge."""
    if request.expectations.expect_refusal:
        return EvaluationResponse.not_applicable("A refusal was expected.")
    if request.answer.strip():
        return None
    if request.tool_calls:
        return EvaluationResponse.not_applicable(ONLY_CALLED_TOOLS)
    return EvaluationResponse("fail", 0.0, "The answer is empty.")
