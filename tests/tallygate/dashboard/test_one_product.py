"""What the pages have in common: their menu, their wording, and styles that do not disturb each other."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from tallygate.accounting.call import Usage
from tallygate.accounting.transcript import Message, ToolCall, Transcript
from tallygate.config import Config
from tallygate.dashboard import slots
from tallygate.dashboard.messages import Ask, Viewer
from tallygate.dashboard.site import Site
from tallygate.evaluators.live.text_store import drop_text
from tallygate.evaluators.scores.label_store import LabelStore, Task
from tallygate.evaluators.scores.score_store import ScoreStore
from tests.support.books import book, call_at
from tests.tallygate.dashboard import ledgers, serving, troubles
from tests.tallygate.dashboard.test_overview import links, section
from tests.tallygate.dashboard.test_pages import rows
from tests.tallygate.dashboard.test_quality import add, words
from tests.tallygate.dashboard.test_runs import COMPARE, add_run


def now():
    return datetime.now(UTC)


def test_the_menu_has_caps_and_alerts_where_they_are_configured(books):
    def menu(settings, **tags):
        config = Config.model_validate({"database": books.config.database, **settings})
        page = Site(config, None).answer(Ask("/ui", "", viewer=Viewer(None, tags))).body.decode()
        return [name for _, name in links(page.partition("</nav>")[0])][-3:]

    both = {"caps": [{"amount": 1}], "alerts": {"rules": [{"kind": "cap"}]}}
    assert menu({}) == ["Calls", "Review", "Runs"]
    assert menu(both) == ["Runs", "Caps", "Alerts"]
    assert menu(both, team="search") == ["Calls", "Review", "Caps"]


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kathmandu"])
def test_the_last_hour_has_a_bar_for_each_minute_unless_it_is_too_busy(books, monkeypatch, zone):
    calls = book(books.database, [call_at(now() - timedelta(minutes=age)) for age in (40, 21, 20, 3)])
    chart = section(books.get(f"/ui?period=1h&tz={zone}"), "choose-stack")
    bars = [url for url, text in links(chart) if re.match(r"\d\d:\d\d: ", text)]
    assert "USD per minute" in chart
    assert [[row["id"] for row in rows(books.get(f"{url}&csv=calls"))] for url in bars] == [[call.id] for call in calls]
    monkeypatch.setattr(slots, "MOST_CALLS", 2)
    assert "USD per hour" in books.get(f"/ui?period=1h&tz={zone}")


def test_a_calls_messages_are_legible_and_its_rates_have_a_currency(books):
    asking = Message("assistant", "", tool_calls=(ToolCall("look_up", '{"city": "\\u5317\\u4eac"}'),))
    messages = [Message("user", "Where?"), asking, Message("tool", '{"sky": "\\u6674"}')]
    [call] = book(books.database, [call_at(now(), Usage(1000, 0), model="gpt-4o")], Transcript(messages, "Fine."))
    page = words(books.get(f"/ui/calls/{call.id}"))
    assert "北京" in page and "晴" in page and "\\u" not in page
    assert "2.5 USD per 1,000,000" in page


def test_every_page_gives_the_same_reason_for_missing_text(books):
    [call] = book(books.database, [call_at(now(), sample_probability=1.0)], ledgers.TRANSCRIPT)
    ScoreStore(books.database).add([ledgers.score(call.id, call.started_at, "fact_check", False)])
    LabelStore(books.database).add(Task(call.id, "fact_check"), "fail")
    with books.database.transaction():
        drop_text(books.database, [call.id])
    for url in (f"/ui/calls/{call.id}", "/ui/quality", "/ui/review/labels", f"/ui/review?again={call.id}:fact_check"):
        assert "has been pruned, with any reasons that the judges gave (tallygate prune)." in books.get(url), url


def test_runs_render_markdown(books):
    add_run(books.database, "a", "gpt-4o", cases=1, text="**25 days** <i>")
    add_run(books.database, "b", "mini", {1}, cases=1, text="**25 days** <i>" + "年假" * 400)
    for url in ("/ui/runs/a", "/ui/runs/b", "/ui/runs/b?case=case-1", COMPARE):
        assert "<strong>25 days</strong> &lt;i&gt;" in books.get(url), url


def test_a_judge_that_gave_no_verdict_has_no_pass_rate(books):
    add(books.database, "eee")
    assert "rate - No answer got a verdict" in words(books.get("/ui/quality"))


def test_our_own_calls_can_be_hidden_from_the_list(books):
    app, _ = book(books.database, [call_at(now()), call_at(now(), kind="judge")])
    [url] = [url for url, text in links(books.get("/ui/calls")) if text == "Hide judges and runs"]
    assert [row["id"] for row in rows(books.get(f"{url}&csv=calls"))] == [app.id]
    assert "Hide judges" not in books.get(url)


@pytest.mark.slow
def test_errors_span_their_table_and_a_phone_shows_every_page_and_cost(books):
    troubles.fill(books.database)
    with serving.chromium() as browser, serving.served(books.config) as origin:
        page = browser.new_page(base_url=origin, viewport={"width": 1280, "height": 800})
        page.goto("/ui/calls?only=errors")
        assert page.locator("#calls .trouble td").first.bounding_box()["width"] > 1000
        page.set_viewport_size({"width": 375, "height": 700})
        page.goto("/ui/tasks")
        assert page.locator("#tasks").bounding_box()["width"] <= page.locator(".scroll").last.bounding_box()["width"]
        assert min(link.bounding_box()["width"] for link in page.locator(".top nav a").all()) >= 44
