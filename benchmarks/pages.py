"""The dashboard's pages over a month of five million calls."""

import random
import urllib.request
from datetime import UTC, datetime, timedelta
from functools import partial

from benchmarks.big_ledger import big_ledger
from benchmarks.books import load_location, seconds
from benchmarks.processes import Servers, Target
from benchmarks.slices import show
from tallygate.accounting.call import Call
from tallygate.accounting.database.connect import open_database
from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.storable import to_json
from tallygate.evaluators.runs.run_store import RunStore
from tallygate.evaluators.scores.score_store import ScoreStore
from tests.tallygate.dashboard import ledgers

JUDGED_CALLS = 25_000
EVALUATORS = ("fact_check", "relevancy")
PAGES = {
    "overview, 30 days": "/ui",
    "overview, today": "/ui?period=today",
    "overview, 7 days": "/ui?period=7d",
    "overview by a tag": "/ui?stack=tag:team&by=tag:team",
    "overview with spenders by user": "/ui?by=user",
    "overview in Asia/Shanghai": "/ui?tz=Asia/Shanghai",
    "overview by a tag in Asia/Shanghai": "/ui?tz=Asia/Shanghai&stack=tag:team",
    "overview of one model": "/ui?where=model=gpt-4o",
    "overview of one tag": "/ui?where=tag:team=team-1",
    "overview of one user": "/ui?where=user=user-7",
    "overview that no roll-up covers": "/ui?where=user=user-7&where=tag:env=prod",
    "quality": "/ui/quality",
    "quality of one tag": "/ui/quality?where=tag:team=team-1",
    "calls": "/ui/calls",
    "calls, with a filter that nothing matches": "/ui/calls?where=tag:team=none",
    "calls that were sampled": "/ui/calls?only=sampled",
    "the dearest calls": "/ui/calls?sort=cost",
    "the slowest calls of one tag": "/ui/calls?sort=duration&where=tag:team=team-1",
    "sorted calls, with a filter that nothing matches": "/ui/calls?sort=cost&where=tag:team=none",
    "calls that failed an evaluator": "/ui/calls?evaluator=fact_check&verdict=fail",
    "failed calls, the slowest first": "/ui/calls?only=errors&sort=duration",
    "overview, last hour": "/ui?period=1h",
    "overview, this month in Asia/Shanghai": "/ui?period=this-month&tz=Asia/Shanghai",
    "alerts": "/ui/alerts",
    "caps": "/ui/caps",
    "quality of one evaluator": "/ui/quality?evaluator=fact_check",
    "answers that passed": "/ui/quality/answers?verdict=pass",
    "tasks": "/ui/tasks",
    "tasks of one tag": "/ui/tasks?where=tag:team=team-1",
    "review": "/ui/review",
    "review of tool calls": "/ui/review?only=tools",
    "labels": "/ui/review/labels",
    "savings": "/ui/savings",
    "runs": "/ui/runs",
    "one run of 500 cases": "/ui/runs/run-a",
    "two runs": "/ui/runs/compare?baseline=run-a&candidate=run-b",
}


def pages(servers: Servers, peers: list[Target]) -> None:
    folder = big_ledger(servers)
    database = open_database(load_location(folder))
    if not RunStore(database).newest(1):
        add_evaluations(database)
    [latest] = ScoreStore(database).newest(Selection(), 1)
    origin = servers.tallygate(folder=folder).url.removesuffix("/v1")
    print("\nThe dashboard, from request to last byte")
    _read(f"{origin}/ui/runs")  # starts the process that draws them
    for name, path in (PAGES | {"one judged call": f"/ui/calls/{latest.call_id}"}).items():
        show(name, seconds(partial(_read, origin + path)), "s")


def add_evaluations(database: Database) -> None:
    """Scripted scores with their text, spread over the month as a real sample is, and two runs."""
    dice, calls, text = random.Random(1), _spread(database), to_json(ledgers.TRANSCRIPT).decode()
    with database.transaction(wait=60):
        condition, params = database.one_of("id", [call.id for call in calls])
        database.execute(f"UPDATE calls SET sample_probability = 0.005 WHERE {condition}", params)
        rows = [(call.id, call.started_at, text) for call in calls]
        database.insert("transcripts", ("call_id", "started_at", "transcript"), rows, "ON CONFLICT DO NOTHING")
    ScoreStore(database).add(
        [ledgers.score(call.id, call.started_at, name, dice.random() < 0.9) for call in calls for name in EVALUATORS]
    )
    ledgers.add_run(database, "run-a", "gpt-4o", set(range(0, 500, 20)), cases=500)
    ledgers.add_run(database, "run-b", "gpt-4o-mini", set(range(0, 500, 7)), cases=500)


def _spread(database: Database) -> list[Call]:
    store, now, step = CallStore(database), datetime.now(UTC), timedelta(days=30) / JUDGED_CALLS
    found = (call for n in range(JUDGED_CALLS) for call in store.newest(Selection(until=now - n * step), 1))
    return list({call.id: call for call in found}.values())


def _read(url: str) -> bytes:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
        return reply.read()
