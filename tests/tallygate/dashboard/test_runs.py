import re
from datetime import UTC, datetime

import pytest

from tallygate.accounting import timestamps
from tallygate.accounting.transcript import ToolCall
from tallygate.evaluators.runs.case_order import natural
from tallygate.evaluators.runs.gate import run_report
from tallygate.evaluators.runs.records import Answer, Attempt, Result, Setup
from tallygate.evaluators.runs.run_store import RunStore
from tests.tallygate.dashboard import ledgers, serving
from tests.tallygate.dashboard.test_quality import add, words

LONG = "员工每年有二十五天带薪年假。" * 60 + "The very end."
TOOL = ToolCall("look_up", '{"city": "\\u5317\\u4eac"}')
COMPARE = "/ui/runs/compare?baseline=a&candidate=b"


def add_run(database, run_id, model, fails=(), cases=12, repeat=1, text=LONG, dataset="leave.yaml"):
    """A case in `fails` fails on its last try."""
    store, attempts = RunStore(database), []
    setup = Setup(dataset, f"{dataset}-1", cases, model, None, "judge", {"fact_check": "v1"}, repeat)
    store.start(run_id, setup)
    for number in range(1, cases + 1):
        asked = {"question": f"Question {number}?"}
        if number == 2:
            parts = [{"type": "text", "text": "And in parts?"}]
            asked = {"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": parts}]}
        for turn in range(1, repeat + 1):
            attempt = Attempt(f"case-{number}", turn, asked, {"reference": "25"}, {}, timestamps.now(), unfinished=None)
            attempt.answer = Answer(f"{model} says: {text}", (TOOL,))
            has_failed = number in fails and turn == repeat
            attempt.results = {"fact_check": Result("fail", 0, ledgers.FEEDBACK) if has_failed else Result("pass", 1)}
            attempts.append(attempt)
            store.save(run_id, attempt)
    store.finish(run_id, run_report(run_id, setup, attempts, 0.9) | {"credentials": {"keys_set": []}})


def case_ids(page):
    return re.findall(r"<h3>.*?<bdi>(.*?)</bdi>", page)


def test_case_ids_sort_as_people_count():
    ids = ["2", "10", "a", "B1", "b02", "b2", "b10", "b10.9", "b10.10", "b" + "9" * 5000, "问题3", "问题12"]
    assert sorted(ids[1::2] + ids[::2], key=natural) == ids


def test_a_run_shows_each_case_once_with_its_question_worst_first(books):
    add_run(books.database, "a", "gpt-4o", {10, 2}, cases=30)
    first, second = books.get("/ui/runs/a"), books.get("/ui/runs/a?page=2")
    order = [2, 10, *(number for number in range(1, 31) if number not in (2, 10))]
    assert case_ids(first) + case_ids(second) == [f"case-{number}" for number in order]
    for text in ("Question 10?", "And in parts?", 'look_up({"city": "北京"})', ledgers.FEEDBACK, "The very end."):
        assert text in words(first)
    assert case_ids(books.get("/ui/runs/a?show=fail")) == ["case-2", "case-10"]
    assert "Be brief." in books.get("/ui/runs/a?case=case-2")
    assert books.get("/ui/runs/a?csv=cases").count("Question ") == 29
    for query, status in (("page=3", 400), ("page=-1", 400), ("show=x", 400), ("case=x", 404)):
        books.get(f"/ui/runs/a?{query}", status)


def test_what_a_list_leaves_out_is_on_the_cases_own_page(books):
    add_run(books.database, "a", "gpt-4o", cases=1, repeat=5, text="x" * 50_000 + "The very end.")
    page = books.get("/ui/runs/a")
    assert len(page) < 20_000 and "Read all 50,026 characters" in page and "All 5 tries" in page
    assert books.get("/ui/runs/a?case=case-1").count("The very end.") == 5


def test_runs_are_picked_by_what_they_were_and_the_baseline_has_the_same_cases(books):
    add_run(books.database, "a", "gpt-4o", cases=2)
    add_run(books.database, "other", "o3", cases=1, dataset="other.yaml")
    add_run(books.database, "b", "mini", {1}, cases=2)
    baseline, candidate = re.findall(r"selected>\d{4}-\d\d-\d\d \d\d:\d\d · (.*?)<", books.get("/ui/runs"))
    assert (baseline, candidate) == ("gpt-4o · leave.yaml · pass, 100.0% · a", "mini · leave.yaml · fail, 50.0% · b")
    assert "does not have the case" in books.get("/ui/runs/compare?baseline=other&candidate=b&show=left_out")


def test_missing_text_has_its_true_reason(books):
    store = RunStore(books.database)
    add_run(books.database, "a", "gpt-4o", cases=2)
    store.forget("a", store.attempts("a")[1])
    store.drop_text(datetime.now(UTC))
    add_run(books.database, "b", "mini", {1}, cases=2)
    assert "question has been pruned (tallygate prune)." in books.get("/ui/runs/a?case=case-1")
    assert "question was forgotten on request (tallygate forget)." in books.get("/ui/runs/a?case=case-2")
    page = words(books.get(COMPARE))
    assert "Question 1?" in page and page.count("has been pruned") == 1
    ledgers.add_run(books.database, "c", "gpt-4o", set(), cases=1, text="")
    page = books.get("/ui/runs/c")
    assert "did not store the question" in page and "answer was empty" in page and "pruned" not in page


@pytest.mark.slow
def test_a_browser_without_scripts_reads_answers_side_by_side_and_pages_through_failures(books):
    add_run(books.database, "a", "gpt-4o", repeat=2)
    add_run(books.database, "b", "mini", {10, 3}, repeat=2)
    add(books.database, "f" * 25 + "e")
    with serving.chromium() as browser, serving.served(books.config) as origin:
        page = browser.new_page(base_url=origin, java_script_enabled=False, viewport={"width": 1280, "height": 800})
        page.goto("/ui/runs")
        page.click("button:text('Compare')")
        assert page.locator(".case h3 a").all_inner_texts() == ["case-3", "case-10"]
        left, right = page.locator(".case").first.locator(".side").all()
        assert left.bounding_box()["y"] == right.bounding_box()["y"]
        assert left.bounding_box()["x"] < right.bounding_box()["x"]
        assert "1 of 2 tries passed" in right.inner_text() and "The very end." not in right.inner_text()
        right.locator(".unfold").first.click()
        assert "The very end." in right.inner_text() and ledgers.FEEDBACK in right.inner_text()

        page.goto("/ui/quality")
        assert "No such model <b>" in page.inner_text(".judge-trouble")
        page.click("[rel=next]")
        page.wait_for_url("**before**")
        assert page.locator("#failures tbody tr").count() == 5
