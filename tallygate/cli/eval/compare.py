"""`tallygate eval compare`."""

import click

from tallygate.cli import output
from tallygate.cli.options import existing_ledger, with_config, with_formats
from tallygate.config import Config
from tallygate.evaluators.runs import wording
from tallygate.evaluators.runs.comparison import compare_runs
from tallygate.evaluators.runs.run_store import RunStore


@click.command("compare")
@click.argument("baseline")
@click.argument("candidate")
@click.option("--force", is_flag=True, help="Compare runs with different datasets or judges.")
@with_formats("table", "json", "csv", "markdown")
@with_config()
def command(config: Config, baseline: str, candidate: str, force: bool, form: str) -> int:
    """Say whether the second run is better or worse than the first. The exit status is 1 if it is worse.

    It is 3 if too many cases are unscored to tell.
    """
    store = RunStore(existing_ledger(config))
    compared = compare_runs(store, store.get(baseline), store.get(candidate), force)
    if form == "json":
        output.print_json(compared)
    elif form == "csv":
        output.print_records(form, list(compared), [compared])
    elif form == "markdown":
        click.echo(wording.markdown("Tallygate: comparison", wording.comparison_facts(compared)))
    else:
        output.print_facts(wording.comparison_facts(compared))
    return {"worse": 1, "inconclusive": 3}.get(compared["verdict"], 0)
