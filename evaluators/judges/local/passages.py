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
_STEM = 5
_LONGEST_LINE = 80
# How much a word still counts each time that a chosen line has it, and how much a line lends to those beside it.
_REPEAT = 0.4
_NEIGHBOUR = 0.3
_CANDIDATES = 100


def length(text: str) -> int:
    """In words, where a Chinese character is one."""
    return len(_WORD.findall(text))


def pieces(text: str, most: int) -> Iterator[str]:
    """Cuts text that is over `most` words into even parts."""
    starts = [word.start() for word in _WORD.finditer(text)]
    step = math.ceil(len(starts) / math.ceil(len(starts) / most)) if starts else 1
    cuts = [0, *starts[step::step], len(text)]
    return (text[start:end].strip() for start, end in pairwise(cuts))


def _terms(text: str) -> set[str]:
    words = [word[:_STEM] for word in _WORD.findall(text.lower())]
    pairs = (first + second for first, second in pairwise(words) if HAN.match(first))
    return {*words, *pairs}


class _Line(NamedTuple):
    text: str
    length: int
    document: int


class Passages:
    def __init__(self, documents: Sequence[str]) -> None:
        self._lines = [
            _Line(piece, length(piece), number)
            for number, document in enumerate(dict.fromkeys(documents))
            for sentence in sentences(document)
            for piece in pieces(sentence, _LONGEST_LINE)
        ]
        self._holders: defaultdict[str, set[int]] = defaultdict(set)
        for place, line in enumerate(self._lines):
            for term in _terms(line.text):
                self._holders[term].add(place)

    def about(self, claim: str, words: int) -> str:
        """At most `words` words, in the documents' own order. Documents that fit are given whole."""
        weights = {
            term: math.log(1 + len(self._lines) / len(self._holders[term]))
            for term in sorted(_terms(claim))
            if term in self._holders
        }
        chosen: list[int] = []
        candidates = self._candidates(weights)
        while candidates := [place for place in candidates if self._lines[place].length <= words]:
            best = max(candidates, key=lambda place: self._worth(place, weights, chosen))
            candidates.remove(best)
            chosen.append(best)
            words -= self._lines[best].length
            # A claim often joins facts from several places, so the next line should bring the words still missing.
            weights = {
                term: weight * _REPEAT if best in self._holders[term] else weight for term, weight in weights.items()
            }
        return " ".join(self._lines[place].text for place in sorted(chosen))

    def coverage(self, claim: str) -> float:
        """The share of the claim's words that the documents have anywhere."""
        terms = _terms(claim)
        return sum(term in self._holders for term in terms) / max(1, len(terms))

    def _candidates(self, weights: dict[str, float]) -> list[int]:
        overlap = [0.0] * len(self._lines)
        for term, weight in weights.items():
            for place in self._holders[term]:
                overlap[place] += weight
        best = heapq.nlargest(_CANDIDATES, range(len(overlap)), key=overlap.__getitem__)
        return sorted({near for place in best for near in (place - 1, place, place + 1) if 0 <= near < len(overlap)})

    def _worth(self, place: int, weights: dict[str, float], chosen: list[int]) -> float:
        # The line beside a match often holds the name that its pronoun stands for, or the reply to its question.
        document = self._lines[place].document
        beside = [near for near in (place - 1, place + 1) if near in chosen and self._lines[near].document == document]
        return self._overlap(place, weights) + _NEIGHBOUR * sum(self._overlap(near, weights) for near in beside)

    def _overlap(self, place: int, weights: dict[str, float]) -> float:
        return sum(weight for term, weight in weights.items() if place in self._holders[term])
