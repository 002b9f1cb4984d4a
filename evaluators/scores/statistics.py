"""Intervals and tests. Every interval is a 95% one."""

from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from itertools import groupby
from math import gcd, lcm, sqrt
from typing import NamedTuple

Z = 1.959964


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class Cell(NamedTuple):
    """Calls that are alike: each stands for `weight` calls, and has this verdict and this person's label."""

    calls: int
    weight: float
    judge_passed: bool
    label: bool | None = None


def wilson(rate: float, n: float) -> Estimate:
    centre = (rate + Z * Z / (2 * n)) / (1 + Z * Z / n)
    half = Z * sqrt(rate * (1 - rate) / n + Z * Z / (4 * n * n)) / (1 + Z * Z / n)
    return Estimate(rate, 0.0 if rate == 0 else centre - half, 1.0 if rate == 1 else centre + half)


def judged_rate(cells: Sequence[Cell]) -> Estimate | None:
    """The judge's pass rate. Unequal weights widen the interval, by Kish's effective sample size."""
    if not cells:
        return None
    return wilson(_mean(cells, [cell.judge_passed for cell in cells]), _effective_size(cells))


def corrected_rate(cells: Sequence[Cell]) -> Estimate | None:
    """The rate at which people would pass the answers, by PPI++ (Angelopoulos, Duchi and Zrnic, 2023).

    The paper's normal interval covers too seldom with few labels. Here its variance is taken as if one more call of
    each kind of agreement and disagreement had been labelled, and is turned into a Wilson interval.
    """
    labelled, rest = [c for c in cells if c.label is not None], [c for c in cells if c.label is None]
    if not labelled:
        return None
    n, labels = _effective_size(labelled), _mean(labelled, [bool(cell.label) for cell in labelled])
    if not rest:
        return wilson(labels, n)
    usual_weight = sum(c.calls * c.weight for c in labelled) / sum(c.calls for c in labelled)
    padded = [*labelled, *(Cell(1, usual_weight, judged, label) for judged in (False, True) for label in (False, True))]
    y, f = [float(bool(cell.label)) for cell in padded], [float(cell.judge_passed) for cell in padded]
    others, judged_rest = _effective_size(rest), _mean(rest, [cell.judge_passed for cell in rest])
    trust = min(1.0, max(0.0, _covariance(padded, y, f) / ((1 + n / others) * _covariance(padded, f, f))))
    value = labels + trust * (judged_rest - _mean(labelled, [cell.judge_passed for cell in labelled]))
    residuals = [label - trust * judged for label, judged in zip(y, f, strict=True)]
    variance = trust**2 * judged_rest * (1 - judged_rest) / others + _covariance(padded, residuals, residuals) / (n + 1)
    return wilson(min(1.0, max(0.0, value)), _covariance(padded, y, y) / variance * n / (n + 3))


def mean_of_rates(first: Estimate, second: Estimate) -> Estimate:
    """Of two independent rates, by Newcombe's method."""
    value = (first.value + second.value) / 2
    below = sqrt((first.value - first.low) ** 2 + (second.value - second.low) ** 2) / 2
    above = sqrt((first.high - first.value) ** 2 + (second.high - second.value) ** 2) / 2
    return Estimate(value, value - below, value + above)


def auc(positives: Sequence[float], negatives: Sequence[float]) -> Estimate | None:
    """The chance that a good answer outscores a bad one, with Hanley and McNeil's interval."""
    if not positives or not negatives:
        return None
    wins = lower = 0.0
    for _, tied in groupby(sorted([(s, True) for s in positives] + [(s, False) for s in negatives]), lambda x: x[0]):
        kinds = Counter(is_positive for _, is_positive in tied)
        wins += kinds[True] * (lower + kinds[False] / 2)
        lower += kinds[False]
    m, n = len(positives), len(negatives)
    # Kept off 0 and 1, where the formula would claim certainty.
    area, a = wins / (m * n), (wins + sqrt(m * n) / 2) / (m * n + sqrt(m * n))
    error = sqrt((a * (1 - a) + (m - 1) * (a / (2 - a) - a * a) + (n - 1) * (2 * a * a / (1 + a) - a * a)) / (m * n))
    return Estimate(area, max(0.0, area - Z * error), min(1.0, area + Z * error))


def kappa(pairs: Sequence[tuple[bool, bool]]) -> Estimate | None:
    """Cohen's kappa. The interval carries over that of the agreement."""
    if not pairs:
        return None
    first, second = (sum(pair[at] for pair in pairs) / len(pairs) for at in (0, 1))
    chance = first * second + (1 - first) * (1 - second)
    agreement = wilson(sum(a == b for a, b in pairs) / len(pairs), len(pairs))
    return Estimate(*(max(-1.0, (rate - chance) / (1 - chance)) for rate in agreement)) if chance < 1 else None


def paired_p_value(differences: Sequence[Fraction]) -> float:
    """The exact two-sided chance of so large a sum if each difference could as well have had the other sign.

    With one try for each case this is McNemar's exact test.
    """
    scale = lcm(*(difference.denominator for difference in differences))
    steps = [int(difference * scale) for difference in differences if difference]
    unit = gcd(*steps) or 1
    chances = [1.0]
    for step in steps:
        padding = [0.0] * (abs(step) // unit)
        chances = [(a + b) / 2 for a, b in zip(chances + padding, padding + chances, strict=True)]
    lesser_side = min(sum(step for step in steps if step > 0), -sum(step for step in steps if step < 0)) // unit
    return min(1.0, 2 * sum(chances[: lesser_side + 1]))


def paired_difference(differences: Sequence[Fraction]) -> Estimate:
    """The mean, with Bonett and Price's interval: one made-up gain and one loss keep it honest for few cases."""
    padded = [*map(float, differences), 1.0, -1.0]
    centre = sum(padded) / len(padded)
    half = Z * sqrt((sum(d * d for d in padded) / len(padded) - centre**2) / len(padded))
    value = float(sum(differences) / len(differences))
    return Estimate(value, min(value, max(-1.0, centre - half)), max(value, min(1.0, centre + half)))


def _mean(cells: Sequence[Cell], values: Sequence[float]) -> float:
    # Relative to the lightest, so that equal weights give exactly passed / n.
    lightest = min(cell.weight for cell in cells)
    masses = [cell.calls * (cell.weight / lightest) for cell in cells]
    return sum(mass * value for mass, value in zip(masses, values, strict=True)) / sum(masses)


def _covariance(cells: Sequence[Cell], xs: Sequence[float], ys: Sequence[float]) -> float:
    return _mean(cells, [x * y for x, y in zip(xs, ys, strict=True)]) - _mean(cells, xs) * _mean(cells, ys)


def _effective_size(cells: Sequence[Cell]) -> float:
    return sum(c.calls * c.weight for c in cells) ** 2 / sum(c.calls * c.weight**2 for c in cells)
