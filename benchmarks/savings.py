"""The savings and token reports, over a month of busy traffic with long prompts."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from typing import Any

from benchmarks.books import CALLS, PRICER, seconds, traffic
from benchmarks.processes import Servers, Target
from benchmarks.slices import show
from tallygate.accounting.database.connect import open_database
from tallygate.accounting.journal.writer import Entry
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.reports.savings.report import savings_report
from tallygate.accounting.reports.token_report import token_report
from tallygate.accounting.shape import pack
from tallygate.proxy.annotations import NO_ANNOTATIONS
from tallygate.proxy.dialects.chat import Chat
from tallygate.proxy.exchange import Body
from tallygate.proxy.shapes.choosing import Chooser
from tallygate.proxy.shapes.examining import examine
from tests.support.wasteful_apps import chat, prose, tool, user

_RULES, _TOOLS, _CHAT = prose("rules", 2000), [tool("search"), tool("refund")], Chat()


def savings(servers: Servers, peers: list[Target]) -> None:
    database = open_database(str(servers.folder() / "savings.db"))
    ledger = Ledger(database, PRICER)
    for batch in _examined_traffic():
        ledger.book(batch)
    [(examined, size)] = database.query("SELECT COUNT(prompt_shape), SUM(length(prompt_shape)) FROM calls")
    month = Selection(datetime.now(UTC) - timedelta(days=29, hours=20))
    team = Selection(month.since, filters={"tag:team": ["team-1"]})
    print(f"\nA month of {CALLS:,} calls, of which {examined:,} were examined")
    show("stored for each examined call", size / examined, "bytes")
    show("savings", seconds(lambda: savings_report(database, month, PRICER, [])), "s")
    show("savings of one team", seconds(lambda: savings_report(database, team, PRICER, [])), "s")
    show("tokens by a tag", seconds(lambda: token_report(database, month, ["tag:team"])), "s")


def _examined_traffic() -> Iterator[list[Entry]]:
    """Every prompt opens with the time and has two tools, and one answer in fifty is cut off."""
    chooser = Chooser()
    for batch in traffic(CALLS):
        for number, entry in enumerate(batch):
            call = entry.call
            call.finish_reason = "stop" if number % 50 else "length"
            _, body = chat(f"It is {call.started_at}.\n{_RULES}", user(call.id), tools=_TOOLS)
            request = SimpleNamespace(dialect=_CHAT, body=Body(call.id.encode(), body), annotations=NO_ANNOTATIONS)
            attempt: Any = SimpleNamespace(request=request, started_at=call.started_at)
            if weight := chooser.weight_of(attempt):
                attempt.prompt = _CHAT.read_prompt(body)
                shape, entry.toolset = examine(attempt, call, weight)
                call.prompt_shape = pack(shape)
        yield batch
