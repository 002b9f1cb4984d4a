"""`tallygate report`. Each kind of report has a module that chooses its columns, and `table` prints them all."""

import click

from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.ledger.selection_text import parse_dimensions
from tallygate.accounting.reports import archive_gaps
from tallygate.accounting.reports.ordering import Ordering
from tallygate.cli import output
from tallygate.cli.options import existing_ledger, with_config, with_format, with_selection
from tallygate.cli.report import context, cost, latency, quality, savings, tasks, tokens
from tallygate.config import Config


@click.command("report")
@click.argument(
    "kind",
    type=click.Choice(["cost", "tasks", "latency", "quality", "context", "tokens", "savings"], case_sensitive=False),
    default="cost",
)
@click.option(
    "--by",
    multiple=True,
    metavar="A,B",
    help="model, request_model, day, hour, user, session, task, tool, status, error_code, tag:NAME and more.",
)
@click.option(
    "--sort", metavar="FIELD", help="The greatest first: cost, calls, tokens or any field of the CSV. Or name."
)
@click.option("--limit", type=click.IntRange(0, 10**15), default=0, help="Only the first so many rows. Default: all.")
@click.option("--exact", is_flag=True, help="Latency and tasks: read every call, however many.")
@click.option("--fail-under", type=click.FloatRange(0, 1), metavar="RATE", help="Quality: exit 1 under this pass rate.")
@with_selection
@with_format
@with_config()
def command(
    config: Config,
    selection: Selection,
    kind: str,
    by: tuple[str, ...],
    sort: str | None,
    limit: int,
    exact: bool,
    fail_under: float | None,
    form: str,
) -> int:
    """Report on cost (the default), tasks, latency, quality, context windows, where tokens go, or possible savings.

    \b
    tallygate report --by day,model --since 7d --tz Asia/Shanghai
    tallygate report --by tool --sort cost --limit 10
    tallygate report tasks --by tag:team
    tallygate report latency --where tag:team=search
    tallygate report quality --since 1h --fail-under 0.9
    tallygate report tokens --by tag:feature
    tallygate report savings --since 7d
    """
    if fail_under is not None and kind != "quality":
        raise UserError("--fail-under gates `tallygate report quality` only")
    if by and kind == "savings":
        raise UserError("`tallygate report savings` finds its own groups, and takes no --by; narrow it with --where")
    database = existing_ledger(config)
    dimensions = parse_dimensions(by)
    ordering = Ordering(sort, limit)
    if kind == "cost":
        output.note_if_any(archive_gaps.of_sums(database, selection, dimensions))
    elif kind == "tokens":
        output.note_if_any(archive_gaps.of_tokens(database, selection, dimensions))
    elif kind == "tasks":
        output.note_if_any(archive_gaps.of_tasks(database, selection))
    else:
        output.note_if_any(archive_gaps.of_rows(database, selection))
    if kind == "quality":
        return quality.show(database, selection, dimensions, form, fail_under, ordering)
    dimensions = dimensions or ["model"]
    if kind == "cost":
        cost.show(config, database, selection, dimensions, form, ordering)
    elif kind == "tasks":
        tasks.show(database, selection, dimensions, form, exact, ordering)
    elif kind == "tokens":
        tokens.show(database, selection, dimensions, form, ordering)
    elif kind == "savings":
        savings.show(config, database, selection, form, ordering)
    elif kind == "latency":
        latency.show(database, selection, dimensions, form, exact, ordering)
    else:
        context.show(database, selection, dimensions, form, ordering)
    return 0
