"""Each figure of the overview leads to its calls, and trouble is named."""

import html
import re
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from types import SimpleNamespace
from urllib.parse import parse_qs

import pytest

from tallygate.accounting.call import Usage
from tallygate.accounting.database.connect import open_database
from tallygate.accounting.ledger.failure_search import FailureSearch
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.reports import figures
from tallygate.config import Config
from tallygate.dashboard.messages import Ask, Viewer
from tallygate.dashboard.pages import caps
from tallygate.dashboard.panels import incomplete_prices, reasons
from tallygate.dashboard.site import Site
from tallygate.dashboard.visit import Visit
from tests.support.books import book, call_at
from tests.support.process import eventually
from tests.tallygate.dashboard import serving, troubles
from tests.tallygate.dashboard.test_pages import rows, words


@pytest.fixture(scope="module")
def troubled(tmp_path_factory, new_ledger):
    ledger = new_ledger()
    location = ledger if "://" in ledger else str(tmp_path_factory.mktemp("troubled") / ledger)
    config = Config.model_validate({"database": location, "caps": troubles.CAPS})
    site = Site(config, None)

    def get(url, status=200, **tags):
        reply = site.answer(Ask(*url.partition("?")[::2], viewer=Viewer(None, tags)))
        assert reply.status == status, reply.body.decode()
        return reply.body.decode("utf-8-sig")

    with closing(open_database(config.database_location)) as database:
        calls = troubles.fill(database)
        yield SimpleNamespace(
            config=config, database=database, calls=calls, get=get, behind=lambda url: rows(get(f"{url}&csv=calls"))
        )


def links(page):
    return [
        (html.unescape(url), words(text)) for url, text in re.findall(r'<a [^>]*?href="([^"]*)"[^>]*>(.*?)</a>', page)
    ]


def section(page, name):
    return re.search(rf'id="{name}".*?</section>', page, re.DOTALL)[0]


@pytest.mark.parametrize("query", ["period=30d", "period=7d&by=user&tz=Asia/Shanghai", "where=model=gpt-4o"])
def test_every_count_is_that_of_the_calls_that_it_leads_to(troubled, query):
    counted = re.compile(r"([1-9]\d*)( calls?| refused| of \d+ sent| booked call)?")
    counts = {
        url: int(found[1])
        for url, text in links(troubled.get(f"/ui?{query}"))
        if url.startswith("/ui/calls?") and "min_" not in url and (found := counted.fullmatch(text))
    }
    assert len(counts) >= 12
    assert {url: len(troubled.behind(url)) for url in counts} == counts


@pytest.mark.parametrize("query", ["since=3d&stack=user&tz=Asia/Kolkata", "since=20h", "since=2020-01-01"])
def test_a_bar_and_its_segments_lead_to_calls_that_cost_as_much(troubled, query):
    bars = [(url, text) for url, text in links(section(troubled.get(f"/ui?{query}"), "choose-stack")) if ": " in text]
    assert len(bars) >= 6
    for url, text in bars:
        cost = sum(Decimal(call["cost"] or 0) for call in troubled.behind(url))
        assert text.split()[-2].strip("~+*") == figures.amount(cost), url


def test_a_percentile_leads_to_the_calls_that_took_as_long(troubled):
    asked = {text: parse_qs(url.partition("?")[2]) for url, text in links(troubled.get("/ui")) if "min_" in url}
    assert (asked["3.44s"]["sort"], asked["3.44s"]["min_duration"]) == (["duration"], ["3.439"])
    assert (asked["342ms"]["sort"], asked["342ms"]["min_ttft"]) == (["ttft"], ["0.342"])
    assert {"kind=app", "outcome=ok"} <= set(asked["3.44s"]["where"])


def test_errors_have_their_status_and_words_and_refusals_their_limit(troubled):
    page = troubled.get("/ui")
    errors = words(section(page, "went-wrong"))
    for expected in (
        "failed 503 at main Overloaded; request req_",
        "failed 502 at main",
        troubles.CHINESE,
        "refused 429 insufficient_quota by Tallygate Over the cap of 1 USD in total per user",
        "Over the rate limit of 5 requests a minute per key",
    ):
        assert expected in errors
    assert errors.count("Overloaded") == 1 and "judge broke" not in errors and "<img src=x" not in page
    assert sum(int(row["calls"]) for row in rows(troubled.get("/ui?csv=reasons"))) == 9


def test_a_cap_that_refuses_before_it_is_full_says_so_and_the_tile_counts_it(troubled):
    page = troubled.get("/ui?where=user=ann")
    assert "Apps' errors and refusals 60.0% 3 refused" in words(page)
    assert "ann 1 USD in total per user ✕ refusing calls 90.0%" in words(page) and "nearly full" not in page
    states = [(row["who"], row["state"], row["refused_calls"]) for row in rows(troubled.get("/ui?csv=caps"))]
    assert states[:3] == [("ann", "refusing calls", "3"), ("newcomer", "refusing calls", "1"), ("eve", "full", "0")]


def test_an_old_refusal_of_an_account_with_room_is_in_the_past(troubled, monkeypatch):
    monkeypatch.setattr(Visit, "now", datetime.now(UTC) + timedelta(hours=2))
    states = {row["who"]: row["state"] for row in rows(troubled.get("/ui?csv=caps"))}
    assert (states["ann"], states["newcomer"]) == ("refusing calls", "refused earlier")


@pytest.mark.slow
def test_the_words_of_real_refusals_name_their_cap_and_limit(launch):
    config = {"caps": [{"amount": 0.01, "per": "user"}], "rate_limits": [{"requests": 1, "per": "user"}]}
    proxy = launch(config)
    for user, most in (("ann", 9000), ("bob", 10), ("bob", 10)):
        message = {"role": "user", "content": "Hello"}
        body = {"model": "gpt-4o", "messages": [message], "user": user, "max_tokens": most}
        proxy.http.post("/v1/chat/completions", json=body)
    eventually(lambda: len(list(FailureSearch(proxy.database).newest_first(Selection()))) == 2)
    page = words(proxy.http.get("/ui").text)
    assert "ann 0.01 USD a month per user ✕ refusing calls" in page
    assert "Over the cap of 0.01 USD a month per user" in page and "Over the rate limit of 1 requests a minute" in page


def test_accounts_that_do_not_fit_are_counted_and_can_all_be_seen(troubled, monkeypatch):
    monkeypatch.setattr(caps, "PAGE_SIZE", 10)
    assert "10 more accounts. See all 16" in words(troubled.get("/ui"))
    first = troubled.get("/ui/caps")
    [rest] = [troubled.get(url) for url, text in links(first) if text == "6 more accounts"]
    assert (first + rest).count('class="cap ') == len(rows(troubled.get("/ui/caps?csv=caps"))) == 16
    troubled.get("/ui/caps?skip=-1", 400)


def test_alerts_lead_to_their_views_on_this_dashboard(troubled):
    overview = words(troubled.get("/ui"))
    assert "40% of calls to main failed" in overview and "2 alerts fired in this period" in overview
    page = troubled.get("/ui/alerts")
    assert "back to normal" in section(page, "ended") and "<i>" not in page
    firing, ended = (url for url, text in links(page) if text == "Look into it")
    assert len(troubled.behind(firing)) == 6 and troubled.behind(ended) == []
    assert "back to normal" not in troubled.get("/ui/alerts?since=2h")


def test_incomplete_prices_and_the_last_reconciliation_are_shown(troubled):
    page = troubled.get("/ui")
    assert "gpt-4.1 widgets (7) 2" in words(section(page, "incomplete-prices"))
    bill = words(section(page, "bills"))
    assert "Billed 2.30 USD Booked 0.18 USD Billed less booked +2.12 USD" in bill
    assert bill.index("bypassed the proxy") < bill.index("A wrong rate")
    assert [row["cause"] for row in rows(troubled.get("/ui?csv=bills"))] == ["wrong_rate", "bypassed_proxy"]


def test_a_panel_that_reads_only_the_newest_calls_says_so(books, monkeypatch):
    monkeypatch.setattr(reasons, "MOST_FAILURES", 1)
    monkeypatch.setattr(incomplete_prices, "MOST_CALLS", 1)
    days = [datetime.now(UTC) - timedelta(n) for n in range(4)]
    book(books.database, [troubles.refused(day, "ann") for day in days])
    book(books.database, [call_at(day, Usage(10, 5, extra_units={"widgets": 1})) for day in days])
    page = books.get("/ui")
    assert "covers only the time since" in section(page, "went-wrong") and "those of calls since" in page
    assert "covers only" not in books.get("/ui?whole=1") and "widgets (4)" in books.get("/ui?whole=1")
    assert rows(books.get("/ui?csv=reasons"))[0]["calls"] == "4"


def test_a_panel_with_nothing_to_say_takes_no_room(books):
    book(books.database, [call_at(datetime.now(UTC))])
    assert re.findall("<h2>(.*?)</h2>", books.get("/ui")) == ["Spend over time", "Biggest spenders"]


def test_a_team_lead_sees_nothing_of_other_teams_or_of_the_whole_proxy(troubled):
    files = [f"/ui?csv={name}" for name in ("caps", "reasons", "errors", "incomplete", "bills", "spenders", "latency")]
    seen = " ".join(troubled.get(url, team="search") for url in ("/ui", "/ui/caps", *files))
    for hidden in ("客服", "user-1", "Overloaded", "widgets", "bill.csv", "main failed", "/ui/alerts", "is spent, 0"):
        assert hidden not in seen
    assert [row["who"] for row in rows(troubled.get("/ui?csv=caps", team="search"))] == ["search"]
    assert rows(troubled.get("/ui?csv=caps", team="search", env="prod")) == []
    for url in ("/ui/alerts", "/ui/alerts?csv=alerts"):
        troubled.get(url, 404, team="search")


@pytest.mark.parametrize(
    ("now", "query", "dates"),
    [
        ("04-10T09:00", "since=2026-03-01&until=2026-04-01", "Feb 01 to Feb 28"),
        ("04-10T09:00", "since=2026-02-01&until=2026-03-01&tz=Asia/Shanghai", "Jan 01 to Jan 31"),
        ("04-10T09:00", "since=2026-01-01&until=2026-04-01", "Oct 01 2025 to Dec 31 2025"),
        ("04-10T09:00", "since=2026-04-01&tz=Europe/Berlin", "Mar 01 00:00 to Mar 10 11:00"),
        ("04-10T09:00", "since=2026-04-01&until=2026-05-01", "Mar 01 00:00 to Mar 10 09:00"),
        ("03-30T09:00", "since=2026-03-01", "Feb 01 to Feb 28"),
        ("04-01T09:00", "period=today", "Mar 31 00:00 to Mar 31 09:00"),
        ("04-02T09:00", "since=yesterday&until=today", "Mar 31"),
        ("04-10T09:00", "period=7d", "Mar 27 09:00 to Apr 03 09:00"),
    ],
)
def test_the_period_before_has_its_dates_and_follows_the_calendar(books, monkeypatch, now, query, dates):
    now = datetime.fromisoformat(f"2026-{now}Z")
    monkeypatch.setattr(Visit, "now", now)
    book(books.database, [call_at(now - timedelta(days, hours=1)) for days in (*range(3), *range(10, 200, 15))])
    assert re.search(rf"in the period before, {dates} (,|Calls)", words(books.get(f"/ui?{query}")))


@pytest.mark.slow
def test_a_tap_shows_a_bars_figures_and_a_click_leads_to_its_calls(troubled):
    with serving.chromium() as browser, serving.served(troubled.config) as origin:
        phone = browser.new_page(
            base_url=origin, viewport={"width": 375, "height": 700}, has_touch=True, java_script_enabled=False
        )
        phone.goto("/ui?period=7d")
        chart = phone.locator(".chart").first
        bar = chart.locator(".slot").nth(4).text_content().strip()
        chart.locator("a.tap").nth(2).tap()
        readout = chart.locator(".readout:visible a").first
        assert readout.locator("b").all_text_contents() == bar.split(": ")
        assert phone.locator("main").bounding_box()["width"] == 375
        readout.tap()
        phone.wait_for_url("**/ui/calls?*")

        laptop = browser.new_page(base_url=origin, viewport={"width": 1280, "height": 800})
        laptop.goto("/ui?period=7d")
        assert laptop.locator(".readout:visible").count() == 0
        laptop.locator(".bar", has_text=", o3:").first.click()
        laptop.wait_for_url("**/ui/calls?*")
        assert laptop.locator("#calls tbody tr").count() == 1
