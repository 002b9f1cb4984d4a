"""`tallygate eval calibrate`."""

import asyncio
from pathlib import Path

import click

from tallygate.accounting.errors import UserError
from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures
from tallygate.cli import output
from tallygate.cli.eval.progress import progress
from tallygate.cli.options import with_config, with_encoding, with_format, with_judge
from tallygate.config import Config
from tallygate.evaluators.datasets.cases import read_labelled
from tallygate.evaluators.runs import wording
from tallygate.service.evaluation.calibrate import calibrate

_FIGURES = {
    "balanced_accuracy": "balanced accuracy",
    "false_pass_rate": "bad answers passed",
    "false_fail_rate": "good answers failed",
    "auc": "AUC",
    "kappa": "kappa",
}


@click.command("calibrate")
@click.argument("file", type=Path)
@click.option("--evaluator", "name", default="fact_check", metavar="NAME", help="Default: fact_check.")
@click.option("--limit", type=click.IntRange(min=0), default=0, help="Only the first so many rows.")
@click.option("--concurrency", type=click.IntRange(1, 256), default=4, help="Rows at once. Default: 4.")
@with_encoding
@with_judge
@with_format
@with_config(judge="evaluation.judge.model")
def command(
    config: Config, file: Path, encoding: str | None, name: str, limit: int, concurrency: int, form: str
) -> None:
    """Measure an evaluator on labelled rows, which have question, context, answer and a label.

    The label is supported, relevant, correct (with a reference) or refused. The file may be gzipped.

    \b
    tallygate eval calibrate labelled.jsonl --evaluator fact_check --judge local
    """
    cases = read_labelled(file, encoding, config.evaluation.evaluator_named(name).name)[: limit or None]
    if not cases:
        raise UserError(f"{file} has no rows")
    result = asyncio.run(calibrate(config, name, cases, concurrency, progress))
    if form == "json":
        output.print_json(result)
    elif form == "csv":
        output.print_records(form, list(result), [result])
    else:
        _print_table(result)


def _print_table(result: Record) -> None:
    title = f"{result['evaluator']} by {result['judge'] or 'rule'}"
    rows = [
        (label, _figure(result[name]), _figure(result[f"{name}_ci_low"]), _figure(result[f"{name}_ci_high"]))
        for name, label in _FIGURES.items()
    ]
    output.print_table((title, "value", "95% from", "to"), rows)
    counts = f"n = {result['n']}, of which {result['unscored']} unscored and left out"
    click.echo(f"\n{counts}; cost {wording.cost_of(result)}; {result['seconds_per_item']:.2f} s a row")


def _figure(value: float | None) -> str:
    return figures.UNKNOWN if value is None else f"{value:.3f}"
