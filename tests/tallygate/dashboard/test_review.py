"""Several people labelling the same answers. The verdicts and labels are scripted."""

import csv
import html
import io
import json
import random
import re
from contextlib import closing
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

import pytest

from tallygate.accounting.database import migrations
from tallygate.accounting.database.connect import open_database
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.ledger.copying import copy_ledger
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.transcript import Message, ToolCall, Transcript
from tallygate.config import Config
from tallygate.dashboard import prose
from tallygate.dashboard.messages import Ask, Viewer
from tallygate.dashboard.pages.call import marked
from tallygate.dashboard.site import Site
from tallygate.evaluators.judges.judged import ONLY_CALLED_TOOLS
from tallygate.evaluators.panel import Seat
from tallygate.evaluators.scores import legible, review_sample
from tallygate.evaluators.scores.label_store import LabelStore, Task
from tallygate.evaluators.scores.quality_report import quality_report
from tallygate.evaluators.scores.questions import Wordings, record_questions
from tallygate.evaluators.scores.score_store import Score, ScoreStore
from tallygate.evaluators.settings import EvaluatorSettings
from tests.support.books import PRICER, book, call_at
from tests.tallygate.dashboard import serving

NOW = datetime.now(UTC)
WEATHER = ToolCall("weather", json.dumps({"city": "北京"}))
MARKDOWN = "# 天气\n\nIt is **sunny**.\n\n- <img src=x> ![a](/a.png) [b](javascript:alert(1))\n\n| a |\n|--:|\n| 1 |"
MESSAGES = [
    Message("system", "Be brief."),
    Message("user", "I live in Beijing."),
    Message("assistant", tool_calls=(WEATHER,)),
    Message("tool", json.dumps({"sky": "晴"})),
    Message("user", "And the weather there?"),
]
TRANSCRIPT = Transcript(MESSAGES, f"<think>Hidden from the judge.</think>{MARKDOWN}")


def judged(database, count, transcript=TRANSCRIPT, evaluator="relevancy", **fields):
    calls = [call_at(NOW - timedelta(seconds=n + 60), sample_probability=1.0, **fields) for n in range(count)]
    book(database, calls, transcript)
    if evaluator:
        score(database, calls, evaluator)
    return calls


def score(database, calls, evaluator, version="v1", at=None, verdict="pass", feedback="", reason=None):
    fields = (evaluator, version, verdict, None, feedback, reason, "judge", None, {})
    ScoreStore(database).add([Score(call.id, *fields, at or call.started_at) for call in calls])


def rubric(database, version, criterion):
    spec = EvaluatorSettings(name="rubric", criterion=criterion)
    record_questions(database, [Seat("rubric", None, version, "judge", False, settings=spec)])


def labels_by_version(database):
    return {total["evaluator_version"]: total["labels"] for total in quality_report(database, Selection(), []).totals}


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())


@pytest.fixture
def visit(books):
    site = Site(books.config, None)

    def visit(url, name="ann", tags=None, status=200, **form):
        body = urlencode(form).encode() if form else None
        reply = site.answer(Ask(*url.partition("?")[::2], body, viewer=Viewer(name, tags or {})))
        assert reply.status == status, reply.body.decode()
        return reply.body.decode("utf-8-sig")

    return visit


def test_the_majority_stands_and_in_a_tie_the_first_label(books):
    [call] = judged(books.database, 1)
    store, task, dice, said = LabelStore(books.database), Task(call.id, "relevancy"), random.Random(1), {}
    for _ in range(60):
        who, label = dice.choice("abcd"), dice.choice(("pass", "fail", None))
        if said.get(who) != label:
            said.pop(who, None)
        if label:
            store.add(task, label, who)
            said[who] = label
        else:
            store.remove(task, who)
        votes = list(said.values())
        standing = [max(votes, key=votes.count)] if votes else []
        assert dict(books.database.query("SELECT reviewer, label FROM reviews")) == said
        assert [label for (label,) in books.database.query("SELECT label FROM labels")] == standing
        assert store.given(Selection(), "relevancy") == [(call.id, label == "pass") for label in standing]
        [total] = quality_report(books.database, Selection(), []).totals
        assert (total["n"], total["labels"]) == (1, len(standing))


def test_a_label_follows_its_question_to_another_judge_but_not_to_another_criterion(books, visit):
    calls = judged(books.database, 1, evaluator=None)
    for day, (version, criterion) in enumerate(
        [("v1", "It is polite."), ("v2", "It is  polite."), ("v3", "It rhymes.")]
    ):
        rubric(books.database, version, criterion)
        score(books.database, calls, "rubric", version, at=f"2999-01-0{day + 1}")
    assert "It is polite." in visit(f"/ui/review?answer={calls[0].id}.v1:rubric")
    visit("/ui/review", status=303, call_id=calls[0].id, evaluator="rubric", version="v1", label="fail")
    assert labels_by_version(books.database) == {"v1": 1, "v2": 1, "v3": 0}
    assert "It rhymes." in visit("/ui/review")
    visit("/ui/review", status=303, call_id=calls[0].id, evaluator="rubric", label="pass")
    assert sorted(books.database.query("SELECT evaluator_version, label FROM reviews")) == [
        ("v1", "fail"),
        ("v3", "pass"),
    ]
    assert LabelStore(books.database).given(Selection(), "rubric") == [(calls[0].id, True)]


def test_an_answer_whose_criterion_is_lost_is_not_offered(books, visit):
    judged(books.database, 1, evaluator="rubric")
    rubric(books.database, "v2", "It rhymes.")
    assert "1 score is judged under an earlier criterion" in words(visit("/ui/review"))


def test_a_label_of_format_1_belongs_to_the_score_that_was_there(books):
    database = books.database
    calls = judged(database, 1, evaluator="rubric")
    score(database, calls, "rubric", "v2", at="2999-01-01")
    with database.transaction():
        database.execute("DROP TABLE reviews")
        database.execute("DROP TABLE _questions")
        database.execute("DELETE FROM _migrations WHERE name = 'reviews'")
        database.execute("INSERT INTO labels VALUES (?, 'rubric', 'fail', '2998-01-01')", [calls[0].id])
    migrations.migrate(database)
    assert labels_by_version(database) == {"v1": 1, "v2": 0}
    LabelStore(database).add(Task(calls[0].id, "rubric", "v1"), "pass", "ann")
    assert dict(database.query("SELECT reviewer, label FROM reviews")) == {"": "fail", "ann": "pass"}


def test_a_label_with_no_name_is_anyones_to_mend(books, visit):
    [call] = judged(books.database, 1)
    visit("/ui/review", name=None, status=303, call_id=call.id, evaluator="relevancy", label="fail")
    fields = dict(
        re.findall(r'type="hidden" name="(call_id|evaluator|of)" value="(\w+)"', visit("/ui/review/labels?only=all"))
    )
    visit("/ui/review", status=303, label="pass", **fields)
    assert books.database.query("SELECT reviewer, label FROM reviews") == [("", "pass")]


def test_a_quick_draw_reaches_old_and_new_answers_alike_and_says_when_it_gave_up(books, visit, monkeypatch):
    monkeypatch.setattr(review_sample, "_CANDIDATES_PER_TASK", 10)
    monkeypatch.setattr(review_sample, "MOST_SEARCHED", 20)
    newer = {call.id for call in judged(books.database, 100)[:50]}
    sample = review_sample.ReviewSample(books.database, Selection(), Wordings(books.database, []), is_quick=True)
    drawn = [task.call_id for _ in range(200) for task in sample.draw(1)]
    assert len(drawn) == 200 and 60 < sum(call_id in newer for call_id in drawn) < 140
    assert "Search them all" in visit("/ui/review?evaluator=other")
    assert "Search them all" not in visit("/ui/review?evaluator=other&whole=1")


def test_a_copy_of_the_ledger_has_each_reviewers_label_and_its_question(books, visit, tmp_path):
    with closing(open_database(Config(database=str(tmp_path / "source.db")).database_location)) as source:
        [call] = judged(source, 1, evaluator="rubric")
        rubric(source, "v1", "It rhymes.")
        for name in ("ann", "bo"):
            LabelStore(source).add(Task(call.id, "rubric"), "pass", name)
        copy_ledger(source, Ledger(books.database, PRICER))
    assert "It rhymes. ann and bo 1 of 1" in words(visit("/ui/review/labels"))


def test_a_row_written_straight_into_labels_still_counts(books):
    [call] = judged(books.database, 1)
    with books.database.transaction():
        books.database.execute("INSERT INTO labels VALUES (?, 'relevancy', 'fail', '2998-01-01')", [call.id])
    assert labels_by_version(books.database) == {"v1": 1}


def test_a_second_reviewer_gets_labelled_answers_and_agreement_waits_for_ten(books, visit):
    calls = judged(books.database, 200)
    store = LabelStore(books.database)
    for number, call in enumerate(calls[:10]):
        store.add(Task(call.id, "relevancy"), "pass" if number < 5 else "fail", "ann")
    hers = {call.id for call in calls[:10]}
    random.seed(1)
    drawn = [re.search(r'name="call_id" value="(\w+)"', visit("/ui/review", "bo"))[1] for _ in range(20)]
    assert 4 <= sum(call_id in hers for call_id in drawn) < 20

    for number, call in enumerate(calls[:10]):
        if number == 9:
            assert "ann and bo 8 of 9 1 too few" in words(visit("/ui/review/labels"))
        store.add(Task(call.id, "relevancy"), "pass" if number < 6 else "fail", "bo")
    page = visit("/ui/review/labels")
    assert "ann and bo 9 of 10 1 90.0% 60%–98% 0.80" in words(page)
    rows = csv.DictReader(io.StringIO(visit("/ui/review/labels?csv=judge")))
    assert [(row["reviewer"], row["agreed"], row["n"]) for row in rows] == [("ann", "5", "10"), ("bo", "6", "10")]
    disputed = html.unescape(re.search(r'href="([^"#]*only=disputed&[^"#]*)', page)[1])
    assert set(re.findall(r"/ui/calls/(\w+)", visit(disputed))) == {calls[5].id}


def test_a_team_lead_sees_and_labels_only_the_teams_answers(books, visit):
    [ours] = judged(books.database, 1, tags={"team": "a"})
    [theirs] = judged(books.database, 1, evaluator="their_check", tags={"team": "b"})
    LabelStore(books.database).add(Task(theirs.id, "their_check"), "pass", "zed")
    lead = {"name": "lead", "tags": {"team": "a"}}
    assert ours.id in visit("/ui/review", **lead)
    for url in ("/ui/review", "/ui/review/labels?only=all", "/ui/review/labels?only=all&csv=labels"):
        assert not re.search(f"{theirs.id}|their_check|zed", visit(url, **lead))
    visit(f"/ui/review?answer={theirs.id}:their_check", status=404, **lead)
    visit("/ui/review", status=404, call_id=theirs.id, evaluator="their_check", label="fail", **lead)


def test_tool_calls_can_be_reviewed(books, visit):
    calls = judged(books.database, 1, Transcript(MESSAGES[:2], "", (WEATHER,)), evaluator=None)
    score(books.database, calls, "relevancy", verdict="unscored", feedback=ONLY_CALLED_TOOLS, reason="not_applicable")
    for url in ("/ui/review", "/ui/review?only=tools"):
        assert 'weather({"city": "北京"})' in words(visit(url))


def test_after_pruning_the_page_says_that_the_text_is_gone(books, visit):
    [call] = judged(books.database, 1, transcript=None)
    assert "1 score is without text, which has been pruned" in words(visit("/ui/review"))
    assert "has been pruned" in visit(f"/ui/review?again={call.id}:relevancy")


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        (r'{"a": "\u5E74\ud83d\ude00", "b": 1.50', '{"a": "年😀", "b": 1.50'),
        (r'"\\u5e74 \ud83d \u202e \u0022"', r'"\\u5e74 \ud83d \u202e \u0022"'),
    ],
)
def test_escapes_are_read_out_unless_that_would_mislead(written, shown):
    assert legible.unescaped(written) == shown


def test_a_sentence_stays_marked_across_markup():
    text = "1. Fine. You get **25\n   days** of `leave`.\n2. Also fine."
    page = prose.rendered(marked(text, ["You get **25\n   days** of `leave`."]))
    assert re.findall("<mark>(.*?)</mark>", page) == ["You get ", "25", "days", " of ", "leave", "."]


def test_any_markdown_gives_only_harmless_tags():
    parts = ["<script>", "<", "[a](javascript:x)", "![a](//x)", "<a:b>", "```", '"', "**", "\n", "\n\n", "# ", "3. "]
    parts += ["|a|\n|:-:|\n", "> ", "&lt;", "[a]: x", "~~", "word", "    ", "---"]
    dice = random.Random(1)
    tags = set()
    for _ in range(500):
        text = "".join(dice.choices(parts, k=12))
        tags |= set(re.findall("</?([^>]*)>", prose.rendered(marked(text, ["word"])) or ""))
    allowed = r'p|br|hr|h4|em|s|strong|mark|code|pre|blockquote|ul|li|ol( start="\d+")?|t(able|head|body|r|h|d)'
    assert {"table", "pre", "mark"} <= tags
    assert [tag for tag in tags if not re.fullmatch(allowed, tag)] == []


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    config = Config.model_validate({"database": str(tmp_path_factory.mktemp("review") / "books.db")})
    with closing(open_database(config.database_location)) as database:
        judged(database, 30)
        with serving.chromium() as browser, serving.served(config) as origin:

            def start(name, **options):
                page = browser.new_page(base_url=origin, **options)
                page.goto("/ui/review")
                page.fill("[name=reviewer]", name)
                page.keyboard.press("Enter")
                page.wait_for_selector("#reviewer")
                return page

            def labels_by(name):
                return dict(database.query("SELECT call_id, label FROM reviews WHERE reviewer = ?", [name]))

            yield start, labels_by


def press(page, key):
    page.wait_for_selector("[value=pass]:enabled")
    with page.expect_navigation():
        page.keyboard.press(key)
    return page.input_value("[name=call_id]")


@pytest.mark.slow
def test_answers_are_labelled_by_keyboard_and_mended_in_a_list(site):
    start, labels_by = site
    page = start(" 小王 ")
    page.clock.install()
    page.clock.pause_at(datetime.now(UTC) + timedelta(hours=1))
    page.goto("/ui/review")
    first = page.input_value("[name=call_id]")
    page.reload()
    assert page.input_value("[name=call_id]") == first
    page.clock.run_for(1000)
    second = press(page, "y")
    page.keyboard.press("y")
    page.go_back()
    assert (page.input_value("[name=call_id]"), page.inner_text("#own-label")) == (first, "you said yes")
    assert labels_by("小王") == {first: "pass"}
    page.go_forward()
    page.clock.resume()
    assert press(page, "s") != second
    assert press(page, "b") == first
    press(page, "N")
    assert (labels_by("小王"), page.inner_text("#labelled")) == ({first: "fail"}, "1 label so far")

    page.click("text=Your labels and agreement")
    page.click("text=Change to yes")
    page.wait_for_selector("text=Change to no")
    assert labels_by("小王") == {first: "pass"}
    page.click("button:text('Remove')")
    page.wait_for_selector("text=0 labels")
    assert labels_by("小王") == {}


@pytest.mark.slow
def test_the_whole_exchange_is_shown_safely_and_nothing_covers_it_on_a_phone(site):
    page = site[0]("ann", viewport={"width": 375, "height": 600})
    shown = page.inner_text("main")
    assert all(text in shown for text in ("Be brief.", "I live in Beijing.", '"北京"', '"晴"', "<img src=x>"))
    assert "Hidden from the judge" not in page.content()
    assert page.inner_text("#answer strong") == "sunny"
    assert page.locator("#answer :is(img, a, [style])").count() == 0
    assert "**sunny**" not in shown
    page.keyboard.press("m")
    assert "**sunny**" in page.inner_text("#answer")
    page.locator("#answer").scroll_into_view_if_needed()
    text = page.locator(".pair").bounding_box()
    assert page.locator("form.ask").bounding_box()["y"] >= text["y"] + text["height"]
    assert page.evaluate("document.documentElement.scrollWidth") == 375


@pytest.mark.slow
def test_without_scripts_the_answer_is_still_in_the_url(site):
    start, labels_by = site
    page = start("bo", java_script_enabled=False)
    page.goto("/ui/review", wait_until="commit")
    page.wait_for_url("**/review?answer=*")
    call_id = page.input_value("[name=call_id]")
    with page.expect_navigation():
        page.click("[value=fail]")
    assert labels_by("bo") == {call_id: "fail"}


def test_the_list_of_labels_shows_an_answers_words_without_its_markdown(books, visit):
    [call] = judged(books.database, 1)
    LabelStore(books.database).add(Task(call.id, "relevancy"), "pass", "ann")
    page = visit("/ui/review/labels")
    assert "天气 It is sunny. <img src=x> ![a](/a.png) [b](javascript:alert(1)) a 1 relevancy" in words(page)
    assert "<img src=x" not in page


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("un**believ**able\n`x`", "unbelievable x"),
        ("```py\na = 1\n```\n> b", "a = 1 b"),
        ("2 * 3 * 4, a_b_c", "2 * 3 * 4, a_b_c"),
        (f"**{'long ' * 9}end**", "long long long long…"),
        ("---", "---"),
        (" \n", ""),
    ],
)
def test_an_excerpt_is_one_line_of_words(source, shown):
    assert prose.excerpt(source, 20) == shown


def test_a_judges_reason_is_listed_without_its_markdown_and_exported_with_it(books, visit):
    calls = judged(books.database, 1, evaluator=None)
    score(books.database, calls, "fact_check", verdict="fail", feedback="Not supported: it is **sunny**.")
    for url in ("/ui/quality", "/ui/quality/answers"):
        assert "Not supported: it is sunny." in words(visit(url))
    assert "**sunny**" in visit("/ui/quality?csv=failures")


def test_second_opinions_are_found_in_every_batch_and_none_is_the_reviewers_own(books, monkeypatch):
    monkeypatch.setattr(review_sample, "_CALLS_AT_ONCE", 2)
    calls, store = judged(books.database, 7), LabelStore(books.database)
    score(books.database, calls[:1], "relevancy", "v2")
    for call in calls:
        store.add(Task(call.id, "relevancy", "v1"), "pass", "bob")
    store.add(Task(calls[0].id, "relevancy", "v2"), "fail", "ann")
    sample = review_sample.ReviewSample(books.database, Selection(), Wordings(books.database, []), reviewer="ann")
    assert {task.call_id for task in sample.draw(20)} == {call.id for call in calls[1:]}
