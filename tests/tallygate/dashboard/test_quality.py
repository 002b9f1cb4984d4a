import html
import re
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from tallygate.accounting import timestamps
from tallygate.accounting.transcript import Message, Transcript
from tallygate.config import Config
from tallygate.dashboard.messages import Ask, Viewer
from tallygate.dashboard.pages import judged_answers
from tallygate.dashboard.site import Site
from tallygate.evaluators.judges.escalating import PAST_THE_LIMIT
from tallygate.evaluators.live.job_store import JobStore, Setback
from tallygate.evaluators.live.text_store import prune_text
from tallygate.evaluators.scores.score_store import ScoreStore
from tests.support.books import book, call_at
from tests.tallygate.dashboard import ledgers

TO_JUDGE = Transcript([Message("user", "Hello?")], "Hello.", to_judge=True)
RESULTS = {
    "p": {"verdict": "pass"},
    "f": {"verdict": "fail"},
    "e": {"verdict": "unscored", "reason": "judge_error", "feedback": "No such model <b>"},
    "u": {"verdict": "unscored", "reason": "unreadable", "feedback": "No clear verdict."},
    "?": {"verdict": "unscored", "reason": "uncertain"},
    "n": {"verdict": "unscored", "reason": "not_applicable", "feedback": "There is no context."},
    "d": {"verdict": "unscored", "reason": "skipped_daily_limit"},
    "l": {"verdict": "pass", "escalated": False},
    "L": {"verdict": "pass", "escalated": False, "feedback": f"Supported. {PAST_THE_LIMIT}"},
}


def words(page):
    return " ".join(html.unescape(re.sub("<[^>]+>", "", page)).split())


def ago(seconds):
    return datetime.now(UTC) - timedelta(seconds=seconds)


def add(database, letters, evaluator="fact_check", seconds_ago=0, **fields):
    """One judged call for each letter, the oldest first."""
    moment = ago(seconds_ago)
    calls = book(database, [call_at(moment, sample_probability=0.5, **fields) for _ in letters], ledgers.TRANSCRIPT)
    for number, (call, letter) in enumerate(zip(calls, letters, strict=True)):
        at = timestamps.from_datetime(moment + timedelta(microseconds=number))
        score = ledgers.score(call.id, at, evaluator, False)
        ScoreStore(database).add([msgspec.structs.replace(score, **RESULTS[letter])])
    return calls


def listed(books, url):
    """The calls on all the pages of a list."""
    seen = []
    while url:
        page = books.get(url.partition("#")[0])
        seen += re.findall(r'href="/ui/calls/(\w+)[^"]*"><bdi>', page)
        older = re.search(r'rel="next" href="([^"]+)"', page)
        url = older and html.unescape(older[1])
    return seen


@pytest.mark.parametrize(
    ("letters", "said"),
    [
        ("ppppe", "The judge judge (fact_check) is failing"),
        ("ppuuunn", "no verdict on 3 of the last 5 answers"),
        ("pepepep", "is failing"),
        ("ppdd", "is at its daily limit. Sampled answers are skipped"),
        ("lLl", "The local judge decides alone"),
        ("eeeeep", None),
        ("ppppu", None),
        ("ff????", None),
        ("ddp", None),
    ],
)
def test_a_judge_is_named_while_it_is_in_trouble(books, letters, said):
    add(books.database, letters)
    page = books.get("/ui/quality")
    assert ("notice judge-trouble" in page) == bool(said)
    assert (said or "") in words(page)
    assert ("No such model &lt;b&gt;</pre>" in page) == ("e" in letters and bool(said))


def test_yesterdays_limit_and_a_retired_evaluator_are_no_trouble(books):
    add(books.database, "ddd", seconds_ago=86_400)
    add(books.database, "eee", "old", seconds_ago=2 * 86_400)
    assert "notice judge-trouble" not in books.get("/ui/quality")


def test_a_limit_is_named_before_any_answer_is_skipped(books):
    book(books.database, [call_at(ago(0), kind="judge")])
    for limit, is_spent in ((0.001, True), (5, False)):
        config = Config.model_validate({"database": books.config.database, "evaluation": {"daily_limit": limit}})
        assert (b"is at its daily limit" in Site(config, None).answer(Ask("/ui/quality", "")).body) == is_spent


def test_waiting_answers_tell_no_worker_from_a_hanging_and_a_failing_judge(books):
    jobs = JobStore(books.database)
    book(books.database, [call_at(ago(1))], TO_JUDGE)
    assert "notice judge-trouble" not in books.get("/ui/quality")
    [call] = book(books.database, [call_at(ago(90))], TO_JUDGE)
    assert "No worker is judging the answers. Nothing is being scored, with 2" in words(books.get("/ui/quality"))
    jobs.lease(2)
    assert "The judge is not answering" in words(books.get("/ui/quality"))
    jobs.note(Setback(call.id, "fact_check", "local:default", None, timestamps.now()))
    assert "The judge local:default (fact_check) is not answering" in words(books.get("/ui/quality"))
    jobs.note(Setback(call.id, "fact_check", "local:default", "503: it died on Hello?", timestamps.now()))
    assert "503: it died on Hello?" in books.get("/ui/quality")
    prune_text(books.database, ago(0))
    page = words(books.get("/ui/quality"))
    assert "Hello?" not in page and "removed with the call's text" in page


def test_failures_are_paged_through_and_follow_the_evaluator(books, monkeypatch):
    monkeypatch.setattr(judged_answers, "PAGE_SIZE", 3)
    facts = [call.id for call in add(books.database, "f" * 7)]
    polite = [call.id for call in add(books.database, "ffff", "kind, polite")]
    ScoreStore(books.database).add([ledgers.score(id, timestamps.now(), "kind, polite", False) for id in facts[:2]])
    assert sorted(listed(books, "/ui/quality")) == sorted(facts + polite + facts[:2])
    assert sorted(listed(books, "/ui/quality?evaluator=fact_check")) == sorted(facts)
    assert sorted(listed(books, "/ui/quality?evaluator=kind,+polite")) == sorted(polite + facts[:2])
    assert 'name="before"' not in books.get("/ui/quality?before=2000,a,b,c")
    assert "not a place" in books.get("/ui/quality?before=x", 400)
    assert "verdict cannot be" in books.get("/ui/quality/answers?verdict=x", 400)


def test_each_call_has_one_fate_and_each_count_leads_to_its_answers(books):
    add(books.database, "nnn??ffppppp")
    add(books.database, "f", forced=True)
    book(books.database, [call_at(ago(0))], TO_JUDGE)
    others = [{}] * 4 + [{"kind": "judge"}] + [{"outcome": "upstream_error", "billable": False}] * 2
    book(books.database, [call_at(ago(0), **fields) for fields in others])
    fates = books.get("/ui/quality?csv=coverage").splitlines()[1:]
    assert [int(line.split(",")[-2]) for line in fates] == [7, 3, 2, 1, 1, 2, 4]
    page = books.get("/ui/quality")
    assert "checked 35.0% of your apps' 20 calls" in words(page)
    counts = re.findall(r'href="(/ui/quality/answers[^"]+)">(?:<bdi>)?(\d+)[ <]', page)
    assert len(counts) >= 10
    for url, count in counts:
        assert len(listed(books, html.unescape(url))) == int(count), url


def test_a_pruned_reason_is_not_blamed_on_the_judge(books):
    add(books.database, "f", seconds_ago=5)
    prune_text(books.database, ago(0))
    page = words(books.get("/ui/quality"))
    assert "Its text has been pruned" in page and "gave no reason" not in page


def test_a_team_lead_sees_nothing_of_others_or_of_the_whole_proxy(books):
    [own] = add(books.database, "f", tags={"team": "a"})
    others = add(books.database, "fe", "theirs", tags={"team": "b"})
    ledgers.add_run(books.database, "a", "gpt-4o", set(), cases=1)
    site = Site(books.config, None)

    def get(url):
        return site.answer(Ask(*url.partition("?")[::2], viewer=Viewer("lead", {"team": "a"})))

    for url in ("/ui/quality", "/ui/quality?csv=failures", "/ui/quality/answers", "/ui/quality/answers?csv=answers"):
        page = get(url).body.decode()
        assert own.id in page
        assert not any(secret in page for secret in ("theirs", "No such model", *(call.id for call in others)))
    for url in ("/ui/runs", "/ui/runs?csv=runs", "/ui/runs/a?csv=cases", "/ui/runs/compare?baseline=a&candidate=a"):
        assert get(url).status == 404
