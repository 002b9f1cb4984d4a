"""From a bad number to the calls that caused it."""

import csv
import html
import io
import random
import re
from datetime import UTC, datetime, timedelta

import pytest

from tallygate.accounting.call import Usage
from tallygate.accounting.database.migrations import migrate
from tallygate.accounting.ledger.booking import Ledger
from tallygate.dashboard.messages import Ask, Viewer
from tallygate.dashboard.pages import calls
from tallygate.dashboard.site import Site
from tallygate.evaluators.live.text_store import prune_text
from tallygate.evaluators.scores.score_store import ScoreStore
from tests.support.books import PRICER, book, call_at
from tests.tallygate.dashboard import ledgers, serving

NOW = datetime.now(UTC)
CAP_WORDS = "This call would pass Tallygate's cap of 5 USD a day per user for 'ann': 5 USD is spent."
FAILED = {"outcome": "upstream_error", "billable": False}


def ago(minutes):
    return NOW - timedelta(minutes=minutes)


def listed(page):
    return re.findall(r'href="/ui/calls/(\w+)', page)


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def every_page(books, url):
    seen = []
    while url:
        page = books.get(url)
        seen += listed(page)
        following = re.search(r'href="([^"]+)">Go on anyway', page) or re.search(r'rel="next" href="([^"]+)"', page)
        url = following and html.unescape(following[1])
    return seen


def troubled():
    refused = {"outcome": "rejected", "status": 429, "billable": False}
    return {
        "plain": call_at(ago(1000)),
        "slow": call_at(ago(900), duration_ms=12_000.0, ttft_ms=9000.0),
        "dear": call_at(ago(800), Usage(100_000, 500), duration_ms=900.0, ttft_ms=100.0),
        "busy": call_at(ago(4), status=503, error_code="error", error_message="服务繁忙，请稍后再试。" * 9, **FAILED),
        "page": call_at(ago(3), status=502, error_code="error", error_message="<b>nginx</b> is down", **FAILED),
        "capped": call_at(ago(2), error_code="insufficient_quota", error_message=CAP_WORDS, **refused),
        "limited": call_at(ago(1), error_code="rate_limit_exceeded", **refused),
    }


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(calls, "PAGE_SIZE", 7)
    monkeypatch.setattr(calls, "SORTED_AT_ONCE", 20)
    monkeypatch.setattr(calls, "STRETCH", 900)


def test_sorted_pages_and_their_file_meet_each_call_once_in_order(books, small_limits):
    dice = random.Random(3)
    made = []
    for _ in range(60):
        times = {"duration_ms": dice.choice((None, 500.0, dice.random() * 900)), "ttft_ms": dice.choice((None, 80.0))}
        usage = Usage(dice.choice((10, dice.randrange(9000))), 1)
        made.append(call_at(ago(dice.randrange(1, 40)), usage, model=dice.choice(("gpt-4o", "o3", "own")), **times))
    book(books.database, made[:30])
    book(books.database, made[30:])
    for order, field in (("cost", "cost"), ("duration", "duration_ms"), ("ttft", "ttft_ms")):
        ranks = sorted(((float(getattr(each, field) or -1), each.started_at, each.id) for each in made), reverse=True)
        expected = [call_id for *_, call_id in ranks]
        assert every_page(books, f"/ui/calls?sort={order}") == expected
        assert [row["id"] for row in rows(books.get(f"/ui/calls?sort={order}&csv=calls"))] == expected


def test_the_slowest_of_a_long_period_is_found_after_a_change_and_after_an_upgrade(books, small_limits):
    made = book(books.database, [call_at(ago(n + 1), duration_ms=900.0 - n) for n in range(80)])
    made[-1].duration_ms = 12_000.0
    with books.database.transaction():
        Ledger(books.database, PRICER).replace([made[-1]])
    page = books.get("/ui/calls?sort=duration")
    assert listed(page)[:2] == [made[-1].id, made[0].id]
    assert "were searched" not in page
    with books.database.transaction():
        books.database.execute("DROP TABLE _peaks")
        books.database.execute("DELETE FROM _migrations WHERE name = 'peaks'")
    migrate(books.database)
    assert listed(books.get("/ui/calls?sort=duration")) == listed(page)


def test_a_sort_that_cannot_cover_the_period_says_so_and_pages_through_the_same_calls(books, small_limits):
    made = [call_at(ago(n + 1), duration_ms=float(n), user="rare" if n < 12 else "usual") for n in range(80)]
    oldest = call_at(ago(200), duration_ms=30.0, user="rare")
    book(books.database, [*made, oldest])
    url = "/ui/calls?sort=duration&where=user=rare"
    assert "were searched" in books.get(url)
    assert every_page(books, url) == [each.id for each in reversed(made[:12])]
    assert listed(books.get(f"{url}&whole=1"))[0] == oldest.id


def test_filters_narrow_the_list_and_its_file_alike(books):
    made = troubled()
    book(books.database, list(made.values()))
    unscored = ledgers.score(made["dear"].id, made["dear"].started_at, "tone", True)
    unscored.verdict, unscored.reason = "unscored", "judge_error"
    ScoreStore(books.database).add([ledgers.score(made["slow"].id, made["slow"].started_at, "facts", False), unscored])
    for query, names in {
        "min_duration=12": "slow",
        "max_duration=0.9": "dear",
        "min_ttft=1&sort=ttft": "slow",
        "min_cost=0.255&max_cost=0.255": "dear",
        "min_cost=0.255000000001": "",
        "status=5XX": "page busy",
        "where=status=503": "busy",
        "error=NGINX": "page",
        "error=_": "limited capped",
        "only=errors&sort=duration": "page busy",
        "where=outcome=rejected": "limited capped",
        "only=refused": "limited capped",
        "only=capped": "capped",
        "only=unchecked": "plain",
        "only=sampled": "dear slow",
        "evaluator=facts": "slow",
        "evaluator=facts&verdict=pass": "",
        "verdict=unscored": "dear",
    }.items():
        expected = [made[name].id for name in names.split()]
        assert listed(books.get(f"/ui/calls?{query}")) == expected, query
        assert [row["id"] for row in rows(books.get(f"/ui/calls?{query}&csv=calls"))] == expected, query
    for query in ("min_cost=1,5", "min_cost=nan", "max_duration=1e99", "status=7", "sort=x", "min_cost=2&max_cost=1"):
        books.get(f"/ui/calls?{query}", 400)


def test_a_failure_shows_its_status_and_words_in_the_list_and_on_its_page(books):
    made = troubled()
    book(books.database, list(made.values()))
    for name, words in {
        "busy": ("HTTP 503 Service Unavailable", "服务繁忙"),
        "page": ("HTTP 502 Bad Gateway", "&lt;b&gt;nginx"),
        "capped": ("Refused by a spend cap", "cap of 5 USD a day per user"),
        "limited": ("Refused by a rate limit", "HTTP 429"),
    }.items():
        for url in ("/ui/calls", f"/ui/calls/{made[name].id}", f"/ui/tasks/steps?id={made[name].id}"):
            page = books.get(url)
            assert all(each in page for each in words), (name, url)
            assert "<code>error</code>" not in page


def test_a_call_explains_its_verdicts_and_then_why_its_text_is_gone(books):
    judged, old = book(books.database, [call_at(ago(5)), call_at(ago(60 * 24 * 40))], ledgers.TRANSCRIPT)
    scores = [
        ledgers.score(each.id, each.started_at, "facts", False, "Because. " * 80 + "End") for each in (judged, old)
    ]
    ScoreStore(books.database).add(scores)
    page = books.get(f"/ui/calls/{judged.id}")
    assert all(words in page for words in ("named by the app", "Score 0.00", "Because. End", "handbook.md"))
    prune_text(books.database, NOW)
    reasons = [
        (call_at(ago(1), sample_probability=0.1), "was not sampled"),
        (call_at(ago(1)), "evaluation was off"),
        (call_at(ago(1), flags=("forgotten",)), "tallygate forget"),
        (call_at(ago(1), status=500, **FAILED), "complete answer"),
    ]
    book(books.database, [call for call, _ in reasons])
    for call, words in [*reasons, (judged, "tallygate prune"), (old, "kept for 30 days")]:
        assert words in re.search(r'id="no-text">([^<]*)', books.get(f"/ui/calls/{call.id}"))[1]


def test_a_team_lead_gets_nothing_of_another_team_even_in_a_shared_task(books):
    ours = {"tags": {"team": "search"}}
    theirs = {"tags": {"team": "hush-team"}, "user": "hush-user", "model": "o3", "tool_names": ("hush_tool",)}
    first = call_at(ago(9), Usage(900_000, 1), task="shared", flags=("loop",), **theirs)
    own = call_at(ago(8), task="shared", request_id=first.id, attempt=2, **ours)
    dearer = call_at(ago(7), Usage(2000, 1000), **ours)
    apart = [call_at(ago(6), task=task, **theirs) for task in ("hush-1", "hush-2")]
    book(books.database, [first, own, dearer, *apart])
    site = Site(books.config, None)

    def get(url, status=200):
        reply = site.answer(Ask(*url.partition("?")[::2], None, viewer=Viewer("lead", ours["tags"])))
        assert reply.status == status, url
        return reply.body.decode("utf-8-sig")

    for url in (
        *("/ui/calls?sort=cost", "/ui/calls?csv=calls", f"/ui/calls/{own.id}", "/ui/tasks", "/ui/savings"),
        *("/ui/tasks/steps?id=shared", "/ui/tasks/steps?id=shared&csv=steps", "/ui/savings?csv=tokens"),
    ):
        assert "hush" not in get(url), url
    assert [row["id"] for row in rows(get(f"/ui/calls/{own.id}?csv=attempts"))] == [own.id]
    assert 'id="task"' not in get(f"/ui/calls/{own.id}")
    tasks = [(row["task"], row["cost"]) for row in rows(get("/ui/tasks?csv=tasks"))]
    assert tasks == [(dearer.id, dearer.cost), ("shared", own.cost)]
    [per_task] = rows(get("/ui/tasks?csv=per-task"))
    assert (per_task["calls"], per_task["cost_mean"], per_task["looped_tasks"]) == ("2", "0.01125", "0")
    assert rows(get("/ui/tasks?only=looped&csv=tasks")) == []
    get(f"/ui/calls/{first.id}", 404)
    assert "hush-1" not in get("/ui/tasks/steps?id=hush", 404)


def test_a_team_lead_sees_which_cap_refused_but_not_what_others_spent(books):
    refused = troubled()["capped"]
    refused.tags = {"team": "search"}
    book(books.database, [refused])
    site = Site(books.config, None)
    for url in ("/ui/calls", "/ui/calls?csv=calls", f"/ui/calls/{refused.id}", f"/ui/tasks/steps?id={refused.id}"):
        page = site.answer(Ask(*url.partition("?")[::2], None, viewer=Viewer("lead", refused.tags))).body.decode()
        assert "cap of 5 USD a day per user" in page and "is spent" not in page, url


def test_old_failures_are_on_the_first_page_however_many_calls_came_since(books, monkeypatch):
    monkeypatch.setattr(calls, "STRETCH", 10)
    failed = call_at(ago(500), status=503, **FAILED)
    book(books.database, [failed, *(call_at(ago(n + 1)) for n in range(30))])
    for query in ("only=errors", "where=outcome=upstream_error&where=status=503"):
        assert listed(books.get(f"/ui/calls?{query}")) == [failed.id]


def test_a_tasks_figures_lead_to_its_calls_however_old(books, small_limits, monkeypatch):
    monkeypatch.setattr(calls, "STRETCH", 5)
    steps = book(books.database, [call_at(ago(9 - n), Usage(1000 * n + 1, 1), task="a&b") for n in range(3)])
    book(books.database, [call_at(ago(n / 10), api="embeddings") for n in range(30)])
    of_count, of_cost = re.findall(r'href="(/ui/calls\?where=task[^"]*)"', books.get("/ui/tasks"))
    for link in (of_count, of_cost):
        assert listed(books.get(html.unescape(link))) == [step.id for step in reversed(steps)]


@pytest.mark.slow
def test_on_a_phone_a_heading_sorts_and_the_form_filters(books):
    made = troubled()
    book(books.database, [*made.values(), *(call_at(ago(10 + n), duration_ms=300.0) for n in range(60))])
    ScoreStore(books.database).add([ledgers.score(made["slow"].id, made["slow"].started_at, "facts", False)])
    with serving.chromium() as browser, serving.served(books.config) as origin:
        page = browser.new_page(base_url=origin, viewport={"width": 375, "height": 700}, java_script_enabled=False)
        page.goto("/ui/calls")
        assert "HTTP 502 Bad Gateway" in page.inner_text("#calls")
        assert page.locator("#calls").bounding_box()["width"] < 375
        page.click("th.took a")
        first = page.inner_text("#calls tbody")
        assert "12.0s" in first and "fail" in first
        page.click("#narrow summary")
        page.fill("[name=status]", "503")
        page.click("#narrow button")
        page.wait_for_url(re.compile("sort=duration.*status=503"))
        assert listed(page.content()) == [made["busy"].id]
