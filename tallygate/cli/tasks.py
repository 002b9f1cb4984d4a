"""`tallygate tasks`."""

from collections.abc import Iterable
from datetime import datetime, tzinfo
from itertools import islice
from typing import get_args

import click

from tallygate.accounting.call import LOOP
from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.ledger.task_search import Order, TaskSearch
from tallygate.accounting.record import Record
from tallygate.accounting.reports import archive_gaps, figures, task_list
from tallygate.accounting.storable import clean
from tallygate.cli import output
from tallygate.cli.options import existing_ledger, with_config, with_format, with_limit, with_selection
from tallygate.cli.report.table import NO_CALLS
from tallygate.config import Config

_HEADINGS = ("task", "started", "calls", "tools", "tokens", "took", "outcome", "cost")
_STEP_HEADINGS = ("step", "call", "prompt", "grew", "cached", "out", "took", "cost", "then")
_ROWS_PER_PAGE = 500


@click.command("tasks")
@click.argument("task", metavar="[ID]", required=False)
@click.option(
    "--sort",
    type=click.Choice(get_args(Order), case_sensitive=False),
    default="cost",
    help="The dearest, the longest or the latest first.",
)
@click.option("--looped", is_flag=True, help="Only tasks that went round in circles.")
@with_limit
@with_selection
@with_format
@with_config()
def command(
    config: Config, selection: Selection, task: str | None, sort: Order, looped: bool, limit: int, form: str
) -> None:
    """List the dearest agent runs and conversations, or show one's steps. ID may also be a session or a call's id.

    \b
    tallygate tasks --since 7d --where tag:team=search
    tallygate tasks run-42
    """
    database = existing_ledger(config)
    if task is None:
        output.note_if_any(archive_gaps.of_tasks(database, selection))
        show_list(database, selection, sort, looped, limit, form)
    else:
        # One task is shown whole, whatever the period and the filters.
        output.note_if_any(archive_gaps.of_rows(database, Selection()))
        show_one(database, clean(task.strip()), form, selection.zone)


def show_list(database: Database, selection: Selection, sort: Order, looped: bool, limit: int, form: str) -> None:
    def fetch(most: int) -> Iterable[Record]:
        return task_list.task_records(database, TaskSearch(database).first(selection, sort, most, looped))

    with output.limited(fetch, limit) as records:
        if form != "table":
            output.print_records(form, task_list.FIELDS, records)
            return
        remaining, has_printed = iter(records), False
        while rows := [_row(record, selection.zone) for record in islice(remaining, _ROWS_PER_PAGE)]:
            output.print_table(_HEADINGS, rows, dispensable=("started", "took", "tokens"))
            has_printed = True
        if not has_printed:
            output.note("No task that matches has looped." if looped else NO_CALLS)


def show_one(database: Database, text: str, form: str, zone: tzinfo) -> None:
    task = task_list.task_with_steps(database, text)
    if form == "json":
        output.print_records(form, task_list.FIELDS, [task])
    elif form == "csv":
        output.print_records(form, task_list.STEP_FIELDS, task["steps"])
    else:
        output.print_facts((label, words) for label, words in _facts(task, zone).items() if words)
        click.echo()
        rows = map(_step_row, task["steps"])
        output.print_table(
            _STEP_HEADINGS, rows, names=[_STEP_HEADINGS.index("then")], dispensable=("call", "took", "cached")
        )


def _row(task: Record, zone: tzinfo) -> list[str]:
    about = "~" if task["estimated_calls"] else ""
    return [
        task_list.short_id(task["task"]),
        f"{datetime.fromisoformat(task['started_at']).astimezone(zone):%m-%d %H:%M}",
        f"{task['calls']:,}",
        f"{task['tool_calls']:,}",
        about + figures.count(task["total_tokens"]),
        figures.milliseconds(task["duration_ms"]),
        LOOP if task["looped"] else task["outcome"],
        task_list.cost_in_words(task),
    ]


def _facts(task: Record, zone: tzinfo) -> dict[str, str | None]:
    started = datetime.fromisoformat(task["started_at"]).astimezone(zone)
    ending = f"{task['outcome']} ({task['error_code']})" if task["error_code"] else task["outcome"]
    loop = f"; {figures.plural(task['loop_calls'], 'call')} in a loop" if task["looped"] else ""
    return {
        "Task": task["task"],
        "Started": f"{started:%Y-%m-%d %H:%M:%S} {zone}, and took {figures.milliseconds(task['duration_ms'])}",
        "Cost": f"{task_list.cost_in_words(task)} for {figures.plural(task['calls'], 'call')}",
        "Outcome": ending + loop,
        "Models": ", ".join(task["models"]),
        "Tools": task_list.tools_in_words(task),
        "User": task["user"],
        "Key": task["key"],
        "Tags": ", ".join(f"{name}={value}" for name, value in task["tags"].items()),
    }


def _step_row(step: Record) -> list[str]:
    about = "~" if step["usage_source"] == "estimated" else ""
    then = task_list.ending_in_words(step)
    return [
        str(step["step"]),
        task_list.short_id(step["id"]),
        about + figures.count(step["prompt_tokens"]),
        "" if step["prompt_growth"] is None else f"{step['prompt_growth']:+,}",
        figures.count(step["cache_read_tokens"]),
        about + figures.count(step["completion_tokens"]),
        figures.milliseconds(step["duration_ms"]),
        figures.cost_of_call(step),
        f"{then} (loop)" if LOOP in step["flags"] else then,
    ]
