import csv
import html
import io
import re
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import pytest

from tallygate.accounting.call import Usage
from tallygate.accounting.database.interface import DatabaseUnavailable
from tallygate.config import Config
from tallygate.dashboard import scope
from tallygate.dashboard.messages import Ask
from tallygate.dashboard.pages import call, calls, health
from tallygate.dashboard.site import Site
from tallygate.evaluators.runs.records import Setup
from tallygate.evaluators.runs.run_store import RunStore
from tallygate.evaluators.scores.label_store import LabelStore
from tallygate.evaluators.scores.score_store import ScoreStore
from tests.support.books import book, call_at
from tests.tallygate.dashboard import ledgers

NOW = datetime.now(UTC)


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def judged(database, verdicts, **fields):
    made = [call_at(NOW - timedelta(seconds=n), sample_probability=1.0, **fields) for n in range(len(verdicts))]
    book(database, made, ledgers.TRANSCRIPT)
    pairs = zip(made, verdicts, strict=True)
    ScoreStore(database).add([ledgers.score(each.id, each.started_at, "fact_check", passed) for each, passed in pairs])
    return made


@pytest.mark.parametrize(
    ("path", "advice"),
    [
        ("/ui", "base_url="),
        ("/ui/calls", "tallygate demo"),
        ("/ui/quality", "--judge"),
        ("/ui/review", "--judge"),
        ("/ui/savings", "tallygate demo"),
        ("/ui/runs", "tallygate eval run"),
    ],
)
def test_an_empty_page_says_what_to_do_next(books, path, advice):
    assert advice in words(books.get(path))


@pytest.mark.parametrize(
    "url",
    [
        "/ui?stack=tag:team&by=user",
        f"/ui?by=tag:team&where=model={quote(ledgers.HOSTILE)}",
        "/ui/quality?evaluator=rubric",
        "/ui/calls?period=90d",
        "/ui/calls/CALL",
        "/ui/review?evaluator=rubric",
        "/ui/savings",
        "/ui/runs",
        "/ui/runs/run-c",
        "/ui/runs/compare?baseline=run-a&candidate=run-c",
    ],
    ids=lambda url: url[:40],
)
def test_each_page_of_a_full_ledger_shows_what_was_stored(full, url):
    path, _, query = url.replace("CALL", full.hostile.id).partition("?")
    reply = Site(full.config, None).answer(Ask(path, query))
    assert reply.status == 200 and ledgers.HOSTILE[:30] in html.unescape(reply.body.decode())


def test_currencies_stay_apart_and_doubtful_costs_are_marked(books):
    yuan = call_at(NOW, Usage(1_000_000, 0), pricer=ledgers.PRICER, model="qwen-plus")
    book(books.database, [yuan, call_at(NOW), call_at(NOW, source="estimated"), call_at(NOW, model="homemade")])
    page = words(books.get("/ui"))
    for expected in ("Spend ~0.015+ USD", "Spend 0.80+ CNY", "USD per hour", "CNY per hour", "1 unpriced call"):
        assert expected in page
    assert "1 call with estimated usage , worth 0.0075 USD" in page
    costs = {row["model"]: row["cost"] for row in rows(books.get("/ui?csv=spenders"))}
    assert costs == {"gpt-4o": "0.015", "qwen-plus": "0.8", "homemade": ""}


def test_with_no_prices_the_spend_is_unknown_and_the_chart_counts_calls(books):
    book(books.database, [call_at(NOW, model="homemade")])
    page = words(books.get("/ui"))
    assert "Spend unpriced" in page
    assert "Calls per hour" in page


def test_spend_is_set_against_the_period_before(books):
    book(books.database, [call_at(NOW - timedelta(days)) for days in (0, 1, 2, 8, 9, 20)])
    assert "+50.0% on 0.015 USD in the period before" in words(books.get("/ui?period=7d"))


def test_days_are_those_of_the_chosen_zone(books):
    book(books.database, [call_at("2025-03-01T20:00:00+00:00"), call_at("2025-02-01T00:00:00+00:00")])
    url = "/ui?since=2025-02-20&until=2025-03-10&csv=spend"
    assert [rows(books.get(url + zone))[0]["day"] for zone in ("", "&tz=Asia/Shanghai")] == ["2025-03-01", "2025-03-02"]


def test_a_sampled_latency_says_so(books, monkeypatch):
    monkeypatch.setattr(health, "_LATENCY_SAMPLE", 5)
    book(books.database, [call_at(NOW - timedelta(microseconds=n), duration_ms=80.0) for n in range(40)])
    assert "From a sample of one call in 10." in words(books.get("/ui"))


def test_a_page_that_reads_only_part_of_its_period_says_so(books, monkeypatch):
    monkeypatch.setattr(scope, "MOST_CALLS", 3)
    book(books.database, [call_at(NOW - timedelta(days), session="s") for days in range(10)])
    assert "covers only the time since" not in books.get("/ui")
    assert "covers only the time since" in books.get("/ui?where=session=s")
    assert "Calls 10 " in words(books.get("/ui?where=session=s&whole=1"))


def test_tags_by_local_day_cover_two_weeks_of_a_busy_ledger(books, monkeypatch):
    monkeypatch.setattr(scope, "BUSY_CALLS", 3)
    book(books.database, [call_at(NOW - timedelta(days), tags={"team": "a"}) for days in (0, 1, 2, 20, 21)])
    assert "Calls 5 " in words(books.get("/ui?stack=tag:team"))
    page = words(books.get("/ui?stack=tag:team&tz=Asia/Shanghai"))
    assert "Calls 3 " in page
    assert "covers only the time since" in page


def test_latency_leaves_out_the_judges_unless_they_are_asked_for(books):
    book(books.database, [call_at(NOW, duration_ms=900.0), call_at(NOW, duration_ms=5.0, kind="judge")])
    medians = [rows(books.get(f"/ui?csv=latency{query}"))[0]["duration_p50_ms"] for query in ("", "&where=kind=judge")]
    assert medians == ["900.0", "5.0"]


def test_a_rate_has_its_n_and_interval_and_labels_correct_it(books):
    made = judged(books.database, [True] * 8 + [False] * 2)
    page = words(books.get("/ui/quality"))
    assert "80.0% Likely 49%–94% (95% interval) n = 10 answers Corrected by labels - 0 labels" in page
    for each in made:
        books.get("/ui/review", 303, f"call_id={each.id}&evaluator=fact_check&label=pass".encode())
    page = words(books.get("/ui/quality"))
    assert "Corrected by labels 100.0% Likely 72%–100% (95% interval) 10 labels" in page
    assert page.count(ledgers.FEEDBACK) == 2
    assert "No answer is waiting" in books.get("/ui/review")


def test_a_models_cost_leaves_out_its_work_as_a_judge(books):
    judged(books.database, [True])
    book(books.database, [call_at(NOW, Usage(90_000, 1), kind="judge")])
    [model] = rows(books.get("/ui/quality?csv=models"))
    assert (model["cost_per_1000"], model["currency"]) == ("7.5", "USD")


def test_review_looks_the_same_whatever_the_verdict(books):
    [failed] = judged(books.database, [False])
    before = books.get("/ui/review")
    with books.database.transaction():
        books.database.execute("DELETE FROM scores")
    ScoreStore(books.database).add([ledgers.score(failed.id, failed.started_at, "fact_check", True)])
    assert ledgers.UNSUPPORTED in before
    assert books.get("/ui/review") == before


@pytest.mark.parametrize(("form", "status"), [(b"\xff", 400), (b"call_id=x&evaluator=y&label=pass", 404)])
def test_a_bad_label_is_not_stored(books, form, status):
    books.get("/ui/review", status, form)
    assert LabelStore(books.database).counts() == {}


def test_a_call_shows_its_cost_lines_and_marks_unsupported_sentences(books):
    [failed] = judged(books.database, [False])
    assert f"<mark>{ledgers.UNSUPPORTED}</mark>" in books.get(f"/ui/calls/{failed.id}")
    lines = rows(books.get(f"/ui/calls/{failed.id}?csv=cost"))
    assert [(line["unit"], line["amount"]) for line in lines] == [("input", "0.0025"), ("output", "0.005")]


def test_overlapping_marks_keep_the_text_whole():
    assert call.marked("a b c d", ["a b", "b c", "", "z"]) == [("a b c", True), (" d", False)]


@pytest.mark.parametrize("query", ["", "&where=user=rare", "&where=user=rare&until=1h"])
def test_paging_meets_each_call_once_through_ties_and_empty_stretches(books, monkeypatch, query):
    monkeypatch.setattr(calls, "PAGE_SIZE", 4)
    monkeypatch.setattr(calls, "STRETCH", 7)
    made = [call_at(NOW - timedelta(hours=2 + n // 6), user="rare" if n % 19 == 0 else "usual") for n in range(60)]
    book(books.database, made)
    seen, url = [], f"/ui/calls?period=7d{query}"
    while url:
        page = books.get(url)
        seen += re.findall(r'href="/ui/calls/(\w+)', page)
        url = (older := re.search(r'rel="next" href="([^"]+)"', page)) and html.unescape(older[1])
    assert seen == sorted((each.id for each in made if not query or each.user == "rare"), reverse=True)


def test_runs_show_their_gates_and_compare(books):
    ledgers.add_run(books.database, "a", "gpt-4o", set(), cases=10)
    ledgers.add_run(books.database, "b", "gpt-4o-mini", set(range(8)), cases=10)
    RunStore(books.database).start("c", Setup("cases.yaml", "1", 10, None, None, None, {}, 1))
    assert [run["status"] for run in rows(books.get("/ui/runs?csv=runs"))] == ["unfinished", "fail", "pass"]
    assert "unfinished" in books.get("/ui/runs")
    assert "under the threshold of 90.0%" in books.get("/ui/runs/b")
    assert "--resume" in books.get("/ui/runs/c")
    assert "the candidate is worse" in books.get("/ui/runs/compare?baseline=a&candidate=b")
    assert "no rate to compare" in books.get("/ui/runs/compare?baseline=a&candidate=c", 400)


@pytest.mark.parametrize(
    ("url", "status", "message"),
    [
        ("/ui?where=modl=x", 400, "did you mean model?"),
        ("/ui?since=soon", 400, "read the time"),
        ("/ui?since=0001-01-02", 400, "must be in the years"),
        ("/ui?stack=day", 400, "not a period"),
        ("/ui/quality?tz=Mars", 400, "no time zone"),
        ("/ui/review?period=1y", 400, "no period"),
        ("/ui/calls?before=2026-13-45T00:00:00.000000Z", 400, "not a place"),
        ("/ui/calls?only=x", 400, "errors, estimated"),
        ("/ui/calls/zz", 404, "exactly one call"),
        ("/ui/runs/zz", 404, "no run"),
        ("/ui?csv=zz", 404, "no table"),
        ("/ui/static/../site.py", 404, "no such page"),
    ],
)
def test_a_bad_url_gets_a_clear_message(books, url, status, message):
    assert message in words(books.get(url, status))


@pytest.mark.parametrize(
    "query",
    ["since=2999-01-01", "until=1971-01-01", "since=1970-01-01", "period=all&stack=tag:%22", "where=user=%00%ff"],
)
def test_an_odd_but_valid_url_gets_its_page(books, query):
    judged(books.database, [True])
    for path in ("/ui", "/ui/quality", "/ui/calls", "/ui/review"):
        assert "<h1>" in books.get(f"{path}?{query}")


def test_a_database_that_goes_away_is_reported_until_it_is_back(books, monkeypatch):
    def fail(*_):
        raise DatabaseUnavailable("disk I/O error")

    books.get("/ui")
    with monkeypatch.context() as patch:
        patch.setattr(type(books.database), "query", fail)
        assert "I/O error" in books.get("/ui", 503)
    assert "No calls yet" in books.get("/ui")


def test_a_ledger_that_cannot_be_opened_is_reported(tmp_path):
    reply = Site(Config(database=str(tmp_path)), None).answer(Ask("/ui", ""))
    assert reply.status == 503
    assert b"open the database" in reply.body
