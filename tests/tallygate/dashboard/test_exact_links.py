"""A figure's link lists the calls that the figure counts, and no others."""

import html
import re
from datetime import timedelta
from decimal import Decimal

import pytest

from tallygate.accounting.call import Usage
from tallygate.accounting.ledger.selection_text import parse_selection, spell_filter
from tallygate.config import Config
from tallygate.dashboard.messages import Ask
from tallygate.dashboard.site import Site
from tallygate.evaluators.scores.label_store import LabelStore, Task
from tallygate.evaluators.scores.score_store import ScoreStore
from tests.support.books import book, call_at
from tests.tallygate.dashboard import ledgers, troubles
from tests.tallygate.dashboard.test_pages import NOW, judged, rows, words


def links(page, text):
    """Those of the page's own links whose words match."""
    found = re.findall(r'<a [^>]*?href="(/[^"]*)"[^>]*>(.*?)</a>', page.partition("<main>")[2], re.DOTALL)
    return [html.unescape(url) for url, inner in found if re.fullmatch(text, words(inner))]


def listed(books, url, table="calls"):
    return rows(books.get(f"{url}&csv={table}"))


def sizes(books, page, text, table="calls"):
    return {len(listed(books, url, table)) for url in links(page, text) if "?" in url}


def test_a_models_row_leaves_out_the_answers_that_came_under_a_dated_name(books):
    judged(books.database, [True] * 3, request_model="gpt-4o")
    judged(books.database, [False] * 5, request_model="gpt-4o", model=troubles.DATED)
    overview, quality = books.get("/ui"), books.get("/ui/quality")
    assert sizes(books, overview, "3") == sizes(books, overview, r".*gpt-4o: 0.0225 USD") == {3}
    assert sizes(books, quality, "100.0%", "answers") == {3}
    assert sizes(books, quality, "7.50 USD") == {3, 5}
    assert sizes(books, books.get("/ui/savings?by=model"), "3,000") == {3}
    assert sizes(books, books.get("/ui/tasks?by=model"), "3", "tasks") == {3}


def test_a_point_on_a_chart_leads_to_its_answers(books):
    judged(books.database, [True, True, False])
    earlier = [call_at(NOW - timedelta(5), model="o3", sample_probability=1.0) for _ in range(2)]
    book(books.database, earlier)
    ScoreStore(books.database).add([ledgers.score(call.id, call.started_at, "fact_check", True) for call in earlier])
    page = books.get("/ui/quality?tz=Asia/Shanghai")
    for count in (2, 3):
        of_the_day, of_the_model = links(page, rf".* of {count} answers.*")
        assert len(listed(books, of_the_day, "answers")) == len(listed(books, of_the_model, "answers")) == count


@pytest.mark.parametrize("value", ["ann", " ann", "ann\t", " ", '"ann"', '" ann"', '""ann ""', '"', "a=b ", "\u3000安"])
def test_any_value_can_be_spelled_as_a_filter(value):
    assert parse_selection(None, None, None, [spell_filter("user", value)]).filters == {"user": [value]}


def test_a_name_with_a_space_at_its_end_leads_to_its_own_calls(books):
    book(books.database, [call_at(NOW, user=user) for user in ("ann", "ann ", "ann ")])
    page = books.get("/ui?by=user")
    assert sizes(books, page, "2") == {2} and sizes(books, page, "1") == {1}
    assert len(listed(books, "/ui/calls?where=user=+ann+")) == 1


def test_the_caches_saving_leads_to_the_calls_that_made_it(books):
    cached, _ = book(books.database, [call_at(NOW, Usage(4000, 10, 2000)), call_at(NOW)])
    [url] = links(books.get("/ui"), "0.0025 USD")
    [call] = listed(books, url)
    assert call["id"] == cached.id and Decimal(call["cache_savings"]) == Decimal("0.0025")
    assert "A cache changed what these cost." in books.get(url)


def test_what_an_evaluator_did_not_check_is_listed_by_that_evaluator(books):
    judged(books.database, [True] * 4)
    others = book(books.database, [call_at(NOW, sample_probability=1.0) for _ in range(5)])
    ScoreStore(books.database).add([ledgers.score(call.id, call.started_at, "tone", True) for call in others[1:3]])
    with books.database.transaction():
        books.database.insert("_jobs", ("call_id", "due_at"), [(call.id, call.started_at) for call in others[:2]])
    page = books.get("/ui/quality?evaluator=fact_check")
    assert "Waiting for the judge 2" in words(page) and "Not sampled 3" in words(page)
    [waiting], [unchecked] = ([url for url in links(page, count) if url.startswith("/ui/calls")] for count in "23")
    assert {call["id"] for call in listed(books, waiting)} == {call.id for call in others[:2]}
    assert {call["id"] for call in listed(books, unchecked)} == {call.id for call in others[2:]}


def test_a_caps_refusals_leave_out_those_of_other_caps(books):
    by_the_whole = "This call would pass Tallygate's cap of 1 USD in total: 1 USD is spent"
    refused = [troubles.unanswered(NOW, "rejected", 429, "insufficient_quota", by_the_whole, user="ann")]
    book(books.database, refused + [troubles.refused(NOW, "ann") for _ in range(2)])
    caps = [{"amount": 1, "period": "total"}, troubles.CAPS[0]]
    site = Site(Config.model_validate({"database": books.config.database, "caps": caps}), None)
    page = site.answer(Ask("/ui/caps", "")).body.decode()
    assert sizes(books, page, "1 call") == {1} and sizes(books, page, "2 calls") == {2}


def test_tasks_in_two_currencies_are_listed_apart(books):
    in_yuan = [call_at(NOW, pricer=ledgers.PRICER, model="qwen-plus", user="ann") for _ in range(2)]
    book(books.database, [*in_yuan, *(call_at(NOW, user="ann") for _ in range(3)), troubles.refused(NOW, "ann")])
    page = books.get("/ui/tasks?by=user")
    assert sizes(books, page, "2", "tasks") == {2} and sizes(books, page, "3", "tasks") == {3}
    assert "ann free or unpriced" in words(page)


def test_a_task_is_listed_under_its_first_call_as_it_is_counted(books):
    steps = {"a": ["o3", "gpt-4o"], "b": ["gpt-4o", "o3"], "c": ["gpt-4o", "gpt-4o"]}
    for task, models in steps.items():
        book(books.database, [call_at(NOW - timedelta(2 - n), model=name, task=task) for n, name in enumerate(models)])
    of_tasks = [url for url in links(books.get("/ui/tasks?by=model"), r"\d") if "only=latest" in url]
    assert [{task["task"] for task in listed(books, url, "tasks")} for url in of_tasks] == [{"b", "c"}, {"a"}]
    [wider] = links(books.get(of_tasks[1]), "Show those in which any call does")
    assert {task["task"] for task in listed(books, wider, "tasks")} == {"a", "b"}


def test_the_cost_per_1000_leads_to_the_answers_that_it_is_divided_by(books):
    judged(books.database, [True] * 3)
    gpt = {"model": "gpt-4o"}
    timed_out = call_at(NOW, Usage(), "none", outcome="timeout", **gpt)
    unknown = call_at(NOW, Usage(), "none", **gpt)
    failed = troubles.unanswered(NOW, "upstream_error", 500, "error", "Oops", **gpt)
    book(books.database, [timed_out, unknown, failed, troubles.refused(NOW, "ann", **gpt), call_at(NOW, kind="judge")])
    assert timed_out.cost is None
    assert sizes(books, books.get("/ui/quality"), r"7.50\+ USD") == {3}

    in_yuan = call_at(NOW)
    in_yuan.cost, in_yuan.currency = "0.002", "CNY"
    book(books.database, [in_yuan])
    page = books.get("/ui/quality")
    assert sizes(books, page, "7.50 USD") == {3} and sizes(books, page, "2.00 CNY") == {1}


def test_a_saving_says_how_many_calls_it_is_on_and_what_its_link_lists(books):
    cut_off = {"finish_reason": "length"}
    book(books.database, [call_at(NOW, **cut_off), call_at(NOW), call_at(NOW, kind="judge", **cut_off)])
    page = books.get("/ui/savings")
    assert "The saving is on 1 call. List every cut-off or abandoned answer from there" in words(page)
    assert sizes(books, page, "List every .*") == {1} and not links(page, ".*USD.*")
    assert sizes(books, page, "your apps' calls of this period") == {2}


def test_a_models_count_of_labels_leads_to_everyones(books):
    judged(books.database, [True] * 3)
    for (call_id,) in books.database.query("SELECT call_id FROM scores LIMIT 2"):
        LabelStore(books.database).add(Task(call_id, "fact_check"), "pass", "ann")
    [url] = (url for url in links(books.get("/ui/quality"), "2") if "/labels" in url)
    assert len(listed(books, url, "labels")) == 2
