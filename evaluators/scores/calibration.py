"""Measures an evaluator against labelled answers."""

from collections.abc import Sequence

from tallygate.accounting.record import Record
from tallygate.evaluators.interface import EvaluationResponse, Verdict
from tallygate.evaluators.scores import statistics
from tallygate.evaluators.scores.statistics import Estimate


def agreement(results: Sequence[tuple[bool, EvaluationResponse]]) -> Record:
    """Each pair is a label and the evaluator's response. The figures are over the rows that got a verdict."""
    scored = [(label, response) for label, response in results if response.verdict != "unscored"]
    on_good = [response for label, response in scored if label]
    on_bad = [response for label, response in scored if not label]
    false_fails = _rate_of("fail", on_good)
    false_passes = _rate_of("pass", on_bad)
    estimates = {
        "balanced_accuracy": _balanced_accuracy(false_fails, false_passes),
        "false_pass_rate": false_passes,
        "false_fail_rate": false_fails,
        "auc": statistics.auc(_scores(on_good), _scores(on_bad)),
        "kappa": statistics.kappa([(label, response.passed) for label, response in scored]),
    }
    record: Record = {"n": len(results), "scored": len(scored), "unscored": len(results) - len(scored)}
    for name, estimate in estimates.items():
        record |= statistics.as_fields(estimate, name, prefix=f"{name}_")
    return record


def _rate_of(verdict: Verdict, responses: Sequence[EvaluationResponse]) -> Estimate | None:
    if not responses:
        return None
    count = sum(response.verdict == verdict for response in responses)
    return statistics.wilson(count / len(responses), len(responses))


def _balanced_accuracy(false_fails: Estimate | None, false_passes: Estimate | None) -> Estimate | None:
    if false_fails is None or false_passes is None:
        return None
    error = statistics.mean_of_rates(false_fails, false_passes)
    return Estimate(1 - error.value, low=1 - error.high, high=1 - error.low)


def _scores(responses: Sequence[EvaluationResponse]) -> list[float]:
    """Where an evaluator gives no score, a pass counts as 1 and a fail as 0."""
    return [float(response.passed if response.score is None else response.score) for response in responses]
