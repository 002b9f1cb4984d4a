"""Runs and judges spend the team's money: not a customer's, and not twice."""

import json
import time
from email.utils import formatdate

import pytest

from tallygate.accounting.call import Call
from tallygate.accounting.ledger.double_booking import _is_accounted_for
from tallygate.proxy.upstream.retry_after import seconds_to_wait
from tests.support import replies
from tests.support.example_app import EXAMPLE, example_app
from tests.support.process import HELLO

PRICED_APP = {"models": {"shop": {"price": {"input": 1, "output": 2}}}}


def one_case(project, **fields):
    (project.folder / "cases.jsonl").write_text(json.dumps({"id": "a", "question": "Hello?"} | fields))
    return "cases.jsonl"


def total(project):
    [row] = project.json("report")["totals"]
    return row["cost"], row["prompt_tokens"], row["unpriced_calls"]


@pytest.mark.parametrize(
    ("path", "naming"),
    [
        ("/v1/chat/completions", {"messages": HELLO, "user": "ann"}),
        ("/v1/responses", {"input": "Hello", "safety_identifier": "ann"}),
        ("/v1/messages", {"messages": HELLO, "max_tokens": 9, "metadata": {"user_id": "ann"}}),
    ],
)
def test_a_replay_is_neither_charged_to_the_recorded_customer_nor_refused_by_their_cap(launch, provider, path, naming):
    cap = {"amount": "0.008", "per": "user", "only": "ann"}
    proxy = launch({"evaluation": {"capture_rate": 1}, "caps": [cap], "assumed_output_tokens": 100})
    proxy.booked(proxy.post(path, {"model": "gpt-4o"} | naming))
    proxy.run("eval", "export", "--out", "traffic.jsonl")
    proxy.run("eval", "run", "traffic.jsonl", "--model", "gpt-4o", "--evaluator", "citations", status=None)
    [replay] = proxy.calls(1, kind="eval")
    assert (replay.outcome, replay.user) == ("ok", None) and b"ann" not in provider.last.body
    assert [row["spent"] for row in proxy.json("caps")] == ["0.0075"]


def test_a_judges_call_has_the_tags_of_the_call_that_it_judges_and_not_its_user(launch, provider):
    proxy = launch({"evaluation": {"sample_rate": 1, "judge": "gpt-4o-mini", "evaluators": ["relevancy"]}})
    proxy.scores(proxy.chat(headers={"x-tallygate-tags": "team=search"}, user="ann"))
    [judging] = proxy.calls(1, kind="judge")
    assert (judging.tags, judging.user) == ({"team": "search"}, None)
    rows = proxy.json("report", "--by", "kind", "--where", "tag:team=search")["rows"]
    assert {row["kind"] for row in rows} == {"app", "judge"}


def test_an_app_that_calls_through_the_proxy_is_on_the_books_once(launch, provider):
    provider.script = replies.chat("Every 900 kilometres [workshop.md#1].", model="shop")
    proxy = launch(PRICED_APP)
    with example_app(proxy.url) as app:
        report = proxy.json(
            "eval", "run", EXAMPLE / "cases.yaml", "--target", app, "--evaluator", "citations", status=1
        )
    answers = len(provider.requests)
    assert float(report["cost"]) == pytest.approx(0.002 * answers) and "under its own calls" in report["notes"][-1]
    assert total(proxy) == (report["cost"], 1000 * answers, 0)
    proxy.run("reprice")
    assert total(proxy) == (report["cost"], 1000 * answers, 0)


def test_an_app_that_goes_round_the_proxy_keeps_its_cost(launch, provider):
    provider.script = replies.chat(model="shop")
    project = launch(PRICED_APP, serve=False)
    project.run("eval", "run", one_case(project), "--target", provider.url, "--evaluator", "citations", status=None)
    assert total(project) == ("0.002", 1000, 0)


@pytest.mark.parametrize(
    ("inner", "is_double"),
    [([(30, 5)], True), ([(10, 1), (99, 9), (20, 4)], True), ([(10, 1), (99, 9)], False), ([], False)],
)
def test_only_calls_that_add_up_to_the_apps_usage_account_for_it(inner, is_double):
    def using(prompt, completion):
        return Call("", "", prompt_tokens=prompt, completion_tokens=completion, usage_source="reported")

    assert _is_accounted_for(using(30, 5), [using(*tokens) for tokens in inner]) == is_double


def test_a_run_says_when_its_cost_leaves_something_out(launch, provider):
    provider.script = replies.chat(usage=replies.USAGE | {"hologram_seconds": 3})
    project = launch(serve=False)
    command = ("eval", "run", one_case(project), "--model", "gpt-4o", "--evaluator", "citations")
    report = project.json(*command, status=None)
    assert (report["cost"], report["incomplete_calls"], report["answers"]["cost"]) == ("0.0075", 1, None)
    assert "what has no rate in 1 call" in project.run(*command, status=None).stdout


@pytest.mark.parametrize(
    "error",
    [{"type": "insufficient_quota", "code": None}, {"type": "insufficient_quota", "code": "credit_balance_exhausted"}],
)
@pytest.mark.no_sql
def test_a_run_does_not_retry_an_account_that_has_no_money(launch, provider, error):
    provider.script = replies.whole({"error": error | {"message": "No credit."}}, 429)
    project = launch(serve=False)
    project.run("eval", "run", one_case(project), "--model", "gpt-4o", "--evaluator", "citations", status=1)
    assert len(provider.requests) == 1


def limited_once(seconds, asked_at):
    def script(seen):
        if seen.json["model"] != "gpt-4o-mini":
            return replies.usual(seen)
        asked_at.append(time.monotonic())
        return replies.error(429, retry_after=seconds) if len(asked_at) == 1 else replies.chat("yes")

    return script


@pytest.mark.no_sql
def test_a_runs_judge_waits_as_long_as_the_provider_asks(launch, provider):
    provider.script = limited_once("1.5", asked_at := [])
    project = launch(serve=False)
    project.run("eval", "run", one_case(project, answer="Hi"), "--judge", "gpt-4o-mini", "--evaluator", "relevancy")
    assert asked_at[1] - asked_at[0] >= 1.5


@pytest.mark.slow
def test_live_judges_wait_as_long_as_the_provider_asks(launch, provider):
    provider.script = limited_once("3", asked_at := [])
    evaluators = ["relevancy", {"name": "rubric", "criterion": "It is polite."}]
    proxy = launch({"evaluation": {"sample_rate": 1, "judge": "gpt-4o-mini", "evaluators": evaluators}})
    assert {score.verdict for score in proxy.scores(proxy.chat(), 2).values()} == {"pass"}
    assert asked_at[1] - asked_at[0] >= 3


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "7"}, 7),
        ({"retry-after": "7", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"retry-after": "-3"}, 0),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "soon"}, None),
        ({}, None),
    ],
)
def test_the_ways_to_ask_for_a_pause(headers, seconds):
    assert seconds_to_wait(headers) == seconds


def test_a_pause_can_be_asked_for_by_date():
    assert 3000 < seconds_to_wait({"retry-after": formatdate(time.time() + 3600, usegmt=True)}) <= 3600


def test_a_call_with_a_bad_key_is_not_counted_as_unpriced(launch):
    project = launch(serve="later")
    project.run("keys", "create", "app")
    proxy = project.start()
    assert {proxy.chat(headers={"authorization": "Bearer tg-wrong"}).status_code for _ in range(30)} == {401}
    assert proxy.metric("tallygate_unpriced_calls_total") == 0
