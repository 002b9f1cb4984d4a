"""`tallygate eval runs`."""

import click

from tallygate.accounting.errors import UserError
from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures
from tallygate.cli import output
from tallygate.cli.eval import run_output
from tallygate.cli.options import existing_ledger, with_config, with_formats, with_limit
from tallygate.config import Config
from tallygate.evaluators.runs.run_store import RunStore

_COLUMNS = (
    "run_id",
    "started_at",
    "dataset",
    "dataset_version",
    "model",
    "target",
    "judge",
    "status",
    "pass_rate",
    "cost",
)


@click.command("runs")
@click.argument("run_id", metavar="[RUN]", required=False)
@with_formats(*run_output.FORMATS)
@with_limit
@with_config()
def command(config: Config, run_id: str | None, limit: int, form: str) -> None:
    """List stored runs, or show the report of one again."""
    store = RunStore(existing_ledger(config))
    if run_id:
        run = store.get(run_id)
        if run.report is None:
            raise UserError(f"run {run.id} never finished; repeat its command with --resume")
        run_output.show_report(run.report, store.attempts(run.id), form)
        return
    with output.limited(store.newest, limit) as runs:
        _list([{name: run.summary.get(name) for name in _COLUMNS} for run in runs], form)


def _list(records: list[Record], form: str) -> None:
    if form in ("json", "csv"):
        output.print_records(form, _COLUMNS, records)
    else:
        headings = ("run", "day (UTC)", "dataset", "answers by", "status", "passed")
        output.print_table(headings, map(_row, records), names=(2, 3))


def _row(run: Record) -> list[str]:
    answers_by = run["model"] or run["target"] or "(own answers)"
    day = run["started_at"].partition("T")[0]
    return [run["run_id"], day, run["dataset"], answers_by, run["status"], figures.share(run["pass_rate"])]
