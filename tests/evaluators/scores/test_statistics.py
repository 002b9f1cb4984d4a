import random
from collections import Counter
from fractions import Fraction

import pytest

from tallygate.evaluators.scores import statistics
from tallygate.evaluators.scores.statistics import Cell


def test_known_values():
    assert statistics.wilson(1, 6).low == pytest.approx(0.6097, abs=1e-4)
    assert statistics.wilson(0.5, 100)[1:] == pytest.approx((0.4038, 0.5962), abs=1e-4)
    assert statistics.auc([0.9, 0.5], [0.5, 0.1]).value == 0.875
    assert statistics.kappa(
        [(True, True)] * 20 + [(True, False)] * 5 + [(False, True)] * 10 + [(False, False)] * 15
    ).value == pytest.approx(0.4)
    assert statistics.paired_p_value([Fraction(-1)] * 9 + [Fraction(1)] + [Fraction(0)] * 50) == 22 / 1024
    assert statistics.paired_p_value([Fraction(0)]) == 1


def test_calls_sampled_at_a_lower_rate_weigh_more():
    assert statistics.judged_rate([Cell(10, 100, True), Cell(10, 1, False)]).value == pytest.approx(100 / 101)


def simulated_cells(dice, truth, accuracy, labels, others, weights):
    def draw(labelled):
        good = dice.random() < truth
        return dice.choice(weights), good == (dice.random() < accuracy), good if labelled else None

    counts = Counter(draw(n < labels) for n in range(labels + others))
    return [Cell(count, *kind) for kind, count in counts.items()]


@pytest.mark.slow
@pytest.mark.parametrize(("labels", "weights"), [(50, [1]), (200, [1]), (50, [1, 4])])
@pytest.mark.parametrize(("truth", "accuracy"), [(0.5, 0.75), (0.85, 0.75), (0.85, 0.97), (0.95, 0.9), (0.7, 0.5)])
def test_the_corrected_interval_covers_the_true_rate(truth, accuracy, labels, weights):
    dice = random.Random(f"{truth} {accuracy} {labels}")
    estimates = [
        statistics.corrected_rate(simulated_cells(dice, truth, accuracy, labels, 300, weights)) for _ in range(1000)
    ]
    assert sum(estimate.low <= truth <= estimate.high for estimate in estimates) >= 930
    assert sum(estimate.value for estimate in estimates) / 1000 == pytest.approx(truth, abs=0.01)


def test_a_good_judge_narrows_the_interval_of_the_labels_alone():
    cells = simulated_cells(random.Random(1), 0.7, 0.95, 200, 5000, [1])
    helped, alone = (
        statistics.corrected_rate(cells),
        statistics.corrected_rate([c for c in cells if c.label is not None]),
    )
    assert helped.high - helped.low < 0.75 * (alone.high - alone.low)


@pytest.mark.parametrize(("cases", "repeat"), [(6, 1), (50, 1), (200, 1), (50, 3)])
def test_two_equal_models_are_seldom_called_worse(cases, repeat):
    dice = random.Random(cases)

    def is_called_worse(handicap):
        ease = [dice.betavariate(4, 1) for _ in range(cases)]
        changes = [
            Fraction(sum((dice.random() < p - handicap) - (dice.random() < p) for _ in range(repeat)), repeat)
            for p in ease
        ]
        return sum(changes) < 0 and statistics.paired_p_value(changes) < 0.05

    assert sum(is_called_worse(0) for _ in range(500)) <= 25
    assert cases < 200 or sum(is_called_worse(0.2) for _ in range(50)) >= 45
