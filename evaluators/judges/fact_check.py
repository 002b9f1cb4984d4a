"""Evaluators that ask whether documents support what an answer says."""

from collections.abc import Sequence
from typing import Any

from tallygate.accounting.errors import UserError
from tallygate.accounting.transcript import Document
from tallygate.evaluators.checks.citation_marks import find_citations, resolve, without_citations
from tallygate.evaluators.interface import EvaluationRequest, EvaluationResponse, unscored
from tallygate.evaluators.judges.chat_model import ChatModel
from tallygate.evaluators.judges.escalating import ESCALATED
from tallygate.evaluators.judges.judged import Judged, without_a_judge
from tallygate.evaluators.judges.questions import IsSupported, Judge, PromptStyle, naming_unsupported
from tallygate.evaluators.text import sentences


class _Supported(Judged):
    """What the two evaluators share: their options, and making one verdict from those on several sentences."""

    _asks = IsSupported

    def __init__(
        self, judge: ChatModel | Judge, *, style: PromptStyle = "default", max_claims: int = 40, **options: Any
    ) -> None:
        self._style = style
        self._max_claims = max_claims
        super().__init__(judge, **options)
        if style not in ("default", "minicheck") or (style == "minicheck" and options.get("template")):
            raise UserError("the style is default, or minicheck with no template")

    async def _ask_each(self, questions: Sequence[IsSupported]) -> EvaluationResponse:
        """One unsupported sentence fails the answer. It passes only if every sentence was checked and passed."""
        asked = questions[: self._max_claims]
        results = [await self._ask(question) for question in asked]
        unsupported = [
            question.claim for question, result in zip(asked, results, strict=True) if result.verdict == "fail"
        ]
        metadata = {"unsupported": unsupported, "claims": len(questions)}
        if any(ESCALATED in result.metadata for result in results):
            metadata[ESCALATED] = any(result.metadata.get(ESCALATED) for result in results)

        if unsupported:
            share_supported = sum(result.passed for result in results) / len(questions)
            return EvaluationResponse("fail", share_supported, naming_unsupported(unsupported), metadata)
        for result in results:
            if result.verdict == "unscored":
                return unscored(result.reason, result.feedback, metadata)
        if len(asked) < len(questions):
            feedback = f"Only the first {len(asked)} of {len(questions)} sentences were checked."
            return unscored("too_many_claims", feedback, metadata)
        return EvaluationResponse("pass", 1.0, "Every sentence that was checked is supported.", metadata)


class FactCheck(_Supported):
    """Do the documents support the answer?"""

    name = "fact_check"

    def __init__(self, judge: ChatModel | Judge, *, per_claim: bool = False, **options: Any) -> None:
        super().__init__(judge, **options)
        self._per_claim = per_claim

    async def evaluate(self, request: EvaluationRequest) -> EvaluationResponse:
        if not any(document.text.strip() for document in request.documents):
            return EvaluationResponse.not_applicable("There is no context to check against.")
        if settled := without_a_judge(request):
            return settled

        def is_supported(claim: str) -> IsSupported:
            return IsSupported(query=request.user_text, documents=request.documents, claim=claim)

        if self._per_claim and not self._judge.splits_claims:
            questions = [is_supported(sentence) for sentence in sentences(request.answer)]
            if questions:
                return await self._ask_each(questions)
        return await self._ask(is_supported(request.answer))


class CitationSupport(_Supported):
    """Does each cited document support the sentence that cites it?"""

    name = "citation_support"

    async def evaluate(self, request: EvaluationRequest) -> EvaluationResponse:
        if request.expectations.expect_refusal:
            return EvaluationResponse.not_applicable("A refusal was expected.")

        # Taken alone, a line from a block of code can seem to cite. Only the whole answer shows which marks do.
        real_marks = {citation.text for citation in find_citations(request.answer)}
        questions = []
        for sentence in sentences(request.answer):
            cited = _cited_by(sentence, real_marks, request.documents)
            if cited and _says_something(sentence):
                questions.append(IsSupported(query=request.user_text, documents=cited, claim=sentence))
        if not questions:
            return EvaluationResponse.not_applicable("No sentence cites a document that was given.")
        return await self._ask_each(questions)


def _cited_by(sentence: str, real_marks: set[str], documents: Sequence[Document]) -> list[Document]:
    """Each document once, in the order of the citations."""
    cited: list[Document] = []
    for citation in find_citations(sentence):
        if citation.text in real_marks:
            cited += resolve(citation, documents).documents
    return list(dict.fromkeys(cited))


def _says_something(sentence: str) -> bool:
    return bool(without_citations(sentence).strip(" .。"))
