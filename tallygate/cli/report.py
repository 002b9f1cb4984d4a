import click

from tallygate.accounting.selection import Selection
from tallygate.accounting.selection_text import parse_dimensions
from tallygate.cli import report_context, report_cost, report_latency
from tallygate.cli.options import existing_ledger, with_config, with_format, with_selection
from tallygate.config import Config


@click.command("report")
@click.argument("kind", type=click.Choice(["cost", "latency", "context"], case_sensitive=False), default="cost")
@click.option(
    "--by",
    multiple=True,
    metavar="A,B",
    help="model, upstream, day, hour, month, user, session, trace, prompt, key, kind, tag:NAME and more.",
)
@click.option("--exact", is_flag=True, help="Latency: read every call, however many.")
@with_selection
@with_format
@with_config()
def command(config: Config, selection: Selection, kind: str, by: tuple[str, ...], exact: bool, form: str) -> int:
    """Report on cost (the default), latency, or the use of context windows.

    \b
    tallygate report --by day,model --since 7d --tz Asia/Shanghai
    tallygate report latency --where tag:team=search
    """
    database, dimensions = existing_ledger(config), parse_dimensions(by)
    if kind == "cost":
        report_cost.show(config, database, selection, dimensions or ["model"], form)
    elif kind == "latency":
        report_latency.show(database, selection, dimensions or ["model"], form, exact)
    else:
        report_context.show(database, selection, dimensions or ["model"], form)
    return 0
