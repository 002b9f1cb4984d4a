"""Finds `[N]`, `[Source N]`, `[name#N]` and the like in an answer, and the documents that they point at."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tallygate.accounting.transcript import Document

# One character for one, so that places in the text stay the same.
_HALF_WIDTH = str.maketrans("［］【】＃，、；０１２３４５６７８９", "[][]#,,,0123456789")
# A model's thinking, a block of code and code within a line cite nothing.
_CODE = re.compile(r"\A.*</think>|(```|~~~).*?(?:\1|\Z)|`[^`\n]*`", re.DOTALL)
_DOCUMENT_WORD = "(?:source|doc(?:ument)?|passage)s?|来源|文档|资料"
_ANY_WORD = (
    f"{_DOCUMENT_WORD}|(?:ref(?:erence)?|cit(?:e|ation)|context|chunk|snippet|excerpt|result|web ?page)s?|src|id"
    "|参考(?:资料|文献)?|引用|文献|片段|段落"
)
# Round brackets cite only with a word for a document, as in "(Source 3)".
_BRACKETS = re.compile(
    rf"\[(?P<square>[^\[\]\n]{{1,300}})\]|[(（](?P<round>(?:{_DOCUMENT_WORD})[ :：#]*\d[^()（）\n]{{0,80}})[)）]",
    re.IGNORECASE,
)
# One item between brackets: `3`, `^3`, `3-5`, `Source 3`, `doc3`, `3†source`, `name#3` or `Source: name#3`.
_ITEM = re.compile(
    rf"\s*(?:\^?(?P<word>{_ANY_WORD})(?:\.|[ _-]id)?(?:[ _:：=-]*|[ :：]+#)(?=\d+(?![^\s†–-]))"
    r"|(?:source|来源)[:：]\s*)?"
    r"(?:(?P<name>[^#]*[^#\s])#(?P<passage>\d{1,6})|[\^#]?(?P<first>\d{1,3}))"
    r"(?:\s*[-–]\s*(?P<last>\d{1,3}))?(?:†.*)?\\?\s*",
    re.IGNORECASE,
)
# A page or a title after a document's number, as in `Source 3, p. 12` or `Source 3: hours.md`.
_WITH_DETAIL = re.compile(
    rf"(?P<cited>(?:{_ANY_WORD})[ _:：#-]*\d{{1,3}})(?:[:：] ?\D.*|, ?(?:pp?\.|pages?|section|§|第) ?\d[^,;]*)",
    re.IGNORECASE,
)
_BETWEEN_ITEMS = re.compile(r",? and |[,;&和]")
# OpenAI's file search writes the message's place, the result's place from 0, and the file's name or "source".
_SEARCH_RESULT = re.compile(r"\d+:(?P<place>\d{1,2})†(?P<file>.*)")
_NUMBERED_ID = re.compile(rf"(?:{_ANY_WORD})[ _-]*(\d{{1,6}})", re.IGNORECASE)
_WIDEST_RANGE = 20
# What follows the brackets of a Markdown link, or of its definition.
_LINK_TAIL = re.compile(r"\([^\s)]*(?:\s+\"[^\"]*\")?\)|:\s*<?\w+://")
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_.]*\Z")
_CODE_NAME = re.compile(r"[a-z]|.*_.*|[a-z]{2,}[A-Z].*|\w+\.\w+|arr|array|args|argv|nums|lst|vec")
_ASSIGNMENT_OR_ATTRIBUTE = re.compile(r"\s*=|\.[a-z_]+\b")
# How many characters on either side of the brackets are searched for signs of code.
_LOOK_BEHIND = 40
_LOOK_AHEAD = 20


class Citation(NamedTuple):
    """One cited passage. `start` and `end` are those of its brackets, which may hold other citations too."""

    name: str | None
    number: int
    start: int
    end: int
    has_word: bool = False
    """It is written like `[doc3]`, which may be a document's very id."""

    @property
    def label(self) -> str:
        return f"{self.name}#{self.number}" if self.name else str(self.number)

    @property
    def text(self) -> str:
        return f"[{self.label}]"


class Target(NamedTuple):
    """What a citation points at."""

    documents: list[Document]
    is_fabricated: bool = False
    """False too where that cannot be known."""


def find_citations(answer: str) -> list[Citation]:
    without_code = _CODE.sub(lambda code: " " * len(code[0]), answer)
    text = without_code.translate(_HALF_WIDTH)
    citations: list[Citation] = []
    for brackets in _BRACKETS.finditer(text):
        items = _items(_content(brackets))
        if not items:
            continue
        # Links and code are never written with full-width brackets.
        is_ascii = answer[brackets.start()] == "["
        follows_citation = bool(citations) and citations[-1].end == brackets.start()
        if is_ascii and (_is_link(text, brackets, follows_citation) or _is_index_in_code(text, brackets)):
            continue
        citations += _citations_of(items, brackets)
    return citations


def without_citations(answer: str) -> str:
    spans = sorted({(citation.start, citation.end) for citation in find_citations(answer)})
    pieces = []
    position = 0
    for start, end in spans:
        pieces.append(answer[position:start].rstrip(" "))
        position = end
    pieces.append(answer[position:])
    return "".join(pieces)


def source_name(document_id: str) -> str:
    """An id without its passage number, in a form for comparing."""
    return re.sub(r"#\d+$", "", document_id.translate(_HALF_WIDTH)).strip().casefold()


def resolve(citation: Citation, documents: Sequence[Document]) -> Target:
    exact = _with_id(citation.label, documents)
    if exact:
        return Target(exact)
    if citation.name is None:
        numbered = [(_NUMBERED_ID.fullmatch(document.id or ""), document) for document in documents]
        if citation.has_word and any(found for found, _ in numbered):
            cited = [document for found, document in numbered if found and int(found[1]) == citation.number]
            return Target(cited, is_fabricated=not cited)
        return _by_place(citation.number, documents)
    # A document with a bare name holds all of its passages.
    whole = _with_id(citation.name, documents)
    if whole:
        return Target(whole)
    has_names = any(document.id and not document.id.isdecimal() for document in documents)
    is_in_text = any(citation.name in document.text for document in documents if not document.id)
    return Target([], is_fabricated=has_names and not is_in_text)


def _content(brackets: re.Match[str]) -> str:
    content = brackets["square"] or brackets["round"]
    result = _SEARCH_RESULT.fullmatch(content)
    if result is None:
        return content
    number = int(result["place"]) + 1
    return f"{result['file']}#{number}" if "." in result["file"] else str(number)


def _items(content: str) -> list[re.Match[str]]:
    """The items between a pair of brackets, or none if anything else stands there."""
    # A name may hold a comma.
    if content.count("#") + content.count("†") == 1 and (whole := _ITEM.fullmatch(content)):
        return [whole]
    items = []
    bare = ";".join(map(_without_detail, content.split(";")))
    for part in _BETWEEN_ITEMS.split(bare):
        item = _ITEM.fullmatch(part)
        if item is None:
            return []
        items.append(item)
    is_interval = len(items) > 1 and any(item["first"] == "0" for item in items)  # Such as [0, 100].
    return [] if is_interval and not items[0]["word"] else items


def _without_detail(item: str) -> str:
    detailed = _WITH_DETAIL.fullmatch(item.strip())
    return detailed["cited"] if detailed else item


def _citations_of(items: Sequence[re.Match[str]], brackets: re.Match[str]) -> list[Citation]:
    citations = []
    name = None
    for item in items:
        # A name carries on to the numbers after it, as in [a.md#3, 4].
        name = item["name"] or name
        first = int(item["passage"] or item["first"])
        last = max(first, int(item["last"] or first))
        for number in range(first, min(last, first + _WIDEST_RANGE) + 1):
            citations.append(Citation(name, number, brackets.start(), brackets.end(), has_word=bool(items[0]["word"])))
    return citations


def _is_link(text: str, brackets: re.Match[str], follows_citation: bool) -> bool:
    """As in `[1](url)`, `[1]: url` and `[the policy][1]`."""
    if _LINK_TAIL.match(text, brackets.end()):
        return True
    return text.endswith("]", 0, brackets.start()) and not follows_citation


def _is_index_in_code(text: str, brackets: re.Match[str]) -> bool:
    """Prose has "the policy[1]" too, so the word, the index or what follows must look like code."""
    index = _content(brackets)
    before = text[max(0, brackets.start() - _LOOK_BEHIND) : brackets.start()]
    after = text[brackets.end() : brackets.end() + _LOOK_AHEAD]
    word = _IDENTIFIER.search(before)
    if "#" in index or word is None or word[0].endswith("."):
        return False
    return index == "0" or bool(_CODE_NAME.fullmatch(word[0]) or _ASSIGNMENT_OR_ATTRIBUTE.match(after))


def _with_id(wanted: str, documents: Sequence[Document]) -> list[Document]:
    return [
        document
        for document in documents
        if document.id and document.id.translate(_HALF_WIDTH).casefold() == wanted.casefold()
    ]


def _by_place(number: int, documents: Sequence[Document]) -> Target:
    """A number that is no document's id counts the documents, unless they have numbers of their own."""
    if any(document.id and document.id.isdecimal() for document in documents):
        return Target([], is_fabricated=True)
    if 1 <= number <= len(documents):
        return Target([documents[number - 1]])
    if not documents:
        return Target([])
    most_passages = sum(_most_passages(document) for document in documents)
    return Target([], is_fabricated=not 1 <= number <= most_passages)


def _most_passages(document: Document) -> int:
    """Text taken from a prompt has no id, and each of its lines may be a passage."""
    if document.id:
        return 1
    return len(re.split(r"\n\s*", document.text.strip()))
