"""Measures an evaluator against labelled answers."""

from collections.abc import Sequence

from tallygate.accounting.record import Record
from tallygate.evaluators.interface import EvaluationResponse
from tallygate.evaluators.scores import statistics
from tallygate.evaluators.scores.statistics import Estimate


def agreement(results: Sequence[tuple[bool, EvaluationResponse]]) -> Record:
    """Each pair is a label and the evaluator's response. The figures are over the rows that got a verdict."""
    scored = [(label, response) for label, response in results if response.verdict != "unscored"]
    good, bad = ([response for label, response in scored if label is kind] for kind in (True, False))
    false_fails = statistics.wilson(sum(not r.passed for r in good) / len(good), len(good)) if good else None
    false_passes = statistics.wilson(sum(r.passed for r in bad) / len(bad), len(bad)) if bad else None
    balanced = None
    if false_fails and false_passes:
        error = statistics.mean_of_rates(false_fails, false_passes)
        balanced = Estimate(1 - error.value, 1 - error.high, 1 - error.low)
    estimates = {
        "balanced_accuracy": balanced,
        "false_pass_rate": false_passes,
        "false_fail_rate": false_fails,
        "auc": statistics.auc(
            *([float(r.passed if r.score is None else r.score) for r in kind] for kind in (good, bad))
        ),
        "kappa": statistics.kappa([(label, response.passed) for label, response in scored]),
    }
    record: Record = {"n": len(results), "scored": len(scored), "unscored": len(results) - len(scored)}
    for name, estimate in estimates.items():
        record |= zip((name, f"{name}_ci_low", f"{name}_ci_high"), estimate or (None,) * 3, strict=True)
    return record
