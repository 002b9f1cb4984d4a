"""`tallygate eval tune`."""

import asyncio
from pathlib import Path

import click

from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures
from tallygate.cli import output
from tallygate.cli.eval.progress import progress
from tallygate.cli.options import existing_ledger, with_config, with_encoding, with_format, with_judge, with_selection
from tallygate.config import Config
from tallygate.evaluators.datasets.cases import read_labelled
from tallygate.service.evaluation.tune import Labelled, evaluator_to_tune, reviewed, tune


@click.command("tune")
@click.argument("file", type=Path, required=False)
@click.option("--evaluator", "name", default="fact_check", metavar="NAME", help="fact_check (default) or relevancy.")
@click.option("--limit", type=click.IntRange(min=0), default=0, help="Only the first so many labels.")
@click.option("--dry-run", is_flag=True, help="Show the figures, and keep nothing.")
@with_encoding
@with_judge
@with_selection
@with_format
@with_config(judge="evaluation.judge.model")
def command(
    config: Config,
    file: Path | None,
    encoding: str | None,
    name: str,
    limit: int,
    dry_run: bool,
    selection: Selection,
    form: str,
) -> None:
    """Fit the local judge to your labels, and keep the result if it is better on labels that it was not fitted to.

    The labels are those from Review, or those in FILE, which is as for `eval calibrate`.

    \b
    tallygate eval tune --since 30d
    tallygate eval tune labelled.jsonl --evaluator relevancy
    """
    spec = evaluator_to_tune(config, name)
    if file:
        labelled = [Labelled(case.request(), case.supported) for case in read_labelled(file, encoding, spec.name)]
    else:
        labelled = reviewed(existing_ledger(config), config, selection, spec)
    result = asyncio.run(tune(config, spec, labelled[: limit or None], progress, dry_run=dry_run))
    if form == "json":
        output.print_json(result)
    elif form == "csv":
        output.print_records(form, list(result), [result])
    else:
        _print_table(result)


def _print_table(result: Record) -> None:
    rows = [
        (label, *(f"{result[name + part]:.3f}" for part in ("", "_ci_low", "_ci_high")))
        for name, label in (("before", "before"), ("after", "after, cross-validated"))
    ]
    output.print_table(("balanced accuracy", "value", "95% from", "to"), rows)
    labels = figures.plural(result["n"], "label")
    click.echo(f"\n{result['evaluator']} by {result['judge']}: {labels} used, {result['left_out']:,} left out.")
    if result["kept"]:
        click.echo(f"Kept in {output.plain(result['file'])}, as version {result['evaluator_version']}.")
        click.echo("A running proxy or worker uses it once it is reloaded or restarted.")
    elif result["better"]:
        click.echo("It is better. Run this without --dry-run to keep it.")
    else:
        click.echo("Nothing was changed: the fitted judge is not better by more than chance would give.")
