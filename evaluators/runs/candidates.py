"""Sets several candidates beside one baseline, and names the cheapest that is shown to be no worse."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Literal, NamedTuple

from tallygate.accounting import money
from tallygate.accounting.record import Record
from tallygate.evaluators.runs.comparison import changes_by_case, compare
from tallygate.evaluators.runs.records import Attempt
from tallygate.evaluators.runs.volume import Volume
from tallygate.evaluators.scores import statistics

DEFAULT_MARGIN = 0.05
FIELDS = (
    "model",
    "run_id",
    "status",
    "standing",
    "cases_needed",
    "n",
    "unscored",
    "pass_rate",
    "ci_low",
    "ci_high",
    "difference",
    "difference_ci_low",
    "difference_ci_high",
    "latency_ms",
    "cost_per_answer",
    "currency",
    "monthly_saving",
)
Standing = Literal["baseline", "no_worse", "worse", "too_few_cases", "inconclusive", "failed_a_probe", "not_run"]


class Finding(NamedTuple):
    standing: Standing
    cases_needed: int | None = None


def standing_of(baseline: Sequence[Attempt], candidate: Sequence[Attempt], margin: float) -> Finding:
    """No evidence of a difference is not enough: the whole interval of the difference must lie above `-margin`."""
    if any(attempt.is_probe and attempt.verdict == "fail" for attempt in candidate):
        return Finding("failed_a_probe")
    compared = compare(baseline, candidate)
    if compared["verdict"] == "inconclusive":
        return Finding("inconclusive")
    if compared["ci_low"] >= -margin:
        return Finding("no_worse")
    needed = statistics.cases_to_clear(list(changes_by_case(baseline, candidate).values()), margin)
    if needed is None and compared["verdict"] == "worse":
        return Finding("worse")
    return Finding("too_few_cases", needed)


def no_worse(baseline: Sequence[Attempt], candidate: Sequence[Attempt], margin: float = DEFAULT_MARGIN) -> bool:
    return standing_of(baseline, candidate, margin).standing == "no_worse"


def baseline_row(report: Record, attempts: Sequence[Attempt]) -> Record:
    row = dict.fromkeys(FIELDS) | _about(report) | _figures(compare(attempts, attempts))
    return row | {"standing": "baseline"}


def candidate_row(
    report: Record, attempts: Sequence[Attempt], baseline: Sequence[Attempt], margin: float, volume: Volume | None
) -> Record:
    row = dict.fromkeys(FIELDS) | _about(report)
    compared = report["comparison"]
    if compared is None:
        return row | {"standing": "not_run"}
    return row | {
        **_figures(compared),
        **standing_of(baseline, attempts, margin)._asdict(),
        "difference": compared["difference"],
        "difference_ci_low": compared["ci_low"],
        "difference_ci_high": compared["ci_high"],
        "monthly_saving": _monthly_saving(compared, volume),
    }


def cheapest_no_worse(rows: Sequence[Record]) -> Record | None:
    """Only among those whose cost is known, and comparable with the baseline's."""
    baseline, *candidates = rows
    eligible = [row for row in candidates if row["standing"] == "no_worse" and row["cost_per_answer"] is not None]
    if len({row["currency"] for row in eligible} - {None}) > 1:
        eligible = [row for row in eligible if row["currency"] in (baseline["currency"], None)]
    return min(eligible, key=lambda row: Decimal(row["cost_per_answer"]), default=None)


def _about(report: Record) -> Record:
    return {"model": report["model"] or "original", "run_id": report["run_id"], "status": report["status"]}


def _figures(compared: Record) -> Record:
    """Those of the comparison's second run."""
    rate = compared["candidate_pass_rate"]
    return {
        "n": compared["n"],
        "unscored": compared["unscored"],
        **statistics.as_fields(None if rate is None else statistics.wilson(rate, compared["n"]), "pass_rate"),
        "latency_ms": compared["candidate_latency_ms"],
        "cost_per_answer": compared["candidate_cost_per_answer"],
        "currency": compared["candidate_currency"],
    }


def _monthly_saving(compared: Record, volume: Volume | None) -> str | None:
    if volume is None or compared["cost_change"] is None or volume.currency != compared["baseline_currency"]:
        return None
    share_kept = Decimal(compared["candidate_cost_per_answer"]) / Decimal(compared["baseline_cost_per_answer"])
    return money.rounded(Decimal(volume.monthly_cost) * (1 - share_kept))
