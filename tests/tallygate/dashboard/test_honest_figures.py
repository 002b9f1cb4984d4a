"""A file is whole or refused, and a cost that leaves something out says so."""

import html
import re
from contextlib import closing
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from tallygate.accounting.call import Usage
from tallygate.config import Config, load_config
from tallygate.dashboard import scope
from tallygate.dashboard.messages import Ask
from tallygate.dashboard.pages import calls, health, runs
from tallygate.dashboard.site import Site
from tallygate.dashboard.visit import Visit
from tallygate.evaluators.scores.label_store import LabelStore, Task
from tallygate.evaluators.scores.score_store import ScoreStore
from tests.accounting.test_archive import CUT, archived
from tests.support.books import book, call_at
from tests.tallygate.dashboard import ledgers
from tests.tallygate.dashboard.test_pages import NOW, judged, rows, words

WITH_WIDGETS = Usage(1000, 500, extra_units={"widgets": 3})


def test_an_incomplete_price_is_marked_explained_and_linked(books):
    judged(books.database, [True])
    [partial] = book(books.database, [call_at(NOW, WITH_WIDGETS)])
    page = books.get("/ui")
    assert "Spend 0.015* USD" in words(page) and "1 call with an incomplete price" in words(page)
    assert re.search(r"gpt-4o: [\d.]+\* USD</title>", page)
    listing = books.get(html.unescape(re.search(r'href="([^"]*only=incomplete)"', page)[1]))
    assert re.findall(r'href="/ui/calls/(\w+)', listing) == [partial.id] and "0.0075* USD" in listing
    assert "There is no rate for: 3 widgets" in books.get(f"/ui/calls/{partial.id}")
    last_line = rows(books.get(f"/ui/calls/{partial.id}?csv=cost"))[-1]
    assert (last_line["unit"], last_line["quantity"], last_line["amount"]) == ("widgets", "3", "")
    assert "7.50* USD" in books.get("/ui/quality") and "only=incomplete" in books.get("/ui/quality")
    for url in ("/ui?csv=spenders", "/ui?csv=spend", "/ui/quality?csv=models"):
        assert sum(int(row["incomplete_calls"]) for row in rows(books.get(url))) == 1


def test_a_run_with_an_incomplete_price_says_so(books):
    for name in "ab":
        ledgers.add_run(books.database, name, "gpt-4o", set(), cases=2)
    book(books.database, [call_at(NOW, WITH_WIDGETS, kind="eval", run_id="b")])
    assert [row["incomplete_calls"] for row in rows(books.get("/ui/runs?csv=runs"))] == ["1", "0"]
    assert books.get("/ui/runs").count("priced in part") == 1
    assert "is incomplete" in books.get("/ui/runs/b") and "is incomplete" not in books.get("/ui/runs/a")
    assert "run b is incomplete" in words(books.get("/ui/runs/compare?baseline=a&candidate=b"))


def test_a_providers_words_stay_text(books):
    fields = {"outcome": "upstream_error", "error_message": ledgers.HOSTILE, "provider_request_id": "<i>"}
    [failed] = book(books.database, [call_at(NOW, **fields)])
    page = books.get(f"/ui/calls/{failed.id}")
    assert ledgers.HOSTILE in html.unescape(page) and "<img src=x" not in page and "<i>" not in page


def test_the_quality_files_have_every_score_of_a_page_that_is_cut(books, monkeypatch):
    monkeypatch.setattr(scope, "MOST_SCORES", 3)
    fields = {"request_model": "gpt-4o", "model": "gpt-4o-2024-08-06", "sample_probability": 1.0}
    made = book(books.database, [call_at(NOW - timedelta(days), **fields) for days in range(12)])
    ScoreStore(books.database).add([ledgers.score(call.id, call.started_at, "fact_check", False) for call in made])
    url = "/ui/quality?where=model=gpt-4o"
    assert "covers only the time since" in books.get(url)
    assert len(rows(books.get(f"{url}&csv=failures"))) == 12
    for table in ("rates", "models"):
        assert sum(int(row["n"]) for row in rows(books.get(f"{url}&csv={table}"))) == 12


def test_the_latency_file_is_no_sample(books, monkeypatch):
    monkeypatch.setattr(health, "_LATENCY_SAMPLE", 5)
    book(books.database, [call_at(NOW - timedelta(microseconds=n), duration_ms=80.0) for n in range(40)])
    [row] = rows(books.get("/ui?csv=latency"))
    assert (row["calls"], row["one_call_in"]) == ("40", "1")


def test_the_file_of_calls_is_whole_or_refused(books, monkeypatch):
    monkeypatch.setattr(calls, "PAGE_SIZE", 2)
    monkeypatch.setattr(calls, "MOST_EXPORTED", 5)
    book(books.database, [call_at(NOW) for _ in range(5)])
    assert len(rows(books.get("/ui/calls?csv=calls"))) == 5
    book(books.database, [call_at(NOW)])
    refusal = books.get("/ui/calls?csv=calls", 400)
    assert "tallygate calls" in refusal and "--" not in refusal


def test_the_files_of_runs_and_caps_have_more_than_their_pages(books, monkeypatch):
    monkeypatch.setattr(runs, "_MOST_RUNS", 1)
    for name in "abc":
        ledgers.add_run(books.database, name, "gpt-4o", set(), cases=1)
    assert "older runs" in books.get("/ui/runs") and len(rows(books.get("/ui/runs?csv=runs"))) == 3
    book(books.database, [call_at(NOW, user=f"user-{number}") for number in range(8)])
    capped = {"database": books.config.database, "caps": [{"amount": 1, "per": "user", "period": "total"}]}
    reply = Site(Config.model_validate(capped), None).answer(Ask("/ui", "csv=caps"))
    assert len(rows(reply.body.decode("utf-8-sig"))) == 8


@pytest.mark.parametrize("now", ["2026-10-25T23:30+01:00", "2026-10-26T23:30+01:00", "2026-03-30T23:30+02:00"])
def test_today_is_set_against_yesterday_when_the_clocks_change(books, monkeypatch, now):
    now = datetime.fromisoformat(now).astimezone(UTC)
    monkeypatch.setattr(Visit, "now", now)
    every_half_hour = [now - timedelta(minutes=30 * n + 15) for n in range(150)]
    book(books.database, [call_at(moment, Usage(400_000, 0)) for moment in every_half_hour])
    page = words(books.get("/ui?period=today&tz=Europe/Berlin"))
    today, yesterday = {25: (49, 47), 26: (47, 49), 30: (47, 45)}[now.day]
    assert f"Spend {today}.00 USD" in page and f"on {yesterday}.00 USD in the period before" in page


@pytest.mark.slow
def test_a_file_that_lacks_archived_calls_says_so(launch):
    pytest.importorskip("pyarrow")
    project, _ = archived(launch)
    site = Site(load_config(project.folder / "config.yaml", {}), None)

    def note(url, period="period=all"):
        path, _, query = url.partition("?")
        reply = site.answer(Ask(path, f"{query}&{period}&tz=UTC"))
        said = reply.headers.get("X-Tallygate-Archived", "")
        assert reply.status == 200 and ("without-archived" in reply.headers["Content-Disposition"]) == bool(said)
        return said

    with closing(site._opened()):
        for url in ("/ui/calls?csv=calls", "/ui/tasks?csv=tasks", "/ui?csv=latency", "/ui?csv=spenders&by=session"):
            assert "24 calls" in note(url) and not note(url, f"since={CUT}")
        for url in ("/ui?csv=spend", "/ui?csv=spenders", "/ui?csv=errors", "/ui?csv=caps", "/ui/runs?csv=runs"):
            assert not note(url)


def test_a_tasks_cost_explains_its_mark_and_advice_shows_no_backticks(books):
    [unpriced, _] = book(books.database, [call_at(NOW, model=model, task="run-1") for model in ("homemade", "o3")])
    assert "leaves out calls that have no price" in books.get("/ui/tasks/steps?id=run-1")
    assert "<code>tallygate reprice</code>" in books.get(f"/ui/calls/{unpriced.id}")


def test_agreement_names_the_judges_version_only_where_there_are_several(books):
    [call] = judged(books.database, [True])
    LabelStore(books.database).add(Task(call.id, "fact_check"), "pass")
    assert "1 of 1" in books.get("/ui/review/labels") and "version v1" not in books.get("/ui/review/labels")
    [other] = book(books.database, [call_at(NOW, sample_probability=1.0)], ledgers.TRANSCRIPT)
    later = ledgers.score(other.id, other.started_at, "fact_check", False)
    ScoreStore(books.database).add([msgspec.structs.replace(later, evaluator_version="v2")])
    LabelStore(books.database).add(Task(other.id, "fact_check"), "pass")
    assert "and judge version v1" in books.get("/ui/review/labels")
