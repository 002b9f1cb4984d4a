"""`tallygate report quality`."""

from collections.abc import Callable, Sequence

from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures
from tallygate.cli import output
from tallygate.cli.report.table import print_report
from tallygate.evaluators.scores.quality_report import FIELDS, gate_failures, quality_report

NO_SCORES = "No scores match. To judge answers, run `tallygate serve --judge MODEL --sample 0.05`."


def show(database: Database, selection: Selection, by: Sequence[str], form: str, threshold: float | None) -> int:
    report = quality_report(database, selection, by)
    columns: dict[str, Callable[[Record], str]] = {
        "n": lambda row: f"{row['n']:,}",
        "failed": lambda row: f"{row['failed']:,}",
        "unscored": lambda row: f"{row['unscored']:,}",
        "judge's rate\n(95%)": lambda row: figures.rate(row["pass_rate"], row["ci_low"], row["ci_high"]),
    }
    if any(total["labels"] for total in report.totals):
        columns["labels"] = lambda row: f"{row['labels']:,}"
        columns["corrected\n(95%)"] = lambda row: figures.rate(
            row["corrected_pass_rate"], row["corrected_ci_low"], row["corrected_ci_high"]
        )
    evaluators = [total["evaluator"] for total in report.totals]
    names = ["evaluator", *["evaluator_version"] * (len(set(evaluators)) < len(evaluators)), *by]
    print_report(report, form, names, FIELDS, columns, dispensable=["failed"], when_empty=NO_SCORES)
    if form == "table" and report.rows:
        _explain(report.totals)
    if threshold is None:
        return 0
    failures = gate_failures(report, threshold)
    output.note(f"The gate fails: {'; '.join(failures)}." if failures else "The gate passes.")
    if not failures and (weakest := min(total["ci_low"] for total in report.totals if total["n"])) < threshold:
        output.note(f"The sample is too small to show much: it only proves a pass rate of {weakest:.0%} or more.")
    return int(bool(failures))


def _explain(totals: Sequence[Record]) -> None:
    for field, words in (
        ("skipped", "of the unscored were skipped: never shown to the judge"),
        ("not_applicable", "did not apply, and are in no rate"),
        ("forced", "were forced by a header, and are in no rate"),
    ):
        if count := sum(total[field] for total in totals):
            output.note(f"{count:,} {words}.")
    if any(total["judge_model"] and total["n"] and not total["labels"] for total in totals):
        output.note("A judge's rate is not the truth. To correct it, label some with `tallygate eval review`.")
