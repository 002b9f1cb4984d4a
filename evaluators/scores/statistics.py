"""Intervals and tests. Every interval is a 95% one."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from fractions import Fraction
from math import gcd, lcm, sqrt
from typing import NamedTuple

# How many standard errors a 95% interval reaches on either side.
Z = 1.959964
_MOST_CASES_TO_ASK_FOR = 1_000_000


class Estimate(NamedTuple):
    """A figure with its interval."""

    value: float
    low: float
    high: float


class Cell(NamedTuple):
    """Calls that are alike: each stands for `weight` calls, and has this verdict and this person's label."""

    calls: int
    weight: float
    judge_passed: bool
    label: bool | None = None


def as_fields(estimate: Estimate | None, name: str, prefix: str = "") -> dict[str, float | None]:
    """A report's three fields for a figure: `name`, and `ci_low` and `ci_high` after the prefix."""
    return {
        name: estimate.value if estimate else None,
        f"{prefix}ci_low": estimate.low if estimate else None,
        f"{prefix}ci_high": estimate.high if estimate else None,
    }


def wilson(rate: float, n: float) -> Estimate:
    """Wilson's score interval for a rate that was seen in `n` trials."""
    shrinkage = 1 + Z * Z / n
    centre = (rate + Z * Z / (2 * n)) / shrinkage
    half_width = Z * sqrt(rate * (1 - rate) / n + Z * Z / (4 * n * n)) / shrinkage
    # Rounding would leave these a hair off 0 and 1.
    low = 0.0 if rate == 0 else centre - half_width
    high = 1.0 if rate == 1 else centre + half_width
    return Estimate(rate, low, high)


def judged_rate(cells: Sequence[Cell]) -> Estimate | None:
    """The judge's pass rate. Unequal weights widen the interval, by Kish's effective sample size."""
    if not cells:
        return None
    return wilson(_mean(cells, _verdicts(cells)), _effective_size(cells))


def corrected_rate(cells: Sequence[Cell]) -> Estimate | None:
    """The rate at which people would pass the answers, by PPI++ (Angelopoulos, Duchi and Zrnic, 2023).

    The paper's normal interval covers too seldom with few labels. Here its variance is taken as if one more call of
    each kind of agreement and disagreement had been labelled, and is turned into a Wilson interval.
    """
    labelled = [cell for cell in cells if cell.label is not None]
    unlabelled = [cell for cell in cells if cell.label is None]
    if not labelled:
        return None
    n_labelled = _effective_size(labelled)
    label_rate = _mean(labelled, _labels(labelled))
    if not unlabelled:
        return wilson(label_rate, n_labelled)
    n_unlabelled = _effective_size(unlabelled)
    unlabelled_rate = _mean(unlabelled, _verdicts(unlabelled))

    padded = _with_one_of_each_kind(labelled)
    labels = _labels(padded)
    verdicts = _verdicts(padded)
    # The paper's lambda: how far the judge's verdicts on the unlabelled calls may move the labels' own rate.
    trust = _covariance(padded, labels, verdicts) / ((1 + n_labelled / n_unlabelled) * _variance(padded, verdicts))
    trust = _clamped(trust)
    rate = label_rate + trust * (unlabelled_rate - _mean(labelled, _verdicts(labelled)))

    residuals = [label - trust * verdict for label, verdict in zip(labels, verdicts, strict=True)]
    variance_from_judge = trust**2 * unlabelled_rate * (1 - unlabelled_rate) / n_unlabelled
    variance_from_labels = _variance(padded, residuals) / (n_labelled + 1)
    # So many labels alone would give as small a variance. It is then scaled down, the more so the fewer there are.
    equivalent_labels = _variance(padded, labels) / (variance_from_judge + variance_from_labels)
    return wilson(_clamped(rate), equivalent_labels * n_labelled / (n_labelled + 3))


def mean_of_rates(first: Estimate, second: Estimate) -> Estimate:
    """The mean of two independent rates, with its interval by Newcombe's method."""
    value = (first.value + second.value) / 2
    below = sqrt((first.value - first.low) ** 2 + (second.value - second.low) ** 2) / 2
    above = sqrt((first.high - first.value) ** 2 + (second.high - second.value) ** 2) / 2
    return Estimate(value, value - below, value + above)


def auc(positives: Sequence[float], negatives: Sequence[float]) -> Estimate | None:
    """The chance that a good answer outscores a bad one, with Hanley and McNeil's interval."""
    if not positives or not negatives:
        return None
    pairs = len(positives) * len(negatives)
    wins = _pairs_won(positives, negatives)
    area = wins / pairs
    # Kept off 0 and 1, where the formula would claim certainty.
    cautious_area = (wins + sqrt(pairs) / 2) / (pairs + sqrt(pairs))
    half_width = Z * _auc_standard_error(cautious_area, len(positives), len(negatives))
    return Estimate(area, max(0.0, area - half_width), min(1.0, area + half_width))


def kappa(pairs: Sequence[tuple[bool, bool]]) -> Estimate | None:
    """Cohen's kappa. The interval carries over that of the agreement."""
    if not pairs:
        return None
    first_rate = sum(first for first, _ in pairs) / len(pairs)
    second_rate = sum(second for _, second in pairs) / len(pairs)
    by_chance = first_rate * second_rate + (1 - first_rate) * (1 - second_rate)
    if by_chance >= 1:
        return None

    def beyond_chance(rate: float) -> float:
        return max(-1.0, (rate - by_chance) / (1 - by_chance))

    agreed = sum(first == second for first, second in pairs)
    agreement = wilson(agreed / len(pairs), len(pairs))
    return Estimate(beyond_chance(agreement.value), beyond_chance(agreement.low), beyond_chance(agreement.high))


def paired_p_value(differences: Sequence[Fraction]) -> float:
    """The exact two-sided chance of so large a sum if each difference could as well have had the other sign.

    With one try for each case this is McNemar's exact test.
    """
    steps = _as_whole_numbers([difference for difference in differences if difference])
    # chances[k] is the chance that the steps which come out as gains add up to k.
    chances = [1.0]
    for step in steps:
        padding = [0.0] * abs(step)
        if_loss = chances + padding
        if_gain = padding + chances
        chances = [(loss + gain) / 2 for loss, gain in zip(if_loss, if_gain, strict=True)]
    gains = sum(step for step in steps if step > 0)
    losses = sum(-step for step in steps if step < 0)
    one_sided = sum(chances[: min(gains, losses) + 1])
    return min(1.0, 2 * one_sided)


def paired_difference(differences: Sequence[Fraction]) -> Estimate:
    """The mean, with Bonett and Price's interval: one made-up gain and one loss keep it honest for few cases."""
    padded = [float(difference) for difference in differences] + [1.0, -1.0]
    centre = sum(padded) / len(padded)
    mean_square = sum(difference * difference for difference in padded) / len(padded)
    half_width = Z * sqrt((mean_square - centre**2) / len(padded))
    low = max(-1.0, centre - half_width)
    high = min(1.0, centre + half_width)
    # The padding pulls the interval towards 0, which must not leave the mean outside it.
    mean = float(sum(differences) / len(differences))
    return Estimate(mean, min(mean, low), max(mean, high))


def cases_to_clear(differences: Sequence[Fraction], margin: float) -> int | None:
    """How many cases like these would put the interval of `paired_difference` above `-margin`. None if none would."""
    mean = float(sum(differences) / len(differences))
    mean_square = float(sum(difference * difference for difference in differences) / len(differences))

    def clears(cases: int) -> bool:
        padded = cases + 2
        centre = mean * cases / padded
        return centre - Z * sqrt(((mean_square * cases + 2) / padded - centre**2) / padded) >= -margin

    sizes = range(len(differences), _MOST_CASES_TO_ASK_FOR)
    place = bisect_left(sizes, True, key=clears)
    return sizes[place] if mean > -margin and place < len(sizes) else None


def _pairs_won(positives: Sequence[float], negatives: Sequence[float]) -> float:
    """In how many pairs of a positive and a negative the positive is higher. A tie counts half."""
    ranked = sorted(negatives)
    wins = 0.0
    for score in positives:
        lower = bisect_left(ranked, score)
        tied = bisect_right(ranked, score) - lower
        wins += lower + tied / 2
    return wins


def _auc_standard_error(area: float, positives: int, negatives: int) -> float:
    # The chances that two positives both outscore one negative, and that one positive outscores two negatives.
    q1 = area / (2 - area)
    q2 = 2 * area * area / (1 + area)
    spread = area * (1 - area) + (positives - 1) * (q1 - area * area) + (negatives - 1) * (q2 - area * area)
    return sqrt(spread / (positives * negatives))


def _as_whole_numbers(fractions: Sequence[Fraction]) -> list[int]:
    """The smallest whole numbers that are in the same proportions."""
    scale = lcm(*(fraction.denominator for fraction in fractions))
    numbers = [int(fraction * scale) for fraction in fractions]
    divisor = gcd(*numbers)
    return [number // divisor for number in numbers]


def _with_one_of_each_kind(labelled: Sequence[Cell]) -> list[Cell]:
    """Adds a made-up call of the usual weight for each pairing of verdict and label."""
    usual_weight = sum(cell.calls * cell.weight for cell in labelled) / sum(cell.calls for cell in labelled)
    made_up = [Cell(1, usual_weight, verdict, label) for verdict in (False, True) for label in (False, True)]
    return [*labelled, *made_up]


def _verdicts(cells: Sequence[Cell]) -> list[float]:
    return [1.0 if cell.judge_passed else 0.0 for cell in cells]


def _labels(cells: Sequence[Cell]) -> list[float]:
    return [1.0 if cell.label else 0.0 for cell in cells]


def _clamped(share: float) -> float:
    return min(1.0, max(0.0, share))


def _mean(cells: Sequence[Cell], values: Sequence[float]) -> float:
    """The weighted mean of one value for each cell."""
    # Relative to the lightest, so that equal weights give exactly passed / n.
    lightest = min(cell.weight for cell in cells)
    masses = [cell.calls * (cell.weight / lightest) for cell in cells]
    return sum(mass * value for mass, value in zip(masses, values, strict=True)) / sum(masses)


def _covariance(cells: Sequence[Cell], xs: Sequence[float], ys: Sequence[float]) -> float:
    products = [x * y for x, y in zip(xs, ys, strict=True)]
    return _mean(cells, products) - _mean(cells, xs) * _mean(cells, ys)


def _variance(cells: Sequence[Cell], values: Sequence[float]) -> float:
    return _covariance(cells, values, values)


def _effective_size(cells: Sequence[Cell]) -> float:
    """How many calls of equal weight would tell as much as these."""
    total_weight = sum(cell.calls * cell.weight for cell in cells)
    return total_weight**2 / sum(cell.calls * cell.weight**2 for cell in cells)
