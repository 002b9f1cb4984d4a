"""Chooses the parts of the documents that a model reads for one claim, by the words that they share with it."""

import heapq
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from tallygate.evaluators.text import HAN, sentences

_WORD = re.compile(r"[\u3400-\u9fff]|\d+|[^\W\d_\u3400-\u9fff]{1,20}")
# Words that begin with the same letters count as one, which does for stemming.
_STEM_LETTERS = 5
_LONGEST_LINE_WORDS = 80
# How much a word still counts each time that a chosen line has it.
_REPEAT_WEIGHT = 0.4
# How much of a chosen line's worth it lends to the lines beside it.
_NEIGHBOUR_WEIGHT = 0.3
_MOST_CANDIDATES = 100


def length(text: str) -> int:
    """In words, where a Chinese character is one."""
    return len(_WORD.findall(text))


def pieces(text: str, most: int) -> Iterator[str]:
    """Cuts text that is over `most` words into even parts."""
    word_starts = [word.start() for word in _WORD.finditer(text)]
    cuts = []
    if len(word_starts) > most:
        parts = math.ceil(len(word_starts) / most)
        words_each = math.ceil(len(word_starts) / parts)
        cuts = word_starts[words_each::words_each]
    for start, end in pairwise([0, *cuts, len(text)]):
        yield text[start:end].strip()


def _terms(text: str) -> set[str]:
    """What texts are matched by: stems, and pairs of characters, as most Chinese words have two."""
    stems = [word[:_STEM_LETTERS] for word in _WORD.findall(text.lower())]
    pairs = [first + second for first, second in pairwise(stems) if HAN.match(first)]
    return {*stems, *pairs}


class _Line(NamedTuple):
    """A sentence of a document, or a part of a long one."""

    text: str
    length: int
    document: int


class Passages:
    """The lines of some documents, with an index of their terms. A line is known by its place among them all."""

    def __init__(self, documents: Sequence[str]) -> None:
        self._lines: list[_Line] = []
        distinct_documents = dict.fromkeys(documents)
        for number, document in enumerate(distinct_documents):
            for sentence in sentences(document):
                for piece in pieces(sentence, _LONGEST_LINE_WORDS):
                    self._lines.append(_Line(piece, length(piece), number))

        self._lines_with: defaultdict[str, set[int]] = defaultdict(set)
        for place, line in enumerate(self._lines):
            for term in _terms(line.text):
                self._lines_with[term].add(place)

    def about(self, claim: str, words: int) -> str:
        """At most `words` words, in the documents' own order. Documents that fit are given whole."""
        weights = self._weights(claim)
        candidates = self._candidates(weights)
        chosen: list[int] = []
        words_left = words
        while True:
            candidates = [place for place in candidates if self._lines[place].length <= words_left]
            if not candidates:
                break
            best = max(candidates, key=lambda place: self._worth(place, weights, chosen))
            candidates.remove(best)
            chosen.append(best)
            words_left -= self._lines[best].length
            # A claim often joins facts from several places, so the next line should bring the words still missing.
            for term in weights:
                if best in self._lines_with[term]:
                    weights[term] *= _REPEAT_WEIGHT
        return " ".join(self._lines[place].text for place in sorted(chosen))

    def coverage(self, claim: str) -> float:
        """The share of the claim's words that the documents have anywhere."""
        terms = _terms(claim)
        return sum(term in self._lines_with for term in terms) / max(1, len(terms))

    def _weights(self, claim: str) -> dict[str, float]:
        """The fewer lines have a term, the more it weighs."""
        # Sorted, so that sums over them are the same in every process.
        shared = sorted(term for term in _terms(claim) if term in self._lines_with)
        return {term: math.log(1 + len(self._lines) / len(self._lines_with[term])) for term in shared}

    def _candidates(self, weights: dict[str, float]) -> list[int]:
        """The lines that share most with the claim, and those beside them."""
        places = range(len(self._lines))
        overlap = [0.0 for _ in places]
        for term, weight in weights.items():
            for place in self._lines_with[term]:
                overlap[place] += weight
        candidates: set[int] = set()
        for place in heapq.nlargest(_MOST_CANDIDATES, places, key=lambda place: overlap[place]):
            candidates.update(near for near in (place - 1, place, place + 1) if near in places)
        return sorted(candidates)

    def _worth(self, place: int, weights: dict[str, float], chosen: list[int]) -> float:
        # The line beside a match often holds the name that its pronoun stands for, or the reply to its question.
        document = self._lines[place].document
        beside = [near for near in (place - 1, place + 1) if near in chosen and self._lines[near].document == document]
        lent = sum(self._overlap(near, weights) for near in beside)
        return self._overlap(place, weights) + _NEIGHBOUR_WEIGHT * lent

    def _overlap(self, place: int, weights: dict[str, float]) -> float:
        return sum(weight for term, weight in weights.items() if place in self._lines_with[term])
