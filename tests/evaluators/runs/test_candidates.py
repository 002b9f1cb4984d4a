"""Several candidates in one run. The models are scripted, so this tests the arithmetic and not any model."""

import json
import random
from datetime import UTC, datetime, timedelta
from fractions import Fraction

import pytest

from tallygate.evaluators.scores.statistics import cases_to_clear, paired_difference
from tests.support import replies
from tests.support.books import book, call_at

# For 1,000 tokens in and 500 out, an answer costs 0.01, 0.002 and 0.0002.
PRICES = {"big": (5, 10), "mid": (1, 2), "tiny": (0.1, 0.2)}
CONFIG = {"models": {name: {"price": {"input": a, "output": b}} for name, (a, b) in PRICES.items()}}
BOTH = ("--model", "mid", "--model", "tiny", "--evaluator", "correctness")


@pytest.fixture
def project(launch, provider):
    def script(seen):
        model, question = seen.json["model"], seen.json["messages"][-1]["content"]
        is_wrong = model == "tiny" and int(question.split()[-1]) % 3 == 0
        return replies.chat("Lyon" if is_wrong else "Paris", model=model)

    provider.script = script
    return launch(CONFIG, serve="later")


def write_cases(project, count, **fields):
    original = {"model": "big", "cost": "0.01", "currency": "USD", "latency_ms": 900}
    case = {"answer": "Paris", "reference": "Paris", "original": original, "tags": {"team": "geo"}} | fields
    lines = [json.dumps({"id": f"c{n}", "question": f"Capital {n}"} | case) for n in range(count)]
    (project.folder / "cases.jsonl").write_text("\n".join(lines))
    return "eval", "run", "cases.jsonl"


def test_the_cheapest_that_is_no_worse_is_named_with_its_saving(project, provider):
    run = write_cases(project, 60)
    both, mid = (project.json(*run, *models, "--dry-run") for models in (BOTH, BOTH[:2] + BOTH[4:]))
    assert both["answer_calls"] == 120 and float(both["max_cost"]) == pytest.approx(1.1 * float(mid["max_cost"]), 1e-3)
    project.run(*run, *BOTH, "--baseline", "original", "--max-cost", "0.125", status=1)
    traffic = [(hours, "geo") for hours in (1, 30, 40, 47)] + [(2, "other"), (24 * 9, "geo")]
    made = [call_at(datetime.now(UTC) - timedelta(hours=h), model="big", tags={"team": team}) for h, team in traffic]
    for call in made:
        call.cost, call.currency = "5", "USD"
    book(project.database, made)

    choice = project.json(*run, *BOTH, "--baseline", "original", "--resume", "--markdown", "table.md")
    assert len(provider.requests) == 120
    rows = [
        (row["model"], row["standing"], row["cost_per_answer"], row["monthly_saving"]) for row in choice["candidates"]
    ]
    assert rows == [
        ("original", "baseline", "0.01", None),
        ("mid", "no_worse", "0.002", "240"),
        ("tiny", "worse", "0.0002", "294"),
    ]
    assert (choice["recommended"], choice["volume"]["monthly_cost"], choice["volume"]["days"]) == ("mid", "300", 2)
    assert "| mid | 100" in (project.folder / "table.md").read_text()


def test_too_few_cases_name_nobody_and_say_how_many_it_would_take(project):
    shown = " ".join(project.run(*write_cases(project, 10), "--model", "big", *BOTH).stdout.split())
    assert "None is shown to be within 5 points" in shown
    assert "10 cases cannot show mid within 5 points; about 54 cases" in shown


def test_a_models_name_stays_whole_in_eighty_columns(project):
    shown = project.run(*write_cases(project, 10), "--model", "gpt-4o-mini-2024-07-18", *BOTH, status=None).stdout
    table = shown.partition("choice")[0].splitlines()
    assert max(map(len, table)) <= 80 and any(line.startswith("gpt-4o-mini-2024-07-18 ") for line in table)


def test_a_replay_in_an_api_that_the_upstream_does_not_speak_is_warned_of(project, provider):
    run = write_cases(project, 2, api="messages", request={"messages": [{"role": "user", "content": "Capital 1"}]})
    assert "does not speak" in " ".join(project.run(*run, "--model", "mid", "--dry-run").stderr.split())
    assert provider.requests == []


def test_the_cases_asked_for_are_just_enough():
    dice = random.Random(3)
    for _ in range(200):
        seen = [Fraction(dice.choice([0] * 12 + [1, -1])) for _ in range(dice.randint(5, 30))]
        needed = cases_to_clear(seen, 0.1)
        assert (needed is None) == (float(sum(seen) / len(seen)) <= -0.1)
        if needed and needed < 3000:
            copies = -(-needed // len(seen))
            assert paired_difference(seen * copies).low >= -0.1
            assert copies == 1 or paired_difference(seen * (copies - 1)).low < -0.1
