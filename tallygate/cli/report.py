import click

from tallygate.accounting.selection import Selection
from tallygate.accounting.selection_text import parse_dimensions
from tallygate.cli import report_cost
from tallygate.cli.options import existing_ledger, with_config, with_format, with_selection
from tallygate.config import Config


@click.command("report")
@click.argument("kind", type=click.Choice(["cost"], case_sensitive=False), default="cost")
@click.option(
    "--by",
    multiple=True,
    metavar="A,B",
    help="model, upstream, day, hour, month, user, session, trace, prompt, key, kind or tag:NAME.",
)
@with_selection
@with_format
@with_config()
def command(config: Config, selection: Selection, kind: str, by: tuple[str, ...], form: str) -> None:
    """Sum up what the calls cost.

    \b
    tallygate report --by day,model --since 7d
    """
    report_cost.show(existing_ledger(config), selection, parse_dimensions(by) or ["model"], form)
