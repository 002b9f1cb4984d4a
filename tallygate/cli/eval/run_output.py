"""Prints and writes a run's report."""

import os
from collections.abc import Sequence
from pathlib import Path

import click

from tallygate.accounting.errors import UserError
from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures
from tallygate.accounting.storable import to_json
from tallygate.cli import output
from tallygate.evaluators.runs import wording
from tallygate.evaluators.runs.records import Attempt

FORMATS = ("table", "json", "csv", "markdown", "junit")
_RECORD_COLUMNS = ("case", "repeat", "pass", "verdict", "score", "denied", "answer", "cost", "currency", "latency_ms")
_MOST_CASES_LISTED = 20


def check_writable(files: Sequence[Path | None], dataset: Path) -> None:
    """Before anything is paid for."""
    for file in filter(None, files):
        if file.resolve() == dataset.resolve():
            raise UserError(f"{file} is the dataset itself; write the results to another file")
        if not os.access(file if file.exists() else file.parent, os.W_OK):
            raise UserError(f"cannot write {file}; check that its folder exists")


def write_files(
    report: Record, attempts: Sequence[Attempt], out: Path | None, markdown: Path | None, junit: Path | None
) -> None:
    if out:
        out.write_bytes(b"".join(to_json({"run_id": report["run_id"]} | each.as_record()) + b"\n" for each in attempts))
    for file, form in ((markdown, "markdown"), (junit, "junit")):
        if file:
            file.write_text(_document(report, attempts, form) + "\n", encoding="utf-8")


def show_report(report: Record, attempts: Sequence[Attempt], form: str) -> None:
    if form == "json":
        output.print_json(report)
    elif form == "csv":
        output.print_records(form, _RECORD_COLUMNS, (attempt.as_record() for attempt in attempts))
    elif form != "table":
        click.echo(_document(report, attempts, form))
    else:
        if listed := wording.setbacks(attempts):
            rows = [(attempt.case, attempt.verdict, attempt.why[:200]) for attempt in listed[:_MOST_CASES_LISTED]]
            output.print_table(("case", "verdict", "why"), rows, names=(0, 1, 2))
            click.echo(f"and {len(listed) - len(rows)} more\n" if len(listed) > len(rows) else "")
        output.print_facts([*wording.run_facts(report), ("status", report["status"])])


def show_plan(plan: Record, form: str) -> None:
    if form == "json":
        output.print_json(plan)
        return
    repeats = f" × {plan['repeat']} repeats" if plan["repeat"] > 1 else ""
    assumption = f"an answer with no cap taken as {plan['assumed_output_tokens']:,} tokens, and no retries"
    output.print_facts(
        [
            ("plan", f"{figures.plural(plan['cases'], 'case')} × {figures.plural(plan['judges'], 'judge')}{repeats}"),
            ("calls", f"at most {plan['judge_calls']:,} to judge and {plan['answer_calls']:,} to answer"),
            ("cost", f"at most {wording.cost_of(plan)}"),
            ("assuming", assumption),
        ]
    )


def _document(report: Record, attempts: Sequence[Attempt], form: str) -> str:
    if form == "junit":
        return wording.junit(report, attempts)
    return wording.markdown(f"Tallygate: {report['status']}", wording.run_facts(report), attempts)
