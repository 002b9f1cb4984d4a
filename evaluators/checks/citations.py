"""Checks an answer's citations, with no model."""

from collections.abc import Iterable, Sequence

from tallygate.accounting.transcript import Document
from tallygate.evaluators.checks.citation_marks import Citation, find_citations, resolve, source_name
from tallygate.evaluators.interface import NOT_APPLICABLE, EvaluationRequest, EvaluationResponse, unscored


class Citations:
    """Fails on a fabricated citation, on one outside `expected_sources`, and on none where one was expected."""

    name = "citations"

    async def evaluate(self, request: EvaluationRequest) -> EvaluationResponse:
        expectations = request.expectations
        if expectations.expect_refusal:
            return EvaluationResponse.not_applicable("A refusal was expected.")
        if request.tool_calls and not request.answer.strip():
            return EvaluationResponse.not_applicable("The model only called tools.")

        distinct = {citation.text: citation for citation in find_citations(request.answer)}
        if not distinct:
            return _check_uncited(expectations.expects_citation)
        citations = list(distinct.values())
        is_expected = expectations.expects_citation or expectations.expected_sources
        if not is_expected and not any(_can_be_checked(citation, request.documents) for citation in citations):
            feedback = "There are no documents, or none with ids, to check the citations against."
            return unscored(NOT_APPLICABLE, feedback, _nothing_found(citations))
        return _check(citations, request.documents, expectations.expected_sources)


def _can_be_checked(citation: Citation, documents: Sequence[Document]) -> bool:
    target = resolve(citation, documents)
    return target.is_fabricated or bool(target.documents)


def _nothing_found(citations: Sequence[Citation]) -> dict[str, object]:
    return {"citations": [each.text for each in citations], "fabricated": [], "unexpected": [], "coverage": None}


def _check_uncited(expects_citation: bool) -> EvaluationResponse:
    metadata = _nothing_found([])
    if expects_citation:
        return EvaluationResponse("fail", 0.0, "The answer cites nothing, and a citation was expected.", metadata)
    return unscored(NOT_APPLICABLE, "The answer cites nothing, and no citation was expected.", metadata)


def _check(citations: Sequence[Citation], documents: Sequence[Document], sources: Sequence[str]) -> EvaluationResponse:
    """`sources` are the expected ones. If there are none, any real document may be cited."""
    fabricated = []
    expected = []
    unexpected = []
    untraceable = []
    for citation in citations:
        target = resolve(citation, documents)
        names = _names_of(citation, target.documents)
        if target.is_fabricated:
            fabricated.append(citation.text)
        elif any(source.strip().casefold() in names for source in sources):
            expected.append(citation.text)
        elif _are_numbers(names) and not _are_numbers(sources):
            untraceable.append(citation.text)
        elif sources:
            unexpected.append(citation.text)

    metadata = {
        "citations": [citation.text for citation in citations],
        "fabricated": fabricated,
        "unexpected": unexpected,
        "coverage": len(expected) / len(citations) if sources else None,
    }
    if fabricated or unexpected:
        share_good = 1 - (len(fabricated) + len(unexpected)) / len(citations)
        return EvaluationResponse("fail", share_good, _naming_faults(fabricated, unexpected), metadata)
    if untraceable:
        feedback = "The documents have no ids, so numbered citations cannot be matched to the expected sources."
        return unscored("no_document_ids", feedback, metadata)
    return EvaluationResponse("pass", 1.0, "No citation is fabricated or unexpected.", metadata)


def _names_of(citation: Citation, cited: Sequence[Document]) -> set[str]:
    """All that an expected source may call it: its label and its documents' ids, with and without passage numbers."""
    ids = [citation.label, *(document.id for document in cited if document.id)]
    return {each.casefold() for each in ids} | {source_name(each) for each in ids}


def _are_numbers(names: Iterable[str]) -> bool:
    return all(name.isdecimal() for name in names)


def _naming_faults(fabricated: Sequence[str], unexpected: Sequence[str]) -> str:
    faults = []
    if fabricated:
        faults.append(f"Not among the documents: {', '.join(fabricated)}.")
    if unexpected:
        faults.append(f"Not an expected source: {', '.join(unexpected)}.")
    return " ".join(faults)
