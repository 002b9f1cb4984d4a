"""Which models read what, and how their answers become a score. docs/local-judge.md has the measurements."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tallygate.evaluators.judges.local.claims import Claim, claims
from tallygate.evaluators.judges.local.languages import CannotRead, Language, language
from tallygate.evaluators.judges.local.models import Model
from tallygate.evaluators.judges.local.passages import Passages, length, pieces


class Reader(NamedTuple):
    model: str
    # How much evidence it gets for each claim.
    words: int = 300


# The large model reads closely and the base model widely. Their log-odds are averaged, with no fitted weights.
_ENGLISH = (
    Reader("MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli", 130),
    Reader("MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"),
)
_ENGLISH_RELEVANCE = (Reader("google/flan-t5-base"),)
_MULTILINGUAL = (Reader("MoritzLaurer/mDeBERTa-v3-base-mnli-xnli"),)
_MOST_CLAIMS = 32
_LEAST_EVIDENCE = 80
_QUESTION_WORDS = 100
_ANSWER_WORDS = 250
_ANSWER_PARTS = 4


class Method:
    def __init__(self, model: str, load: Callable[[str], Model]) -> None:
        self._chosen = None if model == "default" else (Reader(model),)
        self._load = functools.cache(load)

    def support(self, documents: Sequence[str], answer: str, question: str) -> list[tuple[str, float]]:
        passages = Passages(documents)
        evidence = passages.about(answer, 300)
        if not evidence or not length(answer):
            return [(answer, 0.0)]
        readers = self._readers(_ENGLISH, answer, evidence)
        scores: dict[str, float] = {}
        for sentence, statement in _most_doubtful(claims(answer, question), passages):
            votes = [self._vote(reader, passages, statement) for reader in readers]
            scores[sentence] = min(scores.get(sentence, 1.0), _probability(sum(votes) / len(votes)))
        return list(scores.items())

    def relevance(self, question: str, answer: str) -> float:
        if not length(answer):
            return 0.0
        [reader] = self._readers(_ENGLISH_RELEVANCE, answer, question)
        # A long message has its question at the start or at the end.
        parts = list(pieces(question, _QUESTION_WORDS // 2))
        asked = question if len(parts) <= 2 else f"{parts[0]} ... {parts[-1]}"
        read = list(pieces(answer, _ANSWER_WORDS))[:_ANSWER_PARTS]
        return _probability(max(self._load(reader.model).addresses(asked, part) for part in read))

    def _vote(self, reader: Reader, passages: Passages, statement: str) -> float:
        model, words = self._load(reader.model), reader.words
        # Dropping the least useful lines beats letting the window cut off the last ones.
        while not model.fits(evidence := passages.about(statement, words), statement) and words > _LEAST_EVIDENCE:
            words = max(_LEAST_EVIDENCE, words * 4 // 5)
        return model.supports(evidence, statement)

    def _readers(self, english: Sequence[Reader], *texts: str) -> Sequence[Reader]:
        needed = {language(text) for text in texts}
        readers = self._chosen or (english if needed == {Language.ENGLISH} else _MULTILINGUAL)
        for reader in readers:
            if unknown := needed - self._load(reader.model).languages:
                raise CannotRead(f"{reader.model} cannot read {min(unknown)}")
        return readers


def _most_doubtful(found: list[Claim], passages: Passages) -> list[Claim]:
    """Bounds the time that a very long answer takes. The order is kept."""
    kept = set(sorted(found, key=lambda claim: passages.coverage(claim.statement))[:_MOST_CLAIMS])
    return [claim for claim in found if claim in kept]


def _probability(log_odds: float) -> float:
    return (1 + math.tanh(log_odds / 2)) / 2
