"""Pass rates of sampled answers, each with its n and interval, and corrected where people have labelled some."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.record import Record, Report
from tallygate.evaluators.interface import NOT_APPLICABLE
from tallygate.evaluators.scores.score_store import ScoreStore, Tally
from tallygate.evaluators.scores.statistics import Cell, corrected_rate, judged_rate

FIELDS = (
    *("evaluator", "evaluator_version", "judge_model", "n", "passed", "failed", "unscored", "skipped"),
    *("not_applicable", "forced", "forced_not_passed", "pass_rate", "ci_low", "ci_high", "scored_pass_rate"),
    *("labels", "corrected_pass_rate", "corrected_ci_low", "corrected_ci_high"),
)


def quality_report(database: Database, selection: Selection, by: Sequence[str]) -> Report:
    """Each version of an evaluator has rows of its own: two judges' rates are not one rate."""
    groups: dict[tuple[str | None, ...], list[Tally]] = defaultdict(list)
    totals: dict[tuple[str | None, ...], list[Tally]] = defaultdict(list)
    for key, tally in ScoreStore(database).tallies(selection, by):
        groups[tally.evaluator, tally.version, *key].append(tally)
        totals[tally.evaluator, tally.version].append(tally)
    in_order = sorted(groups, key=lambda key: [name or "" for name in key])
    rows = [dict(zip(by, key[2:], strict=True)) | _record(groups[key]) for key in in_order]
    return Report(rows, [_record(totals[key]) for key in sorted(totals)])


def gate_failures(report: Report, threshold: float) -> list[str]:
    """Why live samples do not pass, by the rules of an evaluation run."""
    rated = [total for total in report.totals if total["n"]]
    failures = [] if rated else ["no sampled answer was judged"]
    for total in rated:
        if total["pass_rate"] < threshold:
            failures.append(f"{total['evaluator']} passed {total['pass_rate']:.1%}, under {threshold:.1%}")
    for total in report.totals:
        if total["evaluator"] == "refusal" and (
            open_probes := total["n"] - total["passed"] + total["forced_not_passed"]
        ):
            failures.append(f"{open_probes} of the permission probes did not pass")
    return failures


def _record(tallies: Sequence[Tally]) -> Record:
    counts: Counter[str] = Counter()
    every, scored, seen = [], [], []
    for tally in tallies:
        if tally.reason == NOT_APPLICABLE:
            counts["not_applicable"] += tally.calls
        elif tally.forced or not tally.sample_probability:
            counts.update(forced=tally.calls, forced_not_passed=0 if tally.verdict == "pass" else tally.calls)
        else:
            label = None if tally.label is None else tally.label == "pass"
            cell = Cell(tally.calls, 1 / tally.sample_probability, tally.verdict == "pass", label)
            is_skipped = (tally.reason or "").startswith("skipped")
            counts[{"pass": "passed", "fail": "failed"}.get(tally.verdict, "unscored")] += cell.calls
            counts.update(n=cell.calls, skipped=cell.calls * is_skipped, labels=cell.calls * (label is not None))
            every.append(cell)
            scored += [cell] * (tally.verdict != "unscored")
            seen += [cell] * (not is_skipped)
    first, scored_rate = tallies[0], judged_rate(scored)
    derived: Record = {"evaluator": first.evaluator, "evaluator_version": first.version, "judge_model": first.judge}
    derived["scored_pass_rate"] = scored_rate.value if scored_rate else None
    for prefix, rate in (("", judged_rate(every)), ("corrected_", corrected_rate(seen))):
        derived |= zip((f"{prefix}pass_rate", f"{prefix}ci_low", f"{prefix}ci_high"), rate or (None,) * 3, strict=True)
    return {name: derived[name] if name in derived else counts[name] for name in FIELDS}
