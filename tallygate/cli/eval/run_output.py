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
_REASON_SHOWN = 200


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
        write_records([(report, attempts)], out)
    if markdown:
        markdown.write_text(_document(report, attempts, "markdown") + "\n", encoding="utf-8")
    if junit:
        junit.write_text(_document(report, attempts, "junit") + "\n", encoding="utf-8")


def write_records(runs: Sequence[tuple[Record, Sequence[Attempt]]], out: Path) -> None:
    records = [{"run_id": report["run_id"]} | attempt.as_record() for report, attempts in runs for attempt in attempts]
    out.write_bytes(b"".join(to_json(record) + b"\n" for record in records))


def show_report(report: Record, attempts: Sequence[Attempt], form: str) -> None:
    if form == "json":
        output.print_json(report)
    elif form == "csv":
        output.print_records(form, _RECORD_COLUMNS, (attempt.as_record() for attempt in attempts))
    elif form == "table":
        _print_setbacks(wording.setbacks(attempts))
        output.print_facts([*wording.run_facts(report), ("status", report["status"])])
    else:
        click.echo(_document(report, attempts, form))


def _print_setbacks(setbacks: Sequence[Attempt]) -> None:
    if not setbacks:
        return
    rows = [(attempt.title, attempt.verdict, attempt.why[:_REASON_SHOWN]) for attempt in setbacks[:_MOST_CASES_LISTED]]
    output.print_table(("case", "verdict", "why"), rows, names=(0, 1, 2))
    if len(setbacks) > len(rows):
        click.echo(f"and {len(setbacks) - len(rows)} more")
    click.echo()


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
