"""Pass rates of sampled answers, each with its n and interval, and corrected where people have labelled some."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.record import Record, Report
from tallygate.evaluators.interface import NOT_APPLICABLE
from tallygate.evaluators.scores.reasons import MOST_UNSCORED, in_words
from tallygate.evaluators.scores.score_store import ScoreStore, Tally
from tallygate.evaluators.scores.statistics import Cell, as_fields, corrected_rate, judged_rate

FIELDS = (
    "evaluator",
    "evaluator_version",
    "judge_model",
    "n",
    "passed",
    "failed",
    "unscored",
    "skipped",
    "not_applicable",
    "forced",
    "forced_not_passed",
    "pass_rate",
    "ci_low",
    "ci_high",
    "scored_pass_rate",
    "labels",
    "corrected_pass_rate",
    "corrected_ci_low",
    "corrected_ci_high",
    "scored",
    "scored_ci_low",
    "scored_ci_high",
    "too_many_unscored",
    "checked_share",
    "escalated",
    "escalated_share",
)
FEWEST_LABELS = 10
"""With fewer, a corrected rate would mostly show which answers happened to be labelled."""


def quality_report(database: Database, selection: Selection, by: Sequence[str]) -> Report:
    """Each version of an evaluator has rows of its own: two judges' rates are not one rate."""
    groups: dict[tuple[str | None, ...], list[Tally]] = defaultdict(list)
    totals: dict[tuple[str | None, ...], list[Tally]] = defaultdict(list)
    for dimensions, tally in ScoreStore(database).tallies(selection, by):
        groups[tally.evaluator, tally.version, *dimensions].append(tally)
        totals[tally.evaluator, tally.version].append(tally)

    rows = []
    for key in sorted(groups, key=lambda key: [name or "" for name in key]):
        _evaluator, _version, *values = key
        rows.append(dict(zip(by, values, strict=True)) | _record(groups[key]))
    return Report(rows, [_record(totals[key]) for key in sorted(totals)])


def gate_failures(report: Report, threshold: float) -> list[str]:
    """Why live samples do not pass, by the rules of an evaluation run."""
    failures = []
    rated = [total for total in report.totals if total["n"]]
    if not rated:
        failures.append("no sampled answer was judged")
    for total in rated:
        if total["pass_rate"] < threshold:
            failures.append(f"{total['evaluator']} passed {total['pass_rate']:.1%}, under {threshold:.1%}")
    for total in report.totals:
        not_passed = total["n"] - total["passed"] + total["forced_not_passed"]
        if total["evaluator"] == "refusal" and not_passed:
            failures.append(f"{not_passed} of the permission probes did not pass")
    return failures


def _record(tallies: Sequence[Tally]) -> Record:
    """One row, from the tallies of one version of one evaluator. Only calls that chance picked are in its rates."""
    applicable = [tally for tally in tallies if tally.reason != NOT_APPLICABLE]
    sampled = [tally for tally in applicable if tally.is_sampled]
    forced = [tally for tally in applicable if not tally.is_sampled]
    scored = [tally for tally in sampled if tally.verdict != "unscored"]
    whole_sample = [tally for tally in tallies if tally.is_sampled]
    labels = sum(tally.calls for tally in sampled if tally.label is not None)
    # People are never given a skipped answer to label, so their labels cannot speak for those.
    corrected = corrected_rate(_cells(tally for tally in sampled if not tally.is_skipped))
    return {
        "evaluator": tallies[0].evaluator,
        "evaluator_version": tallies[0].version,
        "judge_model": tallies[0].judge,
        "n": sum(tally.calls for tally in sampled),
        "passed": sum(tally.calls for tally in sampled if tally.verdict == "pass"),
        "failed": sum(tally.calls for tally in sampled if tally.verdict == "fail"),
        "unscored": sum(tally.calls for tally in sampled if tally.verdict == "unscored"),
        "skipped": sum(tally.calls for tally in sampled if tally.is_skipped),
        "not_applicable": sum(tally.calls for tally in tallies if tally.reason == NOT_APPLICABLE),
        "forced": sum(tally.calls for tally in forced),
        "forced_not_passed": sum(tally.calls for tally in forced if tally.verdict != "pass"),
        **as_fields(judged_rate(_cells(sampled)), "pass_rate"),
        **as_fields(judged_rate(_cells(scored)), "scored_pass_rate", prefix="scored_"),
        "labels": labels,
        **as_fields(corrected if labels >= FEWEST_LABELS else None, "corrected_pass_rate", prefix="corrected_"),
        "scored": _count(scored),
        "too_many_unscored": _count(sampled) - _count(scored) > MOST_UNSCORED * _count(sampled),
        "checked_share": _count(scored) / _count(whole_sample) if whole_sample else None,
        "not_checked": _reasons(tally for tally in whole_sample if tally.verdict == "unscored"),
        **_escalation(sampled),
    }


def _escalation(sampled: Sequence[Tally]) -> Record:
    """How many of the answers that came before a local judge with `escalate_to` it handed on."""
    asked = sum(tally.calls for tally in sampled if tally.escalated is not None)
    if not asked:
        return {"escalated": None, "escalated_share": None}
    escalated = sum(tally.calls for tally in sampled if tally.escalated)
    return {"escalated": escalated, "escalated_share": escalated / asked}


def _count(tallies: Iterable[Tally]) -> int:
    return sum(tally.calls for tally in tallies)


def _reasons(unscored: Iterable[Tally]) -> list[Record]:
    """The commonest first."""
    counts: Counter[tuple[str | None, str]] = Counter()
    for tally in unscored:
        counts[tally.reason, tally.why_not_applicable or in_words(tally.reason)] += tally.calls
    ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0][1]))
    return [{"reason": reason, "why": why, "n": n} for (reason, why), n in ranked]


def _cells(sampled: Iterable[Tally]) -> list[Cell]:
    """A call that had one chance in twenty of being judged stands for twenty."""
    cells = []
    for tally in sampled:
        assert tally.sample_probability
        label = None if tally.label is None else tally.label == "pass"
        cells.append(Cell(tally.calls, 1 / tally.sample_probability, tally.verdict == "pass", label))
    return cells
