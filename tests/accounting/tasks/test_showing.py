"""Tasks in commands, reports and pages."""

import csv
import html
import re
import sqlite3
from datetime import UTC, datetime, timedelta

import pytest

from tallygate.accounting.call import Usage
from tests.support.books import book, call_at

START = datetime.now(UTC) - timedelta(days=2)
NAME = "<b>run/1?</b>"


@pytest.fixture(scope="module")
def books(launch_shared):
    """A million prompt tokens cost 2.5 USD."""

    def call(seconds, millions, team="a", **fields):
        return call_at(START + timedelta(seconds=seconds), Usage(millions * 10**6, 0), tags={"team": team}, **fields)

    first = call(0, 1, tool_calls=1, tool_names=("look_up",), duration_ms=5)
    calls = [
        first,
        call(1, 2, task=first.id, tool_calls=3, tool_names=("read", "look_up", "read"), duration_ms=900),
        call(2, 5, task=first.id, flags=("loop",)),
        call(86400, 0, task=first.id, outcome="upstream_error", status=503, error_code="overloaded"),
        call(3, 4),
        call(4, 2, tool_calls=1, tool_names=("lookXup",)),
        call(5, 1, "b", session=NAME),
        call(6, 1, "b", session=NAME, model="no-such-model"),
        call(7, 40, kind="judge"),
        call(8, 0, api="other"),
    ]
    proxy = launch_shared()
    book(proxy.database, calls)
    proxy.first, proxy.second = first.id, calls[1].id
    return proxy


def test_the_dearest_come_first_and_are_whole(books):
    tasks = books.json("tasks")
    assert [(task["calls"], task["cost"], task["looped"]) for task in tasks] == [
        (4, "20", True),
        (1, "10", False),
        (1, "5", False),
        (2, "2.5", False),
    ]
    assert tasks[0]["tools"] == {"look_up": 2, "read": 2}
    assert (tasks[0]["duration_ms"], tasks[0]["error_code"], tasks[3]["unpriced_calls"]) == (
        86_400_000,
        "overloaded",
        1,
    )
    assert books.json("tasks", "--since", "30h") == books.json("tasks", "--where", "tool=read") == tasks[:1]
    assert [task["task"] for task in books.json("tasks", "--sort", "calls", "--limit", "2")] == [books.first, NAME]
    assert re.search(r"loop +20.00 USD.*2.50\+ USD", books.run("tasks").stdout, re.DOTALL)


def test_a_tasks_steps_show_how_the_prompt_grew(books):
    [task] = books.json("tasks", books.second)
    assert [step["prompt_growth"] for step in task["steps"][:3]] == [None, 10**6, 3 * 10**6]
    assert re.search(r"\+3,000,000 .*answered \(loop\)", books.run("tasks", books.first[:16]).stdout)
    assert len(list(csv.DictReader(books.run("tasks", NAME, "--format", "csv").stdout.splitlines()))) == 2
    assert "there is no task" in books.mistake("tasks", "nothing")


def test_reports_group_sort_and_cut(books):
    def rows(by, *options):
        report = books.json("report", "--by", by, "--where", "kind=app", *options)
        return [(row[by], row["cost"]) for row in report["rows"]], report["totals"][0]["cost"]

    assert rows("task", "--sort", "cost", "--limit", "1") == ([(books.first, "20")], "37.5")
    assert rows("tool", "--sort", "name")[0] == [
        (None, "25"),
        ("lookXup", "5"),
        ("look_up", "2.5"),
        ("look_up + read", "5"),
    ]
    assert rows("status", "--sort", "Calls")[0] == [("200", "37.5"), ("503", "0")]
    assert rows("error_code", "--sort", "errors", "--limit", "1")[0] == [("overloaded", "0")]
    assert rows("tool", "--where", "tool=look_up")[1] == "7.5"
    assert rows("status", "--where", f"task={books.first}", "--where", "status=200")[1] == "20"
    assert books.json("report", "latency", "--by", "tool", "--sort", "duration")["rows"][0]["tool"] == "look_up + read"
    assert "cannot be sorted by cost" in books.mistake("report", "latency", "--sort", "cost")
    assert books.json("calls", "--sort", "duration")[0]["id"] == books.second


def test_the_cost_per_task_leaves_out_what_is_not_wholly_known(books):
    fields = ("tag:team", "tasks", "cost_p50", "cost_p95", "looped_tasks", "unpriced_tasks")
    rows = books.json("report", "tasks", "--by", "tag:team")["rows"]
    assert [tuple(row[name] for name in fields) for row in rows] == [
        ("a", 3, "10", "20", 1, 0),
        ("b", 1, None, None, 0, 1),
    ]
    assert "leave out 1 task" in books.run("report", "tasks").stderr


def test_the_pages_lead_from_the_list_to_the_steps_to_a_call_and_back(books):
    def links(page, start):
        return [html.unescape(link) for link in re.findall(rf'href="({start}[^"]*)"', books.http.get(page).text)]

    dearest, *_, named = links("/ui/tasks", "/ui/tasks/steps")
    assert links("/ui/tasks?only=looped", "/ui/tasks/steps") == [dearest]
    assert "This task looped" in books.http.get(dearest).text
    steps = links(dearest, "/ui/calls/")
    assert len(steps) == 4 and set(links(steps[1], "/ui/tasks/steps")) == {dearest}
    page = books.http.get(named)
    assert page.status_code == 200 and "<b>run" not in page.text and "&lt;b&gt;run/1?" in page.text
    assert len(books.http.get("/ui/tasks?csv=tasks").text.splitlines()) == 5
    assert books.http.get("/ui/tasks/steps?id=nothing").status_code == 404


def test_a_snapshot_and_a_copy_have_every_calls_task(books, launch):
    books.run("export", "snapshot.db")
    exported = sqlite3.connect(books.folder / "snapshot.db").execute("SELECT id, task FROM calls").fetchall()
    assert dict(exported) == {call.id: call.task for call in books.calls()}
    copy = launch(serve=False)
    book(copy.database, books.calls())
    assert copy.json("tasks") == books.json("tasks")
