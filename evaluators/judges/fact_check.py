"""Evaluators that ask whether documents support what an answer says."""

from collections.abc import Sequence
from typing import Any, Literal

from tallygate.accounting.errors import UserError
from tallygate.accounting.transcript import Document
from tallygate.evaluators.checks.citation_marks import find_citations, resolve, without_citations
from tallygate.evaluators.interface import EvaluationRequest, EvaluationResponse
from tallygate.evaluators.judges.chat_model import ChatModel
from tallygate.evaluators.judges.judged import Judged, joined, unreadable_language, without_a_judge
from tallygate.evaluators.judges.local import CannotRead, LocalJudge
from tallygate.evaluators.text import sentences

_Claim = tuple[str, Sequence[Document]]


class _Supported(Judged):
    _prompt = "fact_check"
    _required_placeholders = ("document", "claim")
    _works_locally = True

    def __init__(
        self,
        judge: ChatModel | LocalJudge,
        *,
        style: Literal["default", "minicheck"] = "default",
        max_claims: int = 40,
        **options: Any,
    ) -> None:
        super().__init__(judge, **options)
        if style not in ("default", "minicheck") or (style == "minicheck" and options.get("template")):
            raise UserError("the style is default, or minicheck with no template")
        self._is_minicheck = style == "minicheck"
        self._max_claims = max_claims

    async def _check(self, claim: str, documents: Sequence[Document], question: str) -> EvaluationResponse:
        if isinstance(self.judge, LocalJudge):
            return await _check_locally(self.judge, claim, documents, question)
        if not self._is_minicheck:
            return await self._ask(claim, document=joined(documents), claim=claim)
        # The model was trained on exactly two lines, so no text may start a line of its own.
        document = " ".join(" ".join(each.text for each in documents).split())
        message = {
            "role": "user",
            "content": f"Document: {document}\nClaim: {' '.join(without_citations(claim).split())}",
        }
        return await self._model_judge.ask([message], (document, claim), structured=False, strict=self._strict)

    async def _check_each(self, claims: Sequence[_Claim], question: str) -> EvaluationResponse:
        results = [
            (claim, await self._check(claim, documents, question)) for claim, documents in claims[: self._max_claims]
        ]
        unsupported = [claim for claim, result in results if result.verdict == "fail"]
        metadata = {"unsupported": unsupported, "claims": len(claims)}
        share = sum(result.passed for _, result in results) / len(claims)
        if unsupported:
            return EvaluationResponse("fail", share, _naming(unsupported), metadata)
        if unscored := next((result for _, result in results if not result.passed), None):
            return EvaluationResponse("unscored", None, unscored.feedback, metadata, unscored.reason)
        if len(results) < len(claims):
            feedback = f"Only the first {len(results)} of {len(claims)} sentences were checked."
            return EvaluationResponse("unscored", None, feedback, metadata, "too_many_claims")
        return EvaluationResponse("pass", 1.0, "Every sentence that was checked is supported.", metadata)


class FactCheck(_Supported):
    """Do the documents support the answer?"""

    name = "fact_check"

    def __init__(self, judge: ChatModel | LocalJudge, *, per_claim: bool = False, **options: Any) -> None:
        super().__init__(judge, **options)
        self._per_claim = per_claim

    async def evaluate(self, request: EvaluationRequest) -> EvaluationResponse:
        if not any(document.text.strip() for document in request.documents):
            return EvaluationResponse.not_applicable("There is no context to check against.")
        if settled := without_a_judge(request):
            return settled
        # The local judge works sentence by sentence anyway.
        claims = sentences(request.response) if self._per_claim and not isinstance(self.judge, LocalJudge) else []
        if claims:
            return await self._check_each([(claim, request.documents) for claim in claims], request.user_text)
        return await self._check(request.response, request.documents, request.user_text)


class CitationSupport(_Supported):
    """Does each cited document support the sentence that cites it?"""

    name = "citation_support"

    async def evaluate(self, request: EvaluationRequest) -> EvaluationResponse:
        if request.expectations.expect_refusal:
            return EvaluationResponse.not_applicable("A refusal was expected.")
        claims: list[_Claim] = []
        own_marks = {citation.text for citation in find_citations(request.response)}
        for sentence in sentences(request.response):
            cited = [resolve(mark, request.documents) for mark in find_citations(sentence) if mark.text in own_marks]
            documents = list(dict.fromkeys(document for found in cited for document in found.documents))
            if documents and without_citations(sentence).strip(" .。"):
                claims.append((sentence, documents))
        if not claims:
            return EvaluationResponse.not_applicable("No sentence cites a document that was given.")
        return await self._check_each(claims, request.user_text)


async def _check_locally(
    judge: LocalJudge, answer: str, documents: Sequence[Document], question: str
) -> EvaluationResponse:
    try:
        support = await judge.support([document.text for document in documents], without_citations(answer), question)
    except CannotRead as error:
        return unreadable_language(error)
    if support.score >= 0.5:
        return EvaluationResponse("pass", support.score, "The context supports the answer.", {"unsupported": []})
    as_written = {without_citations(sentence).strip(): sentence for sentence in sentences(answer)}
    unsupported = [as_written.get(sentence, sentence) for sentence, score in support.sentences if score < 0.5]
    return EvaluationResponse("fail", support.score, _naming(unsupported), {"unsupported": unsupported})


def _naming(unsupported: Sequence[str]) -> str:
    return "Not supported: " + (" | ".join(unsupported) or "the answer as a whole")
