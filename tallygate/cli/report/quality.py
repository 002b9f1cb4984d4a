"""`tallygate report quality`."""

from collections.abc import Sequence

from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.record import Record, Report
from tallygate.accounting.reports import figures
from tallygate.accounting.reports.ordering import AS_IT_COMES, Ordering
from tallygate.cli import output
from tallygate.cli.report.table import Columns, print_report
from tallygate.evaluators.scores.quality_report import FEWEST_LABELS, FIELDS, gate_failures, quality_report
from tallygate.evaluators.scores.reasons import listed

NO_SCORES = "No scores match. To judge answers, run `tallygate serve --judge MODEL --sample 0.05`."
_LEFT_OUT = {
    "skipped": "of the unscored were skipped: never shown to the judge",
    "not_applicable": "did not apply, and are in no rate",
    "forced": "were forced by a header, and are in no rate",
}


def show(
    database: Database,
    selection: Selection,
    by: Sequence[str],
    form: str,
    threshold: float | None,
    ordering: Ordering = AS_IT_COMES,
) -> int:
    """Returns the exit status."""
    report = quality_report(database, selection, by)
    columns: Columns = {
        "n": lambda row: f"{row['n']:,}",
        "failed": lambda row: f"{row['failed']:,}",
        "unscored": lambda row: f"{row['unscored']:,}",
        "judge's rate\n(95%)": lambda row: figures.rate(row["pass_rate"], row["ci_low"], row["ci_high"]),
    }
    if any(total["unscored"] for total in report.totals):
        columns["of the scored\n(95%)"] = _scored_rate
    if any(total["labels"] for total in report.totals):
        columns["labels"] = lambda row: f"{row['labels']:,}"
        columns["corrected\n(95%)"] = lambda row: figures.rate(
            row["corrected_pass_rate"], row["corrected_ci_low"], row["corrected_ci_high"]
        )
    if any(total["escalated"] is not None for total in report.totals):
        columns["escalated"] = lambda row: figures.share(row["escalated_share"])
    evaluators = [total["evaluator"] for total in report.totals]
    has_several_versions = len(set(evaluators)) < len(evaluators)
    names = ["evaluator", "evaluator_version", *by] if has_several_versions else ["evaluator", *by]
    print_report(report, form, names, FIELDS, columns, dispensable=["failed"], when_empty=NO_SCORES, ordering=ordering)
    if form == "table" and report.rows:
        _explain(report.totals)
    if threshold is None:
        return 0
    return _gate(report, threshold)


def _scored_rate(row: Record) -> str:
    if row["too_many_unscored"]:
        return "too few scored"
    return figures.rate(row["scored_pass_rate"], row["scored_ci_low"], row["scored_ci_high"])


def _gate(report: Report, threshold: float) -> int:
    if failures := gate_failures(report, threshold):
        output.note(f"The gate fails: {'; '.join(failures)}.")
        return 1
    output.note("The gate passes.")
    weakest = min(total["ci_low"] for total in report.totals if total["n"])
    if weakest < threshold:
        output.note(f"The sample is too small to show much: it only proves a pass rate of {weakest:.0%} or more.")
    return 0


def _explain(totals: Sequence[Record]) -> None:
    for total in totals:
        if total["not_checked"]:
            checked = f"{total['evaluator']} checked {figures.share(total['checked_share'])} of the sample"
            output.note(output.plain(f"{checked}. Not checked: {listed(total['not_checked'])}"))
    if any(total["unscored"] for total in totals):
        output.note("The judge's rate counts the unscored as not passed. To compare rows, use that of the scored.")
    if any(0 < total["labels"] < FEWEST_LABELS for total in totals):
        output.note(f"A corrected rate needs {FEWEST_LABELS} labels or more.")
    for field, words in _LEFT_OUT.items():
        count = sum(total[field] for total in totals)
        if count:
            output.note(f"{count:,} {words}.")
    if any(total["judge_model"] and total["n"] and not total["labels"] for total in totals):
        output.note("A judge's rate is not the truth. To correct it, label some with `tallygate eval review`.")
