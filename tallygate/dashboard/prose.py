"""Models' Markdown as HTML that can do nothing: emphasis, lists, tables and code, with all else left as text."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape

Pieces = Sequence[tuple[str, bool]]
"""A text in order, each piece with whether it is marked."""

# Parsing takes time, and a page may hold many texts.
_LONGEST = 20_000
_READ_FOR_EXCERPT = 8
# Links and images stay as they were written: the judge saw their addresses, and nothing is fetched or followed.
_PARSER = (
    MarkdownIt("commonmark", {"html": False, "breaks": True})
    .enable(["table", "strikethrough"])
    .disable(["link", "image", "autolink", "reference", "entity"])
)
_WRAPPERS = {
    "text": "{}",
    "code_inline": "<code>{}</code>",
    "code_block": "<pre>{}</pre>",
    "fence": "<pre>{}</pre>",
}
_PLAIN_TOKENS = {"paragraph_open", "paragraph_close", "text", "softbreak"}
# What a sentence has in common with its rendering, even if it begins or ends within some markup.
_LETTER = re.compile(r"[^\s*_`~|#>\\]")


def rendered(pieces: Pieces) -> Markup | None:
    """None where the source shows it better: it has no Markdown, is very long, or would lose a mark."""
    source = "".join(piece for piece, _ in pieces)
    if len(source) > _LONGEST:
        return None
    tokens = list(_tokens(source))
    if all(token.type in _PLAIN_TOKENS for token in tokens):
        return None
    is_marked = _marks(_text_of(tokens), [piece for piece, marked in pieces if marked])
    if is_marked is None:
        return None
    html = []
    start = 0
    for token in tokens:
        if token.type in _WRAPPERS:
            end = start + len(token.content)
            html.append(Markup(_WRAPPERS[token.type]).format(_with_marks(token.content, is_marked[start:end])))
            start = end
        elif not token.hidden:
            html.append(_tag(token))
    return Markup("").join(html)


def excerpt(source: str, longest: int) -> str:
    """The start of a text on one line, without its Markdown."""
    # Marks take room too, and one that is closed after the cut would be left as text.
    tokens = _tokens(source[: longest * _READ_FOR_EXCERPT])
    pieces = (token.content if token.type in _WRAPPERS else " " * _parts_words(token) for token in tokens)
    line = " ".join("".join(pieces).split()) or " ".join(source[:longest].split())
    return line if len(line) <= longest else f"{line[: longest - 1]}…"


def _parts_words(token: Token) -> bool:
    return token.block or token.type in ("softbreak", "hardbreak")


def _tokens(source: str) -> Iterator[Token]:
    for block in _PARSER.parse(source):
        yield from (block.children or []) if block.type == "inline" else [block]


def _text_of(tokens: Sequence[Token]) -> str:
    return "".join(token.content for token in tokens if token.type in _WRAPPERS)


def _marks(text: str, sentences: Sequence[str]) -> list[bool] | None:
    """For each character of the rendered text, whether it is in one of the sentences. None if one is not found."""
    places = [found.start() for found in _LETTER.finditer(text)]
    letters = "".join(text[place] for place in places)
    is_marked = [False] * len(text)
    for sentence in set(sentences):
        wanted = "".join(_LETTER.findall(_text_of(list(_tokens(sentence)))))
        if not wanted or wanted not in letters:
            return None
        for found in re.finditer(re.escape(wanted), letters):
            start, end = places[found.start()], places[found.end() - 1] + 1
            is_marked[start:end] = [True] * (end - start)
    return is_marked


def _with_marks(text: str, is_marked: Sequence[bool]) -> Markup:
    html = []
    for marked, run in groupby(zip(text, is_marked, strict=True), key=lambda pair: pair[1]):
        piece = "".join(character for character, _ in run)
        html.append(Markup("<mark>{}</mark>").format(piece) if marked else escape(piece))
    return Markup("").join(html)


def _tag(token: Token) -> Markup:
    """No attribute is taken from the text, but for the number that a list begins with."""
    # An answer's headings must not pass for the page's own.
    name = "h4" if token.type.startswith("heading") else token.tag
    if token.nesting < 0:
        return Markup("</{}>").format(name)
    if token.type == "ordered_list_open":
        return Markup('<ol start="{}">').format(token.attrs.get("start", 1))
    return Markup("<{}>").format(name)
