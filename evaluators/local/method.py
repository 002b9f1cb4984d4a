"""Which models read what, and how their answers become a score. docs/local-judge.md has the measurements."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tallygate.evaluators.local.claims import claims
from tallygate.evaluators.local.languages import CannotRead, Language, language
from tallygate.evaluators.local.models import Model
from tallygate.evaluators.local.passages import Passages, pieces


class Voter(NamedTuple):
    model: str
    # Of evidence, for each claim.
    words: int = 300
    # The log-odds at which it is undecided.
    threshold: float = 0


_FLAN = "google/flan-t5-large"
_ENGLISH = (Voter(_FLAN),)
_MULTILINGUAL = (Voter("MoritzLaurer/mDeBERTa-v3-base-mnli-xnli"),)


class Method:
    def __init__(self, model: str, load: Callable[[str], Model]) -> None:
        self._chosen = None if model == "default" else (Voter(model),)
        self._load = functools.cache(load)

    def support(self, documents: Sequence[str], answer: str, question: str) -> list[tuple[str, float]]:
        passages = Passages(documents)
        voters = self._voters(answer, passages.about(answer, 300))
        scores: dict[str, float] = {}
        for claim in claims(answer, question):
            votes = [
                self._load(voter.model).supports(passages.about(claim.statement, voter.words), claim.statement)
                - voter.threshold
                for voter in voters
            ]
            scores[claim.sentence] = min(scores.get(claim.sentence, 1), _probability(sum(votes) / len(votes)))
        return list(scores.items())

    def relevance(self, question: str, answer: str) -> float:
        model = self._load(self._voters(answer, question)[0].model)
        return _probability(model.addresses(next(pieces(question, 150)), next(pieces(answer, 300))))

    def _voters(self, *texts: str) -> Sequence[Voter]:
        needed = {language(text) for text in texts}
        voters = self._chosen or (_ENGLISH if needed == {Language.ENGLISH} else _MULTILINGUAL)
        for voter in voters:
            if unknown := needed - self._load(voter.model).languages:
                raise CannotRead(f"{voter.model} cannot read {min(unknown)}")
        return voters


def _probability(log_odds: float) -> float:
    return (1 + math.tanh(log_odds / 2)) / 2
