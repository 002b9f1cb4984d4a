"""Compares two runs case by case."""

from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction

from tallygate.accounting import money
from tallygate.accounting.errors import UserError
from tallygate.accounting.record import Record
from tallygate.evaluators.runs.gate import answer_figures, by_case, share_passed
from tallygate.evaluators.runs.records import Attempt, Setup
from tallygate.evaluators.runs.run_store import Run, RunStore
from tallygate.evaluators.scores import reasons, statistics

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
    missing = max(baseline.setup.dataset_size, candidate.setup.dataset_size) - compared["n"] - compared["unscored"]
    if missing:
        warnings.append(f"Cases left out, as one run does not have them: {missing}.")
    if compared["unscored"]:
        why = reasons.listed(compared["unscored_reasons"])
        warnings.append(f"Cases left out, as they are unscored in one run or both: {compared['unscored']}. {why}")
    return {"baseline": baseline.id, "candidate": candidate.id, **compared, "warnings": warnings}


def compare(baseline: Sequence[Attempt], candidate: Sequence[Attempt]) -> Record:
    """Only tries that every evaluator scored count: a judge's failure says nothing about the model."""
    reached_before = _reached_cases(baseline)
    reached_after = _reached_cases(candidate)
    shared = [case for case in reached_before if case in reached_after]
    if not shared:
        raise UserError("the runs have no finished case in common")
    changes = changes_by_case(baseline, candidate)
    scored = list(changes)
    unscored = [reached_before[case] + reached_after[case] for case in shared if case not in changes]

    p_value = statistics.paired_p_value(list(changes.values()))
    difference = statistics.paired_difference(list(changes.values())) if scored else None
    can_tell = len(unscored) <= reasons.MOST_UNSCORED * len(shared)
    return {
        "verdict": _verdict(p_value, difference.value) if difference and can_tell else "inconclusive",
        "p_value": p_value,
        "n": len(scored),
        "unscored": len(unscored),
        "unscored_reasons": _reasons(unscored),
        "baseline_pass_rate": _pass_rate([_scored(reached_before[case]) for case in scored]),
        "candidate_pass_rate": _pass_rate([_scored(reached_after[case]) for case in scored]),
        **statistics.as_fields(difference, "difference"),
        "regressed": [case for case, change in changes.items() if change < 0],
        "improved": [case for case, change in changes.items() if change > 0],
        **_cost_and_latency(_figures(reached_before, shared), _figures(reached_after, shared)),
    }


def changes_by_case(baseline: Sequence[Attempt], candidate: Sequence[Attempt]) -> dict[str, Fraction]:
    """For each case that was scored in both runs, the change in the share of its tries that passed."""
    before = {case: _scored(tries) for case, tries in _reached_cases(baseline).items()}
    after = {case: _scored(tries) for case, tries in _reached_cases(candidate).items()}
    scored = [case for case in before if before[case] and after.get(case)]
    return {case: share_passed(after[case]) - share_passed(before[case]) for case in scored}


def _scored(tries: Sequence[Attempt]) -> list[Attempt]:
    # Even one that another evaluator failed is left out. Else only failures would survive a judge's bad hour.
    return [attempt for attempt in tries if not attempt.judges_failures]


def _reasons(unscored_cases: Sequence[Sequence[Attempt]]) -> list[Record]:
    """Each case is counted once, under its first reason."""
    counts = Counter(
        next(reason for attempt in tries for reason in attempt.judges_failures) for tries in unscored_cases
    )
    return [{"reason": reason, "why": reasons.in_words(reason), "n": n} for reason, n in counts.most_common()]


def _pass_rate(cases: Sequence[Sequence[Attempt]]) -> float | None:
    return float(sum(map(share_passed, cases)) / len(cases)) if cases else None


def _figures(tries: dict[str, list[Attempt]], cases: Sequence[str]) -> Record:
    return answer_figures([attempt for case in cases for attempt in tries[case]])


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
