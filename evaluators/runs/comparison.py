"""Compares two runs case by case."""

from collections.abc import Sequence
from decimal import Decimal

from tallygate.accounting import money
from tallygate.accounting.errors import UserError
from tallygate.accounting.record import Record
from tallygate.evaluators.runs.gate import answer_figures, by_case, share_passed
from tallygate.evaluators.runs.records import Attempt, Setup
from tallygate.evaluators.runs.run_store import Run, RunStore
from tallygate.evaluators.scores import statistics

_SIGNIFICANCE = 0.05


def mismatches(baseline: Setup, candidate: Setup) -> list[str]:
    """The ways in which two runs differ that make a comparison unfair."""
    found = []
    if baseline.dataset_version != candidate.dataset_version:
        found.append(f"different datasets ({baseline.dataset_version} and {candidate.dataset_version})")
    if baseline.evaluators != candidate.evaluators:
        found.append(f"different judges or evaluators ({baseline.judge or 'none'} and {candidate.judge or 'none'})")
    return found


def check_comparable(baseline: Run, candidate: Setup, force: bool) -> None:
    if baseline.report is None or baseline.report["pass_rate"] is None:
        raise UserError(f"run {baseline.id} was blocked, empty or never finished, and has no rate to compare")
    found = mismatches(baseline.setup, candidate)
    if found and not force:
        raise UserError(f"the runs have {' and '.join(found)}; pass --force to compare the cases that they share")


def compare_runs(store: RunStore, baseline: Run, candidate: Run, force: bool) -> Record:
    check_comparable(baseline, candidate.setup, force)
    check_comparable(candidate, baseline.setup, force)
    warnings = [f"The runs have {found}." for found in mismatches(baseline.setup, candidate.setup)]
    compared = compare(store.attempts(baseline.id), store.attempts(candidate.id))
    left_out = max(baseline.setup.dataset_size, candidate.setup.dataset_size) - compared["n"]
    if left_out:
        warnings.append(f"Cases left out, as one run does not have them: {left_out}.")
    return {"baseline": baseline.id, "candidate": candidate.id, **compared, "warnings": warnings}


def compare(baseline: Sequence[Attempt], candidate: Sequence[Attempt]) -> Record:
    before = _reached_cases(baseline)
    after = _reached_cases(candidate)
    shared = [case for case in before if case in after]
    if not shared:
        raise UserError("the runs have no finished case in common")

    changes = {case: share_passed(after[case]) - share_passed(before[case]) for case in shared}
    p_value = statistics.paired_p_value(list(changes.values()))
    difference = statistics.paired_difference(list(changes.values()))
    tries_before = [attempt for case in shared for attempt in before[case]]
    tries_after = [attempt for case in shared for attempt in after[case]]
    return {
        "verdict": _verdict(p_value, difference.value),
        "p_value": p_value,
        "n": len(shared),
        "baseline_pass_rate": float(share_passed(tries_before)),
        "candidate_pass_rate": float(share_passed(tries_after)),
        **statistics.as_fields(difference, "difference"),
        "regressed": [case for case, change in changes.items() if change < 0],
        "improved": [case for case, change in changes.items() if change > 0],
        **_cost_and_latency(answer_figures(tries_before), answer_figures(tries_after)),
    }


def _reached_cases(attempts: Sequence[Attempt]) -> dict[str, list[Attempt]]:
    return by_case([attempt for attempt in attempts if attempt.unfinished != "stopped"])


def _verdict(p_value: float, difference: float) -> str:
    if p_value >= _SIGNIFICANCE:
        return "no_evidence"
    return "better" if difference > 0 else "worse"


def _cost_and_latency(before: Record, after: Record) -> Record:
    old_cost = _cost_per_answer(before)
    new_cost = _cost_per_answer(after)
    # Answers that were free have no currency.
    is_same_currency = after["currency"] in (before["currency"], None)
    cost_change = None
    if old_cost and new_cost is not None and is_same_currency:
        cost_change = float(new_cost / old_cost - 1)

    old_latency = before["median_latency_ms"]
    new_latency = after["median_latency_ms"]
    latency_change = None
    if old_latency is not None and new_latency is not None:
        latency_change = new_latency - old_latency

    return {
        "baseline_cost_per_answer": None if old_cost is None else money.rounded(old_cost),
        "baseline_currency": before["currency"],
        "candidate_cost_per_answer": None if new_cost is None else money.rounded(new_cost),
        "candidate_currency": after["currency"],
        "cost_change": cost_change,
        "baseline_latency_ms": old_latency,
        "candidate_latency_ms": new_latency,
        "latency_change_ms": latency_change,
    }


def _cost_per_answer(figures: Record) -> Decimal | None:
    return Decimal(figures["cost"]) / figures["n"] if figures["cost"] else None
