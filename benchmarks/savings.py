"""The savings and token reports, over a month of busy traffic with long prompts."""

from datetime import UTC, datetime, timedelta

from benchmarks.big_ledger import CALLS, PRICER, big_ledger
from benchmarks.books import load_location, seconds
from benchmarks.processes import Servers, Target
from benchmarks.slices import show
from tallygate.accounting.database.connect import open_database
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.reports.savings.report import savings_report
from tallygate.accounting.reports.token_report import token_report


def savings(servers: Servers, peers: list[Target]) -> None:
    database = open_database(load_location(big_ledger(servers)))
    [(examined, size)] = database.query("SELECT COUNT(prompt_shape), SUM(length(prompt_shape)) FROM calls")
    month = Selection(datetime.now(UTC) - timedelta(days=29, hours=20))
    team = Selection(month.since, filters={"tag:team": ["team-1"]})
    print(f"\nA month of {CALLS:,} calls, of which {examined:,} were examined")
    show("stored for each examined call", size / examined, "bytes")
    show("savings", seconds(lambda: savings_report(database, month, PRICER, [])), "s")
    show("savings of one team", seconds(lambda: savings_report(database, team, PRICER, [])), "s")
    show("tokens by a tag", seconds(lambda: token_report(database, month, ["tag:team"])), "s")
