"""Answers are booked under a provider's dated name, and failures under the name that was asked for."""

import csv
import io
import json
import sqlite3
from contextlib import closing

import pytest

from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.reports.context_report import context_report
from tallygate.accounting.reports.latency_report import latency_report
from tests.support import replies
from tests.support.books import book, call_at

DATED = "gpt-4o-2024-08-06"
CONFIG = {"evaluation": {"capture_rate": 1}}


@pytest.fixture(scope="module")
def books(proxy, module_provider):
    """Nine answers, and one failure."""
    module_provider.script = replies.chat(model=DATED)
    for _ in range(9):
        proxy.chat()
    module_provider.script = replies.error(500, "The shard is on fire.", **{"x-request-id": "req_77"})
    proxy.chat()
    proxy.calls(10)
    return proxy


def rates(rows):
    return {row["model"]: (row["errors"], row["calls"]) for row in rows}


def test_the_report_the_page_and_the_metrics_have_one_error_rate(books):
    assert rates(books.json("report", "latency")["rows"]) == {"gpt-4o": (1, 10)}
    [row] = csv.DictReader(io.StringIO(books.http.get("/ui?csv=errors").content.decode("utf-8-sig")))
    assert (row["model"], row["sent_calls"], row["error_rate"]) == ("gpt-4o", "10", "0.1")
    counts = [line for line in books.http.get("/metrics").text.splitlines() if "duration_seconds_count" in line]
    assert sum(float(line.split()[-1]) for line in counts if 'gen_ai_request_model="gpt-4o"' in line) == 10


@pytest.mark.parametrize(
    ("condition", "calls"),
    [("model=gpt-4o", 10), (f"model={DATED}", 9), ("request_model=gpt-4o", 10), (f"request_model={DATED}", 0)],
)
def test_the_model_filter_matches_either_name(books, condition, calls):
    assert len(books.json("calls", "--where", condition)) == calls
    assert sum(row["calls"] for row in books.json("report", "--where", condition)["rows"]) == calls
    assert books.http.get("/ui/calls", params={"where": condition}).text.count('href="/ui/calls/') == calls


def test_exports_find_answers_by_the_name_that_was_asked_for(books):
    cases = books.run("eval", "export", "--where", "model=gpt-4o", "--where", "outcome=ok").stdout.splitlines()
    assert len([json.loads(case) for case in cases]) == 9
    books.run("export", "out.db", "--where", "model=gpt-4o")
    with closing(sqlite3.connect(books.folder / "out.db")) as export:
        rows = export.execute("SELECT request_model, calls, failed_calls FROM cost_by_request_model").fetchall()
    assert rows == [("gpt-4o", 10, 1)]


def test_a_filter_on_the_dated_name_says_which_failures_it_hides(books):
    assert "1 failed call booked as gpt-4o." in books.run("report", "latency", "--where", f"model={DATED}").stderr
    assert "leave out 1 failed call" in books.http.get(f"/ui?where=model={DATED}").text
    assert books.run("report", "latency", "--where", "model=gpt-4o").stderr == ""


def test_the_cost_table_explains_a_row_of_failures(books):
    assert "--by request_model joins" in books.run("report").stderr
    assert books.run("report", "--by", "request_model").stderr == ""


def test_a_failed_call_shows_the_providers_id_and_words(books):
    [failed] = books.json("calls", "--where", "outcome=upstream_error")
    for shown in (books.run("calls", failed["id"]).stdout, books.http.get(f"/ui/calls/{failed['id']}").text):
        assert "req_77" in shown and "The shard is on fire." in shown


def test_snapshots_are_joined_only_where_their_alias_has_failures(launch):
    database = launch(serve=False).database
    made = [
        ("gpt-4o", DATED, "ok", 200),
        ("gpt-4o", "gpt-4o-2024-11-20", "ok", 4),
        ("gpt-4o", DATED, "timeout", 1),
        ("gpt-4o", "gpt-4o", "upstream_error", 7),
        ("gpt-4o", "gpt-4o", "client_abort", 1),
        (DATED, DATED, "ok", 2),
        ("auto", "small", "ok", 3),
        ("auto", "large", "ok", 1),
        ("misspelt", "misspelt", "upstream_error", 2),
    ]
    for asked, model, outcome, count in made:
        fields = {"request_model": asked, "model": model, "outcome": outcome}
        book(database, [call_at("2026-06-01T00:00Z", **fields) for _ in range(count)])
    expected = {"gpt-4o": (8, 213), DATED: (0, 2), "small": (0, 3), "large": (0, 1), "misspelt": (2, 2)}
    assert rates(latency_report(database, Selection(), ["model"]).rows) == expected
    assert rates(latency_report(database, Selection(), ["request_model", "model", "day"]).rows) == expected
    counted = {row["model"]: row["calls"] for row in context_report(database, Selection(), ["model"]).rows}
    assert counted == {model: calls for model, (_, calls) in expected.items()}
