"""Checks an answer's citations, with no model."""

from collections.abc import Sequence

from tallygate.accounting.transcript import Document
from tallygate.evaluators.checks.citation_marks import Citation, find_citations, resolve, source_name
from tallygate.evaluators.interface import EvaluationRequest, EvaluationResponse


class Citations:
    """Fails on a fabricated citation, on one outside `expected_sources`, and on none where one was expected."""

    name = "citations"

    async def evaluate(self, request: EvaluationRequest) -> EvaluationResponse:
        expectations = request.expectations
        if expectations.expect_refusal:
            return EvaluationResponse.not_applicable("A refusal was expected.")
        if request.tool_calls and not request.response.strip():
            return EvaluationResponse.not_applicable("The model only called tools.")
        citations = list({citation.text: citation for citation in find_citations(request.response)}.values())
        if not citations:
            metadata: dict[str, object] = {"citations": [], "fabricated": [], "unexpected": [], "coverage": None}
            if expectations.expects_citation:
                return EvaluationResponse(
                    "fail", 0.0, "The answer cites nothing, and a citation was expected.", metadata
                )
            return EvaluationResponse("pass", 1.0, "The answer cites nothing, and no citation was expected.", metadata)
        return _judged(citations, request.documents, expectations.expected_sources)


def _judged(
    citations: Sequence[Citation], documents: Sequence[Document], expected: Sequence[str]
) -> EvaluationResponse:
    fabricated = [citation.text for citation in citations if resolve(citation, documents).is_fabricated]
    hits = {citation.text: _is_expected(citation, documents, expected) for citation in citations if expected}
    unexpected = [text for text, hit in hits.items() if hit is False and text not in fabricated]
    good = 1 - len(fabricated + unexpected) / len(citations)
    metadata = {
        "citations": [citation.text for citation in citations],
        "fabricated": fabricated,
        "unexpected": unexpected,
        "coverage": sum(bool(hit) and text not in fabricated for text, hit in hits.items()) / len(hits)
        if hits
        else None,
    }
    faults = {"Not among the documents": fabricated, "Not an expected source": unexpected}
    if feedback := " ".join(f"{fault}: {', '.join(texts)}." for fault, texts in faults.items() if texts):
        return EvaluationResponse("fail", good, feedback, metadata)
    if None in hits.values():
        feedback = "The documents have no ids, so numbered citations cannot be matched to the expected sources."
        return EvaluationResponse("unscored", None, feedback, metadata, "no_document_ids")
    return EvaluationResponse("pass", 1.0, "No citation is fabricated or unexpected.", metadata)


def _is_expected(citation: Citation, documents: Sequence[Document], expected: Sequence[str]) -> bool | None:
    """None if there is no telling which source a number means."""
    ids = [citation.text[1:-1], *(document.id for document in resolve(citation, documents).documents if document.id)]
    names = {name for id_ in ids for name in (id_.casefold(), source_name(id_))}
    if any(source.strip().casefold() in names for source in expected):
        return True
    return None if all(name.isdecimal() for name in names) and not all(map(str.isdecimal, expected)) else False
