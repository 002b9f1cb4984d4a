"""Sentences and scripts of English and Chinese text."""

import re
from collections.abc import Sequence

HAN = re.compile("[\u3400-\u9fff]")
THINKING_END = re.compile(r"</think(?:ing)?>|\[/THINK]")
_LETTER = re.compile(r"[^\W\d_]")
_BREAK = re.compile(
    r"""(?:[。！？]+[”’」』）)]*|[.!?]+["”’')]*(?=\s+[^a-z\s]|\s*$|\s*[\[［【]))"""
    r"(?:[ \t]*[\[［【][^\[\]［］【】\n]{1,80}[\]］】](?!\())*|\n"
)
_ABBREVIATION = re.compile(
    r"(?:\b(?:Mr|Mrs|Ms|Dr|Prof|St|Mt|No|Jr|Sr|Inc|Ltd|Co|Gen|Gov|Sen|Rev|vs|approx|e\.g|i\.e|[A-Z]"
    r"|Jan|Feb|Aug|Sept?|Oct|Nov|Dec)|^\s*\d{1,2})\.$"
)


def sentences(text: str) -> list[str]:
    """A citation that follows the full stop stays with its sentence."""
    found, start = [], 0
    for end in _BREAK.finditer(text):
        if end[0] == "." and _ABBREVIATION.search(text[max(start, end.end() - 12) : end.end()]):
            continue
        found.append(text[start : end.end()])
        start = end.end()
    return [sentence.strip() for sentence in (*found, text[start:]) if re.search(r"\w", sentence)]


def without_thinking(text: str) -> str:
    return THINKING_END.split(text)[-1]


def one_or_more(texts: Sequence[str]) -> Sequence[str]:
    """A lone string is a sequence too, of its letters."""
    return [texts] if isinstance(texts, str) else texts


def is_chinese(text: str) -> bool:
    # A character says about as much as three letters, and Chinese prose is full of Latin names.
    sample = text[:4000]
    return len(HAN.findall(sample)) * 5 > len(_LETTER.findall(sample))
