"""Turns what the models and the word counts found into a score, by a weighted sum."""

import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec

WEIGHTS_FILE = Path(__file__).with_name("weights.json")

# By name. `model` is the models' log-odds of yes, `bias` is 1, and the rest come from `signs.py`.
Signs = Mapping[str, float]
# For each recipe, how much each sign counts towards the log-odds of a pass. A sign that is not named counts nothing.
Weights = dict[str, dict[str, float]]

# For a model or a language on which nothing was fitted.
_MODEL_ALONE = {"model": 1.0}


class Reading(NamedTuple):
    """All that was found out about one answer. It does not depend on the weights."""

    recipe: str
    parts: list[tuple[str, Signs]]
    """Each claim's sentence and signs. For relevance, the whole answer is one part."""


@cache
def default_weights() -> Weights:
    """benchmarks/fit_local_judge.py makes them."""
    return msgspec.json.decode(WEIGHTS_FILE.read_bytes(), type=Weights)


def weights_of(recipe: str, weights: Weights) -> dict[str, float]:
    return weights.get(recipe, _MODEL_ALONE)


def sentence_scores(reading: Reading, weights: Weights) -> dict[str, float]:
    scores: dict[str, float] = {}
    for sentence, signs in reading.parts:
        log_odds = sum(weight * signs.get(name, 0) for name, weight in weights_of(reading.recipe, weights).items())
        scores[sentence] = min(scores.get(sentence, 1.0), (1 + math.tanh(log_odds / 2)) / 2)
    return scores


def score(reading: Reading, weights: Weights) -> float:
    """That of the worst sentence. An answer that claims nothing has invented nothing."""
    return min(sentence_scores(reading, weights).values(), default=1.0)
