"""Finds out, by cross-validation, whether fitting the local judge to some labels makes it better."""

import random
from collections.abc import Sequence
from math import sqrt
from statistics import fmean, variance
from typing import NamedTuple

from tallygate.accounting.errors import UserError
from tallygate.evaluators.judges.local.fitting import Example, fit
from tallygate.evaluators.judges.local.judge import PASS_MARK
from tallygate.evaluators.judges.local.scoring import Weights, default_weights, score
from tallygate.evaluators.scores.statistics import Estimate, mean_of_rates, wilson

_FOLDS = 5
_FEWEST_OF_EACH = 10
# In standard errors. Luck alone gives such a gain about one time in ten.
_CLEAR_GAIN = 1.28


class Trial(NamedTuple):
    """`before` and `after` are balanced accuracies. The `weights` are fitted to all the labels."""

    before: Estimate
    after: Estimate
    is_better: bool
    weights: Weights


def check_enough(labels: Sequence[bool]) -> None:
    passes, fails = labels.count(True), labels.count(False)
    if min(passes, fails) < _FEWEST_OF_EACH:
        raise UserError(
            f"tuning needs {_FEWEST_OF_EACH} good answers and {_FEWEST_OF_EACH} bad ones that the judge can check, and "
            f"there are {passes} and {fails}; label more with `tallygate eval review`, or give a file of labels"
        )


def try_tuning(examples: Sequence[Example], current: Weights) -> Trial:
    """Fitting always starts from the default weights, because the current ones may have seen these labels."""
    labels = [example.should_pass for example in examples]
    check_enough(labels)
    folds = _folds(examples)
    fitted_without = {
        fold: fit([each for each, other in zip(examples, folds, strict=True) if other != fold], default_weights())
        for fold in set(folds)
    }
    before = [_is_right(example, current) for example in examples]
    after = [_is_right(example, fitted_without[fold]) for example, fold in zip(examples, folds, strict=True)]
    gains = [now - then for now, then in zip(after, before, strict=True)]
    return Trial(
        before=_balanced_accuracy(before, labels),
        after=_balanced_accuracy(after, labels),
        is_better=_is_clear(gains, labels),
        weights=fit(examples, default_weights()),
    )


def _folds(examples: Sequence[Example]) -> list[int]:
    topics = [example.topic for example in examples]
    if len(set(topics)) < _FOLDS:
        # All the traffic is on these few topics, so the judge need not carry over to others. Copies stay together.
        topics = [repr(example.reading) for example in examples]
    # Shuffled, because files often have their labels in a pattern.
    order = list(dict.fromkeys(topics))
    random.Random(0).shuffle(order)
    fold_of = {topic: place % _FOLDS for place, topic in enumerate(order)}
    return [fold_of[topic] for topic in topics]


def _is_right(example: Example, weights: Weights) -> int:
    return int((score(example.reading, weights) >= PASS_MARK) == example.should_pass)


def _balanced_accuracy(rights: Sequence[int], labels: Sequence[bool]) -> Estimate:
    good, bad = (wilson(fmean(kind), len(kind)) for kind in _by_label(rights, labels))
    return mean_of_rates(good, bad)


def _is_clear(gains: Sequence[int], labels: Sequence[bool]) -> bool:
    kinds = _by_label(gains, labels)
    gain = sum(fmean(kind) for kind in kinds)
    standard_error = sqrt(sum(variance(kind) / len(kind) for kind in kinds))
    return gain > _CLEAR_GAIN * standard_error


def _by_label(values: Sequence[int], labels: Sequence[bool]) -> list[list[int]]:
    return [[value for value, label in zip(values, labels, strict=True) if label == kind] for kind in (True, False)]
