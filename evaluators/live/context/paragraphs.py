"""Groups lines into paragraphs, and cuts those into sentences that each have a mood."""

from itertools import groupby
from typing import NamedTuple

from tallygate.evaluators.live.context.markup import LABEL_DEPTH, Line
from tallygate.evaluators.live.context.moods import ASKS, Mood, mood_of
from tallygate.evaluators.text import HAN, sentences

_LETTERS_PER_HAN_CHARACTER = 3


class Sentence(NamedTuple):
    text: str
    mood: Mood
    line: int
    """The place of its line in the paragraph."""


def paragraphs_of(lines: list[Line]) -> list[list[Line]]:
    """A heading, or a line that ends in a colon, stays with what it introduces."""
    paragraphs: list[list[Line]] = []
    for line in lines:
        if not paragraphs or line.depth < LABEL_DEPTH or (line.starts_paragraph and not _is_title(paragraphs[-1])):
            paragraphs.append([])
        paragraphs[-1].append(line)
    return paragraphs


def _is_title(paragraph: list[Line]) -> bool:
    return len(paragraph) == 1 and paragraph[0].depth < LABEL_DEPTH


def sentences_of(lines: list[Line]) -> list[Sentence]:
    found = []
    for number, line in enumerate(lines):
        is_title = bool(line.label) and not line.after_label
        for text in sentences(line.text) or [line.text]:
            mood = mood_of(text)
            # A title states nothing, though it may have a name or a number in it.
            found.append(Sentence(text, "fragment" if is_title and mood not in ASKS else mood, number))
    return found


def rejoined(said: list[Sentence]) -> str:
    lines = [[sentence.text for sentence in line] for _, line in groupby(said, key=lambda sentence: sentence.line)]
    return "\n".join(("" if line[0].endswith(("。", "！", "？")) else " ").join(line) for line in lines)


def size_of(said: list[Sentence]) -> int:
    """In letters, so that one limit serves English and Chinese."""
    text = rejoined(said)
    return len(text) + (_LETTERS_PER_HAN_CHARACTER - 1) * len(HAN.findall(text))
