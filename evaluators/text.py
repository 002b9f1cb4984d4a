"""Sentences and scripts of English and Chinese text."""

import re
from collections.abc import Sequence

from tallygate.accounting.transcript import Document

HAN = re.compile("[\u3400-\u9fff]")
LETTER = re.compile(r"[^\W\d_]")
THINKING_END = re.compile(r"</think(?:ing)?>|\[/THINK]")
# So much of a text is enough to tell its language.
SAMPLE_CHARACTERS = 4000

_CHINESE_STOP = r"[。！？]+[”’」』）)]*"
# It counts before a word that is not in lower case, at the end of the text, and before a citation.
_LATIN_STOP = r"""[.!?]+["”’')]*(?=\s+[^a-z\s]|\s*$|\s*[\[［【])"""
# Brackets that are followed by a parenthesis are a Markdown link.
_CITATION = r"[ \t]*[\[［【][^\[\]［］【】\n]{1,80}[\]］】](?!\()"
_SENTENCE_END = re.compile(rf"(?:{_CHINESE_STOP}|{_LATIN_STOP})(?:{_CITATION})*|\n")
# An initial and the number of a list item count too.
_ABBREVIATION = re.compile(
    r"(?:\b(?:Mr|Mrs|Ms|Dr|Prof|St|Mt|No|Jr|Sr|Inc|Ltd|Co|Gen|Gov|Sen|Rev|vs|approx|e\.g|i\.e|[A-Z]"
    r"|Jan|Feb|Aug|Sept?|Oct|Nov|Dec)|^\s*\d{1,2})\.$"
)
_LONGEST_ABBREVIATION = 12
# Text is Chinese if more than one letter in so many is a Chinese character. A character says about as much as three
# letters, and Chinese prose is full of Latin names.
_LETTERS_PER_CHARACTER = 5


def sentences(text: str) -> list[str]:
    """A citation that follows the full stop stays with its sentence."""
    pieces = []
    start = 0
    for stop in _SENTENCE_END.finditer(text):
        end = stop.end()
        last_words = text[max(start, end - _LONGEST_ABBREVIATION) : end]
        if stop[0] == "." and _ABBREVIATION.search(last_words):
            continue
        pieces.append(text[start:end])
        start = end
    pieces.append(text[start:])
    return [piece.strip() for piece in pieces if re.search(r"\w", piece)]


def without_thinking(text: str) -> str:
    """What a reasoning model said after it had thought."""
    return THINKING_END.split(text)[-1]


def on_one_line(text: str) -> str:
    return " ".join(text.split())


def joined(documents: Sequence[Document]) -> str:
    """The documents as one text, each after its id in brackets."""
    passages = [f"[{document.id}] {document.text}" if document.id else document.text for document in documents]
    return "\n\n".join(passages)


def one_or_more(texts: Sequence[str]) -> Sequence[str]:
    """Puts a lone string in a list. It would otherwise be taken for a sequence of its letters."""
    return [texts] if isinstance(texts, str) else texts


def is_chinese(text: str) -> bool:
    sample = text[:SAMPLE_CHARACTERS]
    return len(HAN.findall(sample)) * _LETTERS_PER_CHARACTER > len(LETTER.findall(sample))
