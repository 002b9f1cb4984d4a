"""What a release stored must open in every later one. Never edit a `format_N` folder: add another."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tallygate.config import Config
from tallygate.dashboard.messages import Ask
from tallygate.dashboard.site import Site

FORMAT_1 = Path(__file__).with_name("format_1")
CALL, RUN = "066384a25d6b9a9d7344372a168714", "066384a27907b35e"
KEY = {"authorization": "Bearer tg-" + "0" * 48}


@pytest.fixture(scope="module")
def upgraded(launch_shared):
    """A ledger, and the journal of a process that was killed with one call unbooked and one under way."""
    config = {"database": "tallygate.db", "caps": [{"amount": "0.01", "period": "total"}]}
    proxy = launch_shared(config | {"evaluation": {"retention_days": 36500}}, serve="later")
    with closing(sqlite3.connect(proxy.location)) as ledger:
        ledger.executescript((FORMAT_1 / "ledger.sql").read_text(encoding="utf-8"))
    shutil.copytree(FORMAT_1 / "journal", proxy.folder / "tallygate.journal")
    proxy.start().calls(5)
    return proxy


def test_the_books_and_the_journal_are_whole(upgraded):
    assert [(call.kind, call.user, call.outcome, call.cost) for call in upgraded.calls()[:5]] == [
        ("app", "ada", "ok", "0.0075"),
        ("judge", None, "ok", "0.00045"),
        ("eval", None, "ok", "0.00045"),
        ("app", "in-the-journal", "ok", "0.0075"),
        ("app", "under-way", "interrupted", None),
    ]
    [total] = upgraded.json("report", "--where", "tag:team=搜索")["totals"]
    assert (total["prompt_tokens"], total["cost"]) == (2000, "0.015")


def test_text_scores_labels_and_runs_are_whole(upgraded):
    assert upgraded.transcript(CALL).answer == "Hello there"
    [row] = upgraded.json("report", "quality")["rows"]
    assert (row["evaluator"], row["passed"], row["labels"]) == ("relevancy", 1, 1)
    assert upgraded.json("eval", "compare", RUN, RUN)["verdict"] == "no_evidence"


def test_its_run_is_shown_with_its_question(upgraded):
    site = Site(Config(database=str(upgraded.location)), None)
    for ask in (Ask(f"/ui/runs/{RUN}", ""), Ask("/ui/runs/compare", f"baseline={RUN}&candidate={RUN}&show=unchanged")):
        assert b"Hello?" in site.answer(ask).body


def test_a_key_still_works_and_its_spend_still_counts(upgraded):
    assert upgraded.chat().status_code == 401
    refusal = upgraded.chat(headers=KEY)
    assert refusal.status_code == 429 and "0.0159" in refusal.text


def test_its_sums_are_known_by_the_requested_model(upgraded):
    rows = upgraded.json("report", "--by", "request_model", "--where", "outcome=ok")["rows"]
    summed = upgraded.json("report", "--by", "request_model")["rows"]
    for found in (rows, summed):
        costs = {row["request_model"]: row["cost"] for row in found if row["cost"] not in (None, "0")}
        assert costs == {"gpt-4o": "0.015", "gpt-4o-mini": "0.0009"}
