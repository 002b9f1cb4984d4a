import logging
import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import click
import uvloop

from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.reports.ordering import Ordering
from tallygate.cli import output, tasks
from tallygate.cli.options import existing_ledger
from tallygate.cli.report import cost as report_cost
from tallygate.cli.report import latency as report_latency
from tallygate.cli.report import quality as report_quality
from tallygate.cli.report import savings as report_savings
from tallygate.demo import NOTICE
from tallygate.demo.stage import fill_ledger
from tallygate.service.serving.dashboard_server import serve_dashboard


@click.command("demo")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="For the dashboard. Default: any free one.")
@click.option("--no-dashboard", is_flag=True, help="Only print the reports.")
def command(port: int, no_dashboard: bool) -> None:
    """See it all with no key, network or config: the real proxy, a scripted provider and a throw-away ledger."""
    # Scripted calls must not reach a real collector.
    os.environ["OTEL_SDK_DISABLED"] = "true"
    output.note(NOTICE)
    with tempfile.TemporaryDirectory(prefix="tallygate-demo-") as folder:
        logging.disable(logging.WARNING)
        config = uvloop.run(fill_ledger(Path(folder)))
        logging.disable(logging.NOTSET)
        database, everything = existing_ledger(config), Selection()
        _heading("report")
        report_cost.show(config, database, everything, ["model"], "table")
        _heading("tasks --limit 5")
        tasks.show_list(database, everything, "cost", looped=False, limit=5, form="table")
        _heading("report latency --where kind=app")
        report_latency.show(database, Selection(filters={"kind": ["app"]}), ["model"], "table", exact=False)
        _heading("report quality")
        report_quality.show(database, everything, [], "table", None)
        _heading("report savings --limit 3")
        report_savings.show(config, database, everything, "table", Ordering(limit=3))
        click.echo()
        if no_dashboard:
            output.note("The demo's ledger is deleted now. Without --no-dashboard, it stays while the demo runs.")
        else:
            _name_the_ledger(str(config.database_location))
            serve_dashboard(config, "127.0.0.1", port, NOTICE, "/ui?period=7d")


def _name_the_ledger(path: str) -> None:
    # Under `make demo`, the program is in a virtual environment that the user's shell may not know.
    program = ["tallygate"] if shutil.which("tallygate") else [sys.executable, "-m", "tallygate"]
    output.note("While the demo runs, try any report on its ledger, in another terminal:")
    click.echo(f"  {shlex.join([*program, 'report', '--db', path])}", err=True)
    output.note("The ledger is deleted when the demo stops, with any labels that you gave.")


def _heading(words: str) -> None:
    click.echo(f"\n$ tallygate {words}   (scripted provider and verdicts)")
