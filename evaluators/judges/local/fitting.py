"""Fits the weights to labelled answers, by logistic regression on each answer's worst sentence."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from tallygate.evaluators.judges.local.scoring import Reading, Weights, weights_of

_STEPS = 40
# Which sentence is the worst changes with the weights, so whole steps could go round in circles.
_STEP_LENGTH = 0.5
_LONGEST_MOVE = 1.0
# How hard the weights are held to those that they start from. It matters only while the labels are few.
_PULL = 0.5
_DECIMALS = 3


class Example(NamedTuple):
    reading: Reading
    should_pass: bool
    topic: Hashable = None
    """Answers on one topic resemble each other, so none may be tested with weights fitted on another of them."""


def fit(examples: Sequence[Example], start: Weights) -> Weights:
    """A recipe that has no examples of both kinds keeps the weights that it starts with."""
    fitted = dict(start)
    for recipe in sorted({example.reading.recipe for example in examples}):
        own = [example for example in examples if example.reading.recipe == recipe]
        if len({example.should_pass for example in own}) == 2:
            names = sorted({name for example in own for _, signs in example.reading.parts for name in signs})
            first = {name: weights_of(recipe, start).get(name, 0.0) for name in names}
            fitted[recipe] = regress(own, balancing(own), first)
    return fitted


def balancing(examples: Sequence[Example]) -> list[float]:
    """How much each example counts, so that the good answers count as much as the bad ones. The mean is 1."""
    counts = Counter(example.should_pass for example in examples)
    return [len(examples) / (2 * counts[example.should_pass]) for example in examples]


def regress(examples: Sequence[Example], importance: Sequence[float], start: Mapping[str, float]) -> dict[str, float]:
    """Newton's method. Only the signs that `start` names get a weight."""
    import numpy  # It comes with the `local` extra.

    answers = [
        numpy.array([[signs.get(name, 0.0) for name in start] for _, signs in example.reading.parts])
        for example in examples
    ]
    labels = numpy.array([example.should_pass for example in examples])
    counts = numpy.array(importance)
    first = numpy.array(list(start.values()))
    weights = first
    for _ in range(_STEPS):
        worst = numpy.array([parts[(parts @ weights).argmin()] for parts in answers])
        chances = (1 + numpy.tanh(worst @ weights / 2)) / 2
        slope = worst.T @ (counts * (labels - chances)) - _PULL * (weights - first)
        curvature = (worst.T * counts * chances * (1 - chances)) @ worst + _PULL * numpy.eye(len(first))
        move = _STEP_LENGTH * numpy.linalg.solve(curvature, slope)
        # From weights that are confidently wrong, Newton's step overshoots by far.
        weights = weights + move / max(1.0, abs(move).max() / _LONGEST_MOVE)
    return {name: round(float(weight), _DECIMALS) for name, weight in zip(start, weights, strict=True)}
