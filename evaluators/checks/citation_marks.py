"""Finds `[N]` and `[name#N]` in an answer, and the documents that they point at."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tallygate.accounting.transcript import Document

# One character for one, so that places in the text stay the same.
_HALF_WIDTH = str.maketrans("［］【】＃，、；０１２３４５６７８９", "[][]#,,,0123456789")
_CODE = re.compile(r"\A.*</think>|(```|~~~).*?(?:\1|\Z)|`[^`\n]*`", re.DOTALL)
_BRACKETS = re.compile(r"\[([^\[\]\n]{1,300})\]")
_ITEM = re.compile(
    r"\s*(?:(?:[Ss]ource|来源)[:：]\s*)?(?:(?P<name>[^#]*[^#\s])#(?P<passage>\d{1,6})|\^?(?P<first>\d{1,3}))"
    r"(?:\s*[-–]\s*(?P<last>\d{1,3}))?\\?\s*"
)
_LINK_TAIL = re.compile(r"\([^\s)]*(?:\s+\"[^\"]*\")?\)|:\s*<?\w+://")
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_.]*\Z")
_CODE_NAME = re.compile(r"[a-z]|.*_.*|[a-z]{2,}[A-Z].*|\w+\.\w+|arr|array|args|argv|nums|lst|vec")


class Citation(NamedTuple):
    name: str | None
    number: int
    start: int
    end: int

    @property
    def text(self) -> str:
        return f"[{self.name}#{self.number}]" if self.name else f"[{self.number}]"


class Target(NamedTuple):
    documents: list[Document]
    is_fabricated: bool = False
    """False too where that cannot be known."""


def find_citations(answer: str) -> list[Citation]:
    text = _CODE.sub(lambda code: " " * len(code[0]), answer).translate(_HALF_WIDTH)
    citations: list[Citation] = []
    for found in _BRACKETS.finditer(text):
        whole = _ITEM.fullmatch(found[1]) if found[1].count("#") == 1 else None
        items = [whole] if whole else [_ITEM.fullmatch(item) for item in re.split("[,;]", found[1])]
        follows_citation = bool(citations) and citations[-1].end == found.start()
        is_ascii = answer[found.start()] == "["
        if not all(items) or (is_ascii and _is_link_or_code(text, found, follows_citation)):
            continue
        if len(items) > 1 and any(item and item["first"] == "0" for item in items):  # a range such as [0, 100]
            continue
        name = None
        for item in filter(None, items):
            name = item["name"] or name  # [a.md#3, 4]
            first = int(item["passage"] or item["first"])
            last = max(first, min(int(item["last"] or first), first + 20))
            citations += [Citation(name, number, *found.span()) for number in range(first, last + 1)]
    return citations


def without_citations(answer: str) -> str:
    pieces, start = [], 0
    for begin, end in dict.fromkeys((citation.start, citation.end) for citation in find_citations(answer)):
        pieces.append(answer[start:begin].rstrip(" "))
        start = end
    return "".join([*pieces, answer[start:]])


def source_name(document_id: str) -> str:
    return re.sub(r"#\d+$", "", document_id.translate(_HALF_WIDTH)).strip().casefold()


def resolve(citation: Citation, documents: Sequence[Document]) -> Target:
    ids = [(document.id or "").translate(_HALF_WIDTH).casefold() for document in documents]
    if exact := [
        document for document, id_ in zip(documents, ids, strict=True) if id_ == citation.text[1:-1].casefold()
    ]:
        return Target(exact)
    if citation.name is None:
        return _by_place(citation.number, documents, ids)
    # A document with a bare name holds all of its passages.
    whole = [document for document, id_ in zip(documents, ids, strict=True) if id_ == citation.name.casefold()]
    has_names = any(id_ and not id_.isdecimal() for id_ in ids)
    is_in_text = any(citation.name in document.text for document in documents if not document.id)
    return Target(whole, is_fabricated=has_names and not whole and not is_in_text)


def _by_place(number: int, documents: Sequence[Document], ids: Sequence[str]) -> Target:
    if any(id_.isdecimal() for id_ in ids):
        return Target([], is_fabricated=True)
    if 1 <= number <= len(documents):
        return Target([documents[number - 1]])
    # Text taken from a prompt may be several passages in one.
    passages = sum(1 if document.id else len(re.split(r"\n\s*", document.text.strip())) for document in documents)
    return Target([], is_fabricated=bool(documents) and not 1 <= number <= passages)


def _is_link_or_code(text: str, found: re.Match[str], follows_citation: bool) -> bool:
    before = text[max(0, found.start() - 40) : found.start()]
    if _LINK_TAIL.match(text, found.end()) or (before.endswith("]") and not follows_citation):
        return True
    # Prose has "the policy[1]" too, so the word or the index must look like code.
    if "#" in found[1] or not (word := _IDENTIFIER.search(before)) or word[0].endswith("."):
        return False
    return found[1] == "0" or bool(
        _CODE_NAME.fullmatch(word[0]) or re.match(r"\s*=|\.[a-z_]+\b", text[found.end() : found.end() + 20])
    )
