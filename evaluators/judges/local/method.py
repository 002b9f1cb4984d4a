"""Which models read what, and which signs are taken. docs/local-judge.md has the measurements."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tallygate.evaluators.judges.local.claims import Claim, claims
from tallygate.evaluators.judges.local.languages import CannotRead, Language, language
from tallygate.evaluators.judges.local.models import Model
from tallygate.evaluators.judges.local.passages import Passages, length, pieces
from tallygate.evaluators.judges.local.records import as_prose
from tallygate.evaluators.judges.local.scoring import Reading
from tallygate.evaluators.judges.local.signs import Wording

_SMALL = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
_LARGE = "MoritzLaurer/deberta-v3-large-zeroshot-v2.0"
_MULTILINGUAL = "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli"


class Recipe(NamedTuple):
    """One way of reading answers. Its name is the key of its weights."""

    name: str
    model: str
    words_of_evidence: int = 300
    second_model: str | None = None
    """It reads the claims that are most in doubt, and the two models' log-odds are averaged."""
    knows_question: bool = True
    """Whether a word of the question is no new word."""


_SUPPORT = {
    Language.ENGLISH: Recipe("support_english", _SMALL, words_of_evidence=130, second_model=_LARGE),
    Language.CHINESE: Recipe("support_chinese", _MULTILINGUAL, knows_question=False),
}
_RELEVANCE = {Language.ENGLISH: Recipe("relevance_english", _LARGE)}
_MOST_CLAIMS = 32
_CLAIMS_READ_TWICE = 2
# In choosing those claims, how many of the first model's log-odds one unit of `new_count` is worth.
_DOUBT_OF_NEW_WORDS = 2.5
_LEAST_EVIDENCE = 80
_QUESTION_WORDS = 100
_ANSWER_WORDS = 250
_ANSWER_PARTS = 4
_LONG_ANSWER_WORDS = 50
# The log-odds for an empty text, which no weights should lift to a pass.
_SURELY_NOT = -1000.0


class Method:
    def __init__(self, model: str, load: Callable[[str], Model]) -> None:
        self._chosen = None if model == "default" else model
        self._load = functools.cache(load)

    def support(self, documents: Sequence[str], answer: str, question: str) -> Reading:
        documents = [as_prose(document) for document in documents]
        passages = Passages(documents)
        evidence = passages.about(answer, 300)
        if not evidence or not length(answer):
            return Reading("empty", [(answer, {"model": _SURELY_NOT})])
        recipe = self._recipe("support", _SUPPORT, answer, evidence)
        found = _most_doubtful(claims(answer, question), passages)

        wording = Wording([*documents, question] if recipe.knows_question else documents)
        new_in_answer = wording.novelty("\n".join(claim.statement for claim in found))["new_words"]
        signs = [
            {"bias": 1.0, "model": vote, "new_in_answer": new_in_answer, **wording.novelty(claim.statement)}
            for claim, vote in zip(found, self._votes(recipe.model, recipe, passages, found), strict=True)
        ]
        if recipe.second_model:
            doubted = sorted(range(len(found)), key=lambda place: _trust(signs[place]))[:_CLAIMS_READ_TWICE]
            votes = self._votes(recipe.second_model, recipe, passages, [found[place] for place in doubted])
            for place, vote in zip(doubted, votes, strict=True):
                signs[place]["model"] = (signs[place]["model"] + vote) / 2
        for each in signs:
            each["doubted_number"] = each["new_number"] if each["model"] < 0 else 0.0
        return Reading(recipe.name, [(claim.sentence, each) for claim, each in zip(found, signs, strict=True)])

    def relevance(self, question: str, answer: str) -> Reading:
        if not length(answer):
            return Reading("empty", [("", {"model": _SURELY_NOT})])
        recipe = self._recipe("relevance", _RELEVANCE, answer, question)
        # A long message has its question at the start or at the end.
        parts = list(pieces(question, _QUESTION_WORDS // 2))
        asked = question if len(parts) <= 2 else f"{parts[0]} ... {parts[-1]}"
        # "At nine." has no need to repeat the question's words. A long answer with none of them is on another topic.
        unmet = Wording([answer]).novelty(asked)["new_words"] * min(1, length(answer) / _LONG_ANSWER_WORDS)
        read = list(pieces(answer, _ANSWER_WORDS))[:_ANSWER_PARTS]
        vote = max(self._load(recipe.model).addresses(asked, part) for part in read)
        return Reading(recipe.name, [("", {"bias": 1.0, "model": vote, "unmet": unmet})])

    def _votes(self, name: str, recipe: Recipe, passages: Passages, found: Sequence[Claim]) -> list[float]:
        model = self._load(name)
        return model.supports([_with_evidence(model, passages, claim, recipe.words_of_evidence) for claim in found])

    def _recipe(self, task: str, fitted: dict[Language, Recipe], *texts: str) -> Recipe:
        """Texts in two languages share no words, so weights that were fitted on one language don't hold for them."""
        needed = {language(text) for text in texts}
        recipe = Recipe(f"{task}_unfitted", self._chosen or _MULTILINGUAL)
        if not self._chosen and len(needed) == 1:
            recipe = fitted.get(min(needed), recipe)
        if unknown := needed - self._load(recipe.model).languages:
            raise CannotRead(f"{recipe.model} cannot read {min(unknown)}")
        return recipe


def _with_evidence(model: Model, passages: Passages, claim: Claim, words: int) -> tuple[str, str]:
    """Dropping the least useful lines beats letting the window cut off the last ones."""
    hypothesis = claim.hypothesis()
    evidence = passages.about(hypothesis, words)
    while not model.fits(evidence, hypothesis) and words > _LEAST_EVIDENCE:
        words = max(_LEAST_EVIDENCE, words * 4 // 5)
        evidence = passages.about(hypothesis, words)
    return evidence, hypothesis


def _trust(signs: dict[str, float]) -> float:
    return signs["model"] - _DOUBT_OF_NEW_WORDS * signs["new_count"]


def _most_doubtful(found: list[Claim], passages: Passages) -> list[Claim]:
    """Bounds the time that a very long answer takes. The order is kept."""
    kept = set(sorted(found, key=lambda claim: passages.coverage(claim.statement))[:_MOST_CLAIMS])
    return [claim for claim in found if claim in kept]
