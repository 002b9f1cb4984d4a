"""`tallygate report`. Each kind of report has a module that chooses its columns, and `table` prints them all."""

import click

from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.ledger.selection_text import parse_dimensions
from tallygate.cli.options import existing_ledger, with_config, with_format, with_selection
from tallygate.cli.report import context, cost, latency, quality
from tallygate.config import Config


@click.command("report")
@click.argument(
    "kind", type=click.Choice(["cost", "latency", "quality", "context"], case_sensitive=False), default="cost"
)
@click.option(
    "--by",
    multiple=True,
    metavar="A,B",
    help="model, request_model, upstream, day, hour, month, user, session, trace, prompt, key, tag:NAME and more.",
)
@click.option("--exact", is_flag=True, help="Latency: read every call, however many.")
@click.option("--fail-under", type=click.FloatRange(0, 1), metavar="RATE", help="Quality: exit 1 under this pass rate.")
@with_selection
@with_format
@with_config()
def command(
    config: Config,
    selection: Selection,
    kind: str,
    by: tuple[str, ...],
    exact: bool,
    fail_under: float | None,
    form: str,
) -> int:
    """Report on cost (the default), latency, the quality of answers, or the use of context windows.

    \b
    tallygate report --by day,model --since 7d --tz Asia/Shanghai
    tallygate report latency --where tag:team=search
    tallygate report quality --since 1h --fail-under 0.9
    """
    if fail_under is not None and kind != "quality":
        raise UserError("--fail-under gates `tallygate report quality` only")
    database = existing_ledger(config)
    dimensions = parse_dimensions(by)
    if kind == "quality":
        return quality.show(database, selection, dimensions, form, fail_under)
    dimensions = dimensions or ["model"]
    if kind == "cost":
        cost.show(config, database, selection, dimensions, form)
    elif kind == "latency":
        latency.show(database, selection, dimensions, form, exact)
    else:
        context.show(database, selection, dimensions, form)
    return 0
