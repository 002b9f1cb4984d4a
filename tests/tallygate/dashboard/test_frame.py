"""What all pages share: periods, zones, the filter's form, the menus' tags and the legends."""

import html
import re
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl

import pytest

from tallygate.accounting.call import Usage
from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger import tag_search
from tallygate.accounting.ledger.selection_text import parse_selection
from tallygate.dashboard.address import Address
from tallygate.dashboard.messages import Ask, Viewer
from tallygate.dashboard.site import Site
from tallygate.dashboard.tables import Cell, Column, Table
from tallygate.dashboard.visit import Visit
from tests.support.books import book, call_at
from tests.tallygate.dashboard.test_pages import NOW, words


@pytest.fixture(scope="module")
def ask(full):
    site = Site(full.config, None)
    return lambda url, **more: site.answer(Ask(*url.partition("?")[::2], **more))


def selection_of(query):
    visit = Visit(None, None, Address.parse("/ui", query))
    # A Thursday. In Shanghai it is already Friday, and the next year.
    visit.now = datetime(2026, 12, 31, 20, tzinfo=UTC)
    return visit.selection


@pytest.mark.parametrize(
    ("query", "since", "until"),
    [
        ("period=1h", "2026-12-31T19:00Z", None),
        ("period=last+hour", "2026-12-31T19:00Z", None),
        ("period=24h", "2026-12-30T20:00Z", None),
        ("period=yesterday", "2026-12-30T00:00Z", "2026-12-31T00:00Z"),
        ("period=last-week", "2026-12-21T00:00Z", "2026-12-28T00:00Z"),
        ("period=this-month", "2026-12-01T00:00Z", None),
        ("period=Last_Month&tz=+08:00", "2026-12-01T00:00+08:00", "2027-01-01T00:00+08:00"),
        ("period=last-month&tz=America/New_York", "2026-11-01T00:00-04:00", "2026-12-01T00:00-05:00"),
        ("period=last-year&tz=UTC+8", "2026-01-01T00:00+08:00", "2027-01-01T00:00+08:00"),
        ("period=today&tz=Etc/GMT+5", "2026-12-31T00:00-05:00", None),
        ("since=last-month&until=this+month", "2026-11-01T00:00Z", "2026-12-01T00:00Z"),
        ("since=2026-06-01T08:00+08:00&until=2026-06-02+08:00:30+0530", "2026-06-01T00:00Z", "2026-06-02T02:30:30Z"),
        ("since=2026-06-01+08:00&until=2026-06-02+08:00++08:00", "2026-06-01T08:00Z", "2026-06-02T00:00Z"),
    ],
)
def test_a_link_selects_the_time_that_it_names(query, since, until):
    found = selection_of(query)
    assert (found.since, found.until) == (datetime.fromisoformat(since), until and datetime.fromisoformat(until))


@pytest.mark.parametrize(
    ("path", "mistake"),
    [
        ("/ui", "where=modl=x"),
        ("/ui/savings", "where=model!=x"),
        ("/ui/tasks", "where=day=2026-06-01"),
        ("/ui/quality", "since=<b>soon"),
        ("/ui/review", "period=1y"),
        ("/ui/calls", "only=x"),
        ("/ui", "stack=day"),
    ],
)
def test_a_mistake_keeps_every_setting_in_a_form_and_names_no_flag(ask, path, mistake):
    query = f"where=user=ann&tz=Asia/Tokyo&by=user&{mistake}"
    reply = ask(f"{path}?{query}")
    page = reply.body.decode()
    fields = re.findall(r'<input name="(\w+)" value="([^"]+)"', page)
    assert reply.status == 400 and "--" not in words(page) and "<b>soon" not in page
    assert {(name, html.unescape(value)) for name, value in fields} == set(parse_qsl(query))
    assert 'href="/ui/calls?where=user%3Dann&amp;tz=Asia%2FTokyo"' in page


@pytest.mark.parametrize(("condition", "flag"), [("model!=x", "--where"), ("day=2026-06-01", "--since")])
def test_the_command_line_still_hears_of_its_flags(condition, flag):
    with pytest.raises(UserError, match=flag):
        parse_selection(None, None, None, [condition])


def test_a_remembered_zone_goes_into_the_url_and_never_changes_a_link_that_has_its_own_times(ask):
    cookies = {"tallygate_tz": "UTC%2B08%3A00"}
    assert ask("/ui/calls?period=7d", cookies=cookies).headers["Location"] == "/ui/calls?period=7d&tz=UTC%2B08:00"
    for query in ("tz=UTC", "tz=Asia/Tokyo", "since=2026-06-01"):
        theirs = ask(f"/ui/calls?{query}", cookies=cookies)
        assert theirs.status == 200 and "Set-Cookie" not in theirs.headers and b"UTC+08" not in theirs.body
    assert b"period=yesterday&amp;tz=UTC" in ask("/ui/calls").body
    assert ask("/ui/calls", cookies={"tallygate_tz": "Mars"}).status == 200
    assert "Asia%2FTokyo" in ask("/ui/calls?tz=asia/tokyo").headers["Set-Cookie"]
    assert "Set-Cookie" not in ask("/ui/calls?tz=Mars&was_tz=UTC").headers
    assert "Set-Cookie" not in ask("/ui/calls?tz=Asia/Tokyo&was_tz=Asia/Tokyo", cookies=cookies).headers
    assert "tallygate_tz=UTC;" in ask("/ui/calls?tz=&was_tz=Asia/Tokyo", cookies=cookies).headers["Set-Cookie"]


def test_menus_offer_the_periods_tags_and_only_the_viewers(books, monkeypatch):
    ages = {"minutes": timedelta(minutes=2), "hours": timedelta(hours=3), "weeks": timedelta(days=20)}
    book(books.database, [call_at(NOW - age, tags={"team": "a", name: "1"}) for name, age in ages.items()])
    book(books.database, [call_at(NOW, tags={"team": "b", "secret": "1"})])

    def visit(query, **tags):
        return Visit(books.config, books.database, Address.parse("/ui", query), Viewer("lead", tags))

    assert visit("period=1h").tag_dimensions == ["tag:minutes", "tag:secret", "tag:team"]
    assert visit("until=2d").tag_dimensions == ["tag:team", "tag:weeks"]
    offered = visit("period=all", team="a").filters_offered
    assert {"tag:weeks=", "tag:team=a"} <= set(offered) and not {"tag:secret=", "tag:team=b"} & set(offered)
    assert "too many tags" not in books.get("/ui/calls")
    monkeypatch.setattr(tag_search, "MOST_ROWS", 2)
    assert "too many tags" in books.get("/ui/calls")


@pytest.mark.parametrize(
    ("cell", "signs"),
    [
        (Cell("~2.968+ USD"), ["~", "+"]),
        (Cell("2.968+* CNY"), ["+", "*"]),
        (Cell("0.50 USD + ~2.00 CNY"), ["~"]),
        (Cell("~1,200"), ["~"]),
        (Cell("~40%"), []),
        (Cell("unpriced"), ["unpriced"]),
        (Cell("3.1%", note="2.0%–6.9%"), ["low–high"]),
        (Cell("2.968 USD"), []),
    ],
)
def test_a_table_explains_the_marks_that_it_shows_and_no_others(cell, signs):
    columns = [
        Column("Model", lambda _: "~1* USD", "name"),
        Column("Cost", lambda _: cell),
        Column("n", lambda _: "166", is_minor=True),
    ]
    table = Table("costs", (), [{}], columns)
    assert [term.sign for term in table.terms()] == [*signs, "n"]
    assert [term.sign for term in table.terms(on_a_phone=True)] == signs


@pytest.mark.parametrize("path", ["/ui", "/ui/calls", "/ui/tasks"])
def test_a_mark_is_explained_under_its_table(books, path):
    book(books.database, [call_at(NOW, Usage(1000, 500), "estimated")])
    assert re.search(r'</table>\s*</div>\s*<ul class="terms".*\s*<li><b>~</b> includes estimated', books.get(path))
