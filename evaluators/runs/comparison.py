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
    found = []
    if baseline.dataset_version != candidate.dataset_version:
        found.append(f"different datasets ({baseline.dataset_version} and {candidate.dataset_version})")
    if baseline.evaluators != candidate.evaluators:
        found.append(f"different judges or evaluators ({baseline.judge or 'none'} and {candidate.judge or 'none'})")
    return found


def check_comparable(baseline: Run, candidate: Setup, force: bool) -> None:
    if baseline.report is None or baseline.report["pass_rate"] is None:
        raise UserError(f"run {baseline.id} was blocked, empty or never finished, and has no rate to compare")
    if (found := mismatches(baseline.setup, candidate)) and not force:
        raise UserError(f"the runs have {' and '.join(found)}; pass --force to compare the cases that they share")


def compare_runs(store: RunStore, baseline: Run, candidate: Run, force: bool) -> Record:
    check_comparable(baseline, candidate.setup, force)
    check_comparable(candidate, baseline.setup, force)
    warnings = [f"The runs have {found}." for found in mismatches(baseline.setup, candidate.setup)]
    compared = compare(store.attempts(baseline.id), store.attempts(candidate.id))
    if left_out := max(baseline.setup.dataset_size, candidate.setup.dataset_size) - compared["n"]:
        warnings.append(f"Cases left out, as one run does not have them: {left_out}.")
    return {"baseline": baseline.id, "candidate": candidate.id, **compared, "warnings": warnings}


def compare(baseline: Sequence[Attempt], candidate: Sequence[Attempt]) -> Record:
    before, after = (by_case([a for a in attempts if a.unfinished != "stopped"]) for attempts in (baseline, candidate))
    shared = [case for case in before if case in after]
    if not shared:
        raise UserError("the runs have no finished case in common")
    changes = {case: share_passed(after[case]) - share_passed(before[case]) for case in shared}
    p_value, difference = (
        statistics.paired_p_value([*changes.values()]),
        statistics.paired_difference([*changes.values()]),
    )
    sides = [[attempt for case in shared for attempt in side[case]] for side in (before, after)]
    return {
        "verdict": "no_evidence" if p_value >= _SIGNIFICANCE else "better" if difference.value > 0 else "worse",
        "p_value": p_value,
        "n": len(shared),
        "baseline_pass_rate": float(share_passed(sides[0])),
        "candidate_pass_rate": float(share_passed(sides[1])),
        **dict(zip(("difference", "ci_low", "ci_high"), difference, strict=True)),
        "regressed": [case for case, change in changes.items() if change < 0],
        "improved": [case for case, change in changes.items() if change > 0],
        **_cost_and_latency(*map(answer_figures, sides)),
    }


def _cost_and_latency(before: Record, after: Record) -> Record:
    old, new = (Decimal(side["cost"]) / side["n"] if side["cost"] else None for side in (before, after))
    is_comparable = old and new is not None and after["currency"] in (before["currency"], None)
    latencies = before["median_latency_ms"], after["median_latency_ms"]
    return {
        "baseline_cost_per_answer": None if old is None else money.rounded(old),
        "baseline_currency": before["currency"],
        "candidate_cost_per_answer": None if new is None else money.rounded(new),
        "candidate_currency": after["currency"],
        "cost_change": float(new / old - 1) if is_comparable and old and new is not None else None,
        "baseline_latency_ms": latencies[0],
        "candidate_latency_ms": latencies[1],
        "latency_change_ms": None if None in latencies else latencies[1] - latencies[0],
    }
