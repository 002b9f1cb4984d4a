"""Fills the demo's ledger: calls through the real proxy, then labels and two evaluation runs."""

import asyncio
import random
from datetime import datetime, timedelta
from typing import Any

import aiohttp

from tallygate.accounting import timestamps
from tallygate.accounting.ledger import cap_store
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.selection import Selection
from tallygate.config import Config
from tallygate.demo import agent, handbook, script
from tallygate.evaluators.datasets.cases import Case, Dataset
from tallygate.evaluators.live.job_store import JobStore
from tallygate.evaluators.scores.label_store import LabelStore
from tallygate.evaluators.scores.questions import Wordings
from tallygate.evaluators.scores.review_sample import ReviewSample
from tallygate.service.evaluation.eval_run import EvalRun
from tallygate.service.evaluation.eval_session import Candidate, EvalSession
from tallygate.service.gateway import Gateway

_CALLS = 400
# Over two weeks, so that the week shown has a whole week before it to compare with.
_DAYS = 15
_AGENT_DAYS = 6
_AGE_OF_RUNS = timedelta(days=1)
_LABELS = 50


async def send_calls(base_url: str, gateway: Gateway) -> None:
    dice = random.Random(7)
    bodies = iter([_request(dice) for _ in range(_CALLS)])
    last_ids = []

    async def caller(session: aiohttp.ClientSession) -> None:
        for body in bodies:
            async with session.post(f"{base_url}/chat/completions", json=body) as reply:
                await reply.read()
                last_ids.append(reply.headers["x-tallygate-call-id"])

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(caller(session) for _ in range(50)))
        # One after another, as a cache cannot serve calls that overlap.
        bodies = iter(handbook.requests())
        await caller(session)
        last_ids += await agent.run_all(session, f"{base_url}/chat/completions")
    store = CallStore(gateway.database)
    while len(store.already_booked(last_ids)) < len(last_ids) or JobStore(gateway.database).pending():
        await asyncio.sleep(0.05)


def label_some(gateway: Gateway) -> None:
    labels, calls = LabelStore(gateway.database), CallStore(gateway.database)
    for task in ReviewSample(gateway.database, Selection(), Wordings(gateway.database, []), "fact_check").draw(_LABELS):
        if transcript := calls.transcript(task.call_id):
            labels.add(task, "fail" if script.invents(transcript.answer) else "pass")


async def run_evaluations(config: Config) -> None:
    cases = [
        Case.model_validate({"id": f"{topic.source}-{n}", "question": topic.question, "context": _context(topic)})
        for topic in script.TOPICS
        for n in range(1, 7)
    ]
    dataset, session = Dataset("scripted-cases", cases), EvalSession(config)
    run = EvalRun(session, dataset, session.seat([session.spec_named("fact_check")]), threshold=0.8, concurrency=24)
    async with session.gateway:
        first, _ = await run.execute(Candidate(script.BASELINE))
        await run.execute(Candidate(script.CANDIDATE), baseline=run.stored_baseline(first["run_id"]))


def spread_over_days(gateway: Gateway) -> None:
    """A few seconds of traffic would give the charts one bar."""
    dice, database = random.Random(7), gateway.database
    calls = list(CallStore(database).newest(Selection(), None))
    apps = [call.id for call in calls if call.kind == "app" and not agent.made(call)]
    # The newest call stays the newest, so that scores keep the order of their calls.
    shifts = dict(zip(apps, sorted(timedelta(days=_DAYS * dice.random() ** 1.25) for _ in apps), strict=True))
    # These stay together, as a provider's cache forgets a prefix within minutes.
    shifts |= {call.id: timedelta(hours=3) for call in calls if call.tags.get("team") == handbook.TEAM}
    runs = sorted({call.task for call in calls if agent.made(call) and call.task})
    shift_of_run = {task: timedelta(days=_AGENT_DAYS * dice.random()) for task in runs}
    shifts |= {call.id: shift_of_run[call.task] for call in calls if call.task in shift_of_run}
    for call in calls:
        shift = shifts.get(call.parent_call_id or call.id, _AGE_OF_RUNS)
        for name in ("started_at", "first_token_at", "completed_at"):
            if moment := getattr(call, name):
                setattr(call, name, timestamps.from_datetime(datetime.fromisoformat(moment) - shift))
    with database.transaction():
        Ledger(database, gateway.runtime.prices.pricer).replace(calls)
    cap_store.recount(database)


def _context(topic: script.Topic) -> list[dict[str, str]]:
    return [{"id": topic.source, "text": topic.passage}]


def _request(dice: random.Random) -> dict[str, Any]:
    topic = dice.choice(script.TOPICS)
    [model] = dice.choices(list(script.MODELS), [share for share, _, _ in script.MODELS.values()])
    return {
        "model": model,
        "messages": [
            {"role": "system", "content": f"Answer for {topic.team}."},
            {"role": "user", "content": topic.question},
        ],
        "stream": dice.random() < 0.7,
        "user": f"customer-{int(dice.paretovariate(1)) % 30}",
        "tallygate": {"context": _context(topic), "tags": {"team": topic.team}},
    }
