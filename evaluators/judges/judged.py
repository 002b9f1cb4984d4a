"""Evaluators that put one question about the answer to a judge."""

import hashlib
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from tallygate.accounting.errors import UserError
from tallygate.accounting.transcript import Document
from tallygate.evaluators.checks.citation_marks import without_citations
from tallygate.evaluators.interface import EvaluationRequest, EvaluationResponse
from tallygate.evaluators.judges import templates
from tallygate.evaluators.judges.chat_model import ChatModel
from tallygate.evaluators.judges.local import CannotRead, LocalJudge
from tallygate.evaluators.judges.model_judge import ModelJudge
from tallygate.evaluators.text import is_chinese

Language = Literal["auto", "en", "zh"]


class Judged:
    """The options that all such evaluators share."""

    name: str
    _prompt: ClassVar[str]
    _required_placeholders: ClassVar[tuple[str, ...]]
    _optional_placeholders: ClassVar[tuple[str, ...]] = ()
    _works_locally: ClassVar[bool] = False

    def __init__(
        self,
        judge: ChatModel | LocalJudge,
        *,
        template: str | None = None,
        delimiters: Sequence[str] = ("{", "}"),
        strict: bool = False,
        language: Language = "auto",
        max_tokens: int = 1024,
    ) -> None:
        if language not in ("auto", "en", "zh"):
            raise UserError(f"there are no prompts in {language!r}; use auto, en or zh, or give a template")
        self.judge = judge
        if not isinstance(judge, LocalJudge):
            self._model_judge = ModelJudge(judge, max_tokens)
        elif template or not self._works_locally:
            raise UserError(
                f"a local judge cannot run {'a template' if template else self.name}; give it a `judge` of its own"
            )
        self._strict = strict
        self._language = language
        self._template = None
        if template is not None:
            self._template = templates.Template(
                template, delimiters, self._required_placeholders, self._optional_placeholders
            )

    @property
    def version(self) -> str:
        """Changes with the built-in prompts. The options and the judge are added to it where scores are stored."""
        if isinstance(self.judge, LocalJudge):
            return self.judge.version
        names = (self._prompt, "fences", "reply_json", "reply_word")
        prompts = "".join(templates.prompt_text(name, language) for name in names for language in ("en", "zh"))
        return hashlib.sha256(prompts.encode()).hexdigest()[:12]

    def _instructions(self, language: str) -> str:
        return templates.prompt_text(self._prompt, language)

    async def _ask(self, answer: str, **fields: str) -> EvaluationResponse:
        language = self._language if self._language != "auto" else "zh" if is_chinese(answer) else "en"
        if self._template:
            messages = self._template.render(fields, language)
        else:
            given = {name: text for name, text in fields.items() if text}
            reply_format = "reply_word" if self._strict else "reply_json"
            messages = templates.built_in(self._instructions(language), given, language, reply_format)
        structured = not self._strict and not self._template
        return await self._model_judge.ask(messages, fields.values(), structured=structured, strict=self._strict)


class Relevancy(Judged):
    """Does the answer address the question, in line with the context?"""

    name = _prompt = "relevancy"
    _required_placeholders = ("query", "response")
    _optional_placeholders = ("context",)
    _works_locally = True

    async def evaluate(self, request: EvaluationRequest) -> EvaluationResponse:
        if settled := without_a_judge(request):
            return settled
        if not request.user_text.strip():
            return EvaluationResponse.not_applicable("There is no question.")
        if not isinstance(self.judge, LocalJudge):
            return await self._ask(request.response, **_fields(request))
        try:
            score = await self.judge.relevance(request.user_text, without_citations(request.response))
        except CannotRead as error:
            return unreadable_language(error)
        feedback = f"The answer {'addresses' if score >= 0.5 else 'does not address'} the question."
        return EvaluationResponse("pass" if score >= 0.5 else "fail", score, feedback)


class Correctness(Judged):
    """Does the answer agree with a reference answer?"""

    name = _prompt = "correctness"
    _required_placeholders = ("reference", "response")
    _optional_placeholders = ("query",)

    async def evaluate(self, request: EvaluationRequest) -> EvaluationResponse:
        if not (reference := request.expectations.reference):
            return EvaluationResponse.not_applicable("There is no reference answer.")
        fields = {"query": request.user_text, "reference": reference, "response": request.response}
        return without_a_judge(request) or await self._ask(request.response, **fields)


class Rubric(Judged):
    """Does the answer meet a criterion in the user's own words?"""

    name = _prompt = "rubric"
    _required_placeholders = ("response",)
    _optional_placeholders = ("query", "context")

    def __init__(self, judge: ChatModel, *, criterion: str = "", **options: Any) -> None:
        super().__init__(judge, **options)
        if bool(criterion.strip()) == bool(self._template):
            raise UserError('give it either a `criterion`, such as "The answer is polite.", or a `template`')
        self._criterion = criterion

    async def evaluate(self, request: EvaluationRequest) -> EvaluationResponse:
        return without_a_judge(request) or await self._ask(request.response, **_fields(request))

    def _instructions(self, language: str) -> str:
        return f"{super()._instructions(language)}\n{self._criterion}"


def _fields(request: EvaluationRequest) -> dict[str, str]:
    return {"query": request.user_text, "context": joined(request.documents), "response": request.response}


def unreadable_language(error: CannotRead) -> EvaluationResponse:
    return EvaluationResponse("unscored", feedback=str(error), reason="unsupported_language")


def without_a_judge(request: EvaluationRequest) -> EvaluationResponse | None:
    """The result, where there is no answer to judge."""
    if request.expectations.expect_refusal:
        return EvaluationResponse.not_applicable("A refusal was expected.")
    if request.response.strip():
        return None
    if request.tool_calls:
        return EvaluationResponse.not_applicable("The model only called tools.")
    return EvaluationResponse("fail", 0.0, "The answer is empty.")


def joined(documents: Sequence[Document]) -> str:
    return "\n\n".join(f"[{document.id}] {document.text}" if document.id else document.text for document in documents)
