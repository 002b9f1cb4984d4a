"""`tallygate eval`, with a module for each of its commands. `progress` and `run_output` print for them."""

import click

from tallygate.cli.eval import calibrate, compare, explain, export, review, run, runs, tune, worker


@click.group("eval")
def command() -> None:
    """Run datasets, compare runs, and find out how far a judge can be trusted."""


for module in (run, compare, runs, export, explain, calibrate, review, tune, worker):
    command.add_command(module.command)
