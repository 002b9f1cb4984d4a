"""A ledger with something for every panel. Its verdicts and labels are scripted."""

import random
from datetime import UTC, datetime, timedelta

from tallygate.accounting import timestamps
from tallygate.accounting.call import Usage
from tallygate.accounting.transcript import Document, Message, Transcript
from tallygate.config import Config
from tallygate.evaluators.runs.gate import run_report
from tallygate.evaluators.runs.records import Answer, Attempt, Charge, Result, Setup
from tallygate.evaluators.runs.run_store import RunStore
from tallygate.evaluators.scores.label_store import LabelStore, Task
from tallygate.evaluators.scores.score_store import Score, ScoreStore
from tallygate.service.prices import Prices
from tests.support.books import book, call_at

HOSTILE = "=1+1\"'></title></svg><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}" + "W" * 90
UNSUPPORTED = "Unused days are paid out in cash."
FEEDBACK = "The handbook says nothing of cash."
MODELS = {"qwen-plus": {"price": {"currency": "CNY", "input": 0.8, "output": 2}}}
PRICER = Prices.of(Config.model_validate({"models": MODELS})).pricer
TRANSCRIPT = Transcript(
    [Message("user", "How many days of leave do I get? 年假有几天？")],
    f"You get 25 days a year [1]. {UNSUPPORTED} 每年有二十五天年假。",
    documents=(
        Document(id="handbook.md", text="Staff get 25 days of paid leave a year. 员工每年有二十五天带薪年假。"),
    ),
)


def score(call_id, at, evaluator, passed, feedback=FEEDBACK, unsupported=UNSUPPORTED):
    verdict, why, found = ("pass", "", []) if passed else ("fail", feedback, [unsupported])
    return Score(call_id, evaluator, "v1", verdict, float(passed), why, None, "judge", None, {"unsupported": found}, at)


def add_run(database, run_id, model, fails, cases=40, text=TRANSCRIPT.answer):
    store, attempts = RunStore(database), []
    setup = Setup("cases.yaml", "3f9a1c", cases, model, None, "judge", {"fact_check": "v1"}, 1)
    store.start(run_id, setup)
    for number in range(cases):
        attempt = Attempt(f"case-{number:02}", 1, {}, {}, {}, timestamps.now(), unfinished=None)
        attempt.answer = Answer(text, cost="0.002", currency="USD", latency_ms=800)
        attempt.results = {"fact_check": Result("fail", 0, FEEDBACK) if number in fails else Result("pass", 1)}
        attempt.charges = [Charge("0.002", "USD")]
        attempts.append(attempt)
        store.save(run_id, attempt)
    extra = {"credentials": {"keys_set": []}, "comparison": None}
    store.finish(run_id, run_report(run_id, setup, attempts, 0.9) | extra)


def _call(dice, moment):
    model = dice.choice(("gpt-4o", "gpt-4o", "gpt-4o-mini", "gpt-4.1", "o3", "qwen-plus", "homemade"))
    wait = dice.lognormvariate(6, 0.5)
    fields = {"model": model, "ttft_ms": wait, "duration_ms": wait * 4, "sample_probability": 0.5}
    fields |= {"user": f"user-{dice.randrange(30)}", "tags": {"team": dice.choice(("search", "support", "客服"))}}
    if dice.random() < 0.03:
        fields |= {"outcome": "upstream_error", "status": 500, "billable": False}
    usage = Usage(dice.randrange(1100, 9000), dice.randrange(900), dice.choice((0, 1024)))
    return call_at(moment, usage, "estimated" if dice.random() < 0.03 else "reported", PRICER, **fields)


def fill(database, count=600, days=60):
    dice, now = random.Random(1), datetime.now(UTC)
    calls = [_call(dice, now - timedelta(days * dice.random())) for _ in range(count)]
    book(database, calls[::2])
    judged = book(database, calls[1::2], TRANSCRIPT)
    names = ("fact_check", "relevancy")
    scores = [score(call.id, call.started_at, name, dice.random() < 0.86) for call in judged for name in names]
    ScoreStore(database).add(scores)
    for each in scores[:120:2]:
        LabelStore(database).add(Task(each.call_id, each.evaluator), each.verdict)
    add_run(database, "run-a", "gpt-4o", {3})
    add_run(database, "run-b", "gpt-4o-mini", set(range(5, 15)))
    return calls


def add_hostile(database):
    """One judged call and one run, with markup wherever an app or a model can put text."""
    fields = {"model": HOSTILE, "user": HOSTILE, "tags": {"team": HOSTILE, "<b>": "x"}, "sample_probability": 1.0}
    call = call_at(datetime.now(UTC), ttft_ms=100.0, duration_ms=400.0, finish_reason="length", **fields)
    call.cost, call.currency = "9", "USD"
    text = Transcript([Message("user", HOSTILE)], f"Fine. {HOSTILE}", documents=(Document(id=HOSTILE, text=HOSTILE),))
    book(database, [call], text)
    ScoreStore(database).add([score(call.id, call.started_at, "rubric", False, HOSTILE, HOSTILE)])
    add_run(database, "run-c", HOSTILE, {0}, cases=4, text=HOSTILE)
    return call
