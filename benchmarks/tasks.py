"""How many calls of real agent frameworks land in the right task, and how quickly tasks are found."""

import os
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from importlib.util import find_spec

import psutil

from benchmarks import books
from benchmarks.big_ledger import CALLS, big_ledger
from benchmarks.processes import TALLYGATE, Servers, Target
from benchmarks.slices import show
from tallygate.accounting.database.connect import open_database
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.selection import Selection
from tests.support import agent_runs
from tests.support.agent_model import AgentModel
from tests.support.provider import Provider

RUNS = 200


def agents(servers: Servers, peers: list[Target]) -> None:
    python = os.environ.get("BENCH_AGENTS_PYTHON")
    if python is None and find_spec("agents") is None:
        print("\nThe agents need the extra `agents`, here or in the Python that BENCH_AGENTS_PYTHON names")
        return
    print(f"\nCalls in the right task, of {RUNS} runs of agent frameworks through two workers")
    for name, model, opening in (
        ("the same opening, random tool-call ids", AgentModel(), "same"),
        ("their own openings, numbered ids", AgentModel(numbers_its_calls=True), "own"),
        ("the same opening, ids and answer", AgentModel(numbers_its_calls=True, answer="Done."), "same"),
    ):
        with closing(Provider()) as provider:
            provider.script = model
            folder = servers.folder({"upstreams": {"main": {"base_url": provider.url}}, "listen": {"workers": 2}})
            proxy = servers.tallygate(folder=folder)
            url = proxy.url
            subprocess.run(
                [python or sys.executable, "-P", "-Wignore", agent_runs.__file__, url, str(RUNS), opening], check=True
            )
        # As it stops, it books what is left and ends its workers.
        parent = psutil.Process(proxy.pid)
        parent.terminate()
        parent.wait(40)
        calls = list(CallStore(open_database(books.load_location(folder))).newest(Selection(), None))
        counts = f"{len(calls):,} calls in {len({call.task for call in calls})} tasks"
        show(name, model.share_right(calls) * 100, "%", counts)


def tasks(servers: Servers, peers: list[Target]) -> None:
    folder = big_ledger(servers)
    database = open_database(books.load_location(folder))
    [(shared, in_them)] = database.query("SELECT COUNT(*), SUM(calls) FROM _tasks")
    print(f"\nWhole commands over {CALLS:,} calls, of which {in_them:,} are in {shared:,} tasks of several")
    last_week = f"{datetime.now(UTC) - timedelta(days=7):%Y-%m-%d}"
    for command in (
        "calls --limit 1",
        "tasks",
        f"tasks --since {last_week}",
        "tasks --where tag:team=team-3",
        "tasks --where user=user-7",
        "tasks --sort time",
        "tasks --looped",
        "report tasks --by tag:team",
        "report --by task --sort cost --limit 10",
        "report --by tool",
    ):
        run = partial(subprocess.run, [TALLYGATE, *command.split()], cwd=folder, capture_output=True, check=True)
        show(command, books.seconds(run), "s")
