"""Retries and fallbacks, through the real process."""

import socket
import time

import openai
import pytest

from tests.support import replies
from tests.support.process import HELLO, eventually

QUICK = {"attempts": 3, "backoff": 0.01, "max_wait": 1}
CALLERS_KEY = {"authorization": "Bearer sk-callers-own", "openai-organization": "org-1", "x-goog-api-key": "abc"}


@pytest.fixture
def start(launch, provider, second_provider):
    def start(main=None, spare=None, **config):
        second_provider.reset()
        upstreams = {
            "main": {"base_url": provider.url, "provider": "openai", "retry": QUICK} | (main or {}),
            "spare": {"base_url": second_provider.url, "provider": "openai", "api_key_env": "SPARE"} | (spare or {}),
        }
        return launch({"upstreams": upstreams} | config, {"SPARE": "sk-spare"})

    return start


def to_spare(model=None, **more):
    return {"fallback": [{"upstream": "spare", "model": model}], "rest": {"after": 1000}} | more


def attempts(proxy, reply):
    last = proxy.booked(reply)
    return [call for call in proxy.calls() if call.request_id == last.request_id]


def test_each_attempt_is_a_row_and_the_sdk_is_told_not_to_start_over(start, provider):
    proxy = start()
    provider.script = [replies.error(500), replies.error(429, retry_after_ms="300"), replies.chat()]
    began = time.monotonic()
    reply = proxy.chat()
    assert time.monotonic() - began >= 0.3
    assert (reply.status_code, reply.headers["x-tallygate-attempts"]) == (200, "3")
    assert "x-should-retry" not in reply.headers
    assert [(call.attempt, call.status, call.cost, call.flags) for call in attempts(proxy, reply)] == [
        (1, 500, "0", ("retried",)),
        (2, 429, "0", ("retried",)),
        (3, 200, "0.0075", ()),
    ]

    provider.reset()
    provider.script = lambda seen: replies.error(503, x_should_retry="true")
    with openai.OpenAI(base_url=proxy.url, api_key="sk-x") as client, pytest.raises(openai.InternalServerError):
        client.chat.completions.create(model="gpt-4o", messages=HELLO)
    assert len(provider.requests) == 3
    proxy.calls(6)
    [total] = proxy.json("report", "latency")["totals"]
    assert (total["error_rate"], total["requests"], total["request_error_rate"]) == (5 / 6, 2, 0.5)
    assert "retries" in proxy.run("report", "latency").stdout


@pytest.mark.sql
def test_listings_and_pages_tell_attempts_from_requests(start, provider):
    proxy = start(to_spare(retry=None), cache=True)
    provider.script = [replies.error(503), replies.chat()]
    failed, mended = attempts(proxy, proxy.chat())
    proxy.chat()
    proxy.booked(proxy.chat())
    for listing in (proxy.run("calls").stdout, proxy.http.get("/ui/calls").text):
        assert all(word in listing for word in ("retried", "fallback", "cached"))
    assert "After retries, <b>0.0%</b> of requests failed" in proxy.http.get("/ui").text
    for call, other in ((failed, mended), (mended, failed)):
        assert f'href="/ui/calls/{other.id}' in proxy.http.get(f"/ui/calls/{call.id}").text


def test_what_is_retried_and_what_falls_back(start, provider, second_provider):
    proxy = start(to_spare(timeouts={"first_byte": 0.3}))
    spent = replies.whole({"error": {"type": "insufficient_quota", "code": "credit_balance_exhausted"}}, 429)
    for failure, at_main, at_spare in [
        (replies.error(529), 3, 1),
        (replies.error(408), 3, 1),
        (replies.error(400, x_should_retry="true"), 3, 1),
        (replies.error(500, x_should_retry="false"), 1, 1),
        (replies.error(429, retry_after="60"), 1, 1),
        (spent, 1, 1),
        (replies.error(400, "You have reached your specified API usage limits."), 1, 1),
        (replies.Reply(replies.CUT), 1, 1),
        (replies.chat(delay=2), 1, 1),
        (replies.error(400), 1, 0),
        (replies.error(401), 1, 0),
    ]:
        provider.reset()
        second_provider.reset()
        provider.script = lambda seen, failure=failure: failure
        reply = proxy.chat()
        assert (len(provider.requests), len(second_provider.requests)) == (at_main, at_spare), failure
        assert reply.status_code == (200 if at_spare else failure.status)
        first = attempts(proxy, reply)[0]
        assert (first.usage_source == "estimated") == (failure.status == 200)


def test_a_stream_is_retried_only_before_its_first_byte(start, provider, second_provider):
    proxy = start(to_spare())
    provider.script = [replies.error(503), replies.stream(replies.chunk("Hel"), 0.05, replies.CUT)]
    with openai.OpenAI(base_url=proxy.url, api_key="sk-x") as client:
        stream = client.chat.completions.create(model="gpt-4o", messages=HELLO, stream=True)
        assert next(stream).choices[0].delta.content == "Hel"
        with pytest.raises(Exception, match=r"(?i)incomplete|closed|connection"):
            list(stream)
    assert [call.outcome for call in proxy.calls(2)] == ["upstream_error"] * 2
    assert (len(provider.requests), second_provider.requests) == (2, [])


def test_a_failure_behind_a_200_is_mended_while_the_app_has_had_nothing(start, provider, second_provider):
    proxy = start(to_spare(timeouts={"first_byte": 0.3}))
    overloaded = replies.event({"type": "error", "error": {"type": "overloaded_error"}}, named=True)
    for path in ("/v1/chat/completions", "/v1/messages"):
        for failure, at_main in [
            (replies.stream(0.02, replies.CUT), 1),
            (replies.stream(2), 1),
            (replies.stream(), 1),
            (replies.Reply(b"<h1>Down for maintenance</h1>", headers={"Content-Type": "text/html"}), 1),
            (replies.stream(0.02, overloaded), 3),
            (replies.whole({"type": "error", "error": {"code": 502}}), 3),
        ]:
            provider.reset()
            provider.script = failure
            reply = proxy.post(path, {"model": "gpt-4o", "messages": HELLO, "stream": True})
            assert (len(provider.requests), reply.headers["x-tallygate-fallback"]) == (at_main, "spare"), failure
            assert "Hello" in reply.text and "error" not in reply.text
            assert [call.outcome == "ok" for call in attempts(proxy, reply)] == [False] * at_main + [True]

    provider.script = second_provider.script = replies.stream(overloaded)
    reply = proxy.post("/v1/messages", {"model": "gpt-4o", "messages": HELLO, "stream": True})
    assert (reply.content, reply.headers["x-tallygate-attempts"]) == (overloaded, "4")
    assert proxy.booked(reply).error_code == "overloaded_error"

    provider.script = replies.stream(replies.event({"error": {"code": "content_filter"}}))
    assert proxy.chat(stream=True).headers["x-tallygate-attempts"] == "1"
    provider.script = replies.whole(replies.response_body("", "failed", error={"code": "server_error"}))
    assert proxy.http.get("/v1/responses/resp_1").headers["x-tallygate-attempts"] == "1"


@pytest.mark.parametrize("body", [b"", b"<h1>Down for maintenance</h1>"])
def test_a_200_that_is_no_reply_falls_back_and_counts_towards_a_rest(start, provider, body):
    proxy = start(to_spare(rest={"after": 2}))
    provider.script = replies.Reply(body)
    paths = ("/v1/chat/completions", "/v1/messages", "/v1/responses")
    answers = [proxy.post(path, {"model": "gpt-4o", "messages": HELLO}) for path in paths]
    assert all("Hello" in answer.text for answer in answers) and len(provider.requests) == 2
    booked = [(call.outcome, call.cost) for call in attempts(proxy, answers[0])]
    assert booked == [("upstream_error", None), ("ok", "0.0075")]


def test_a_fallback_with_a_wrong_key_or_model_does_not_end_the_search(start, provider, second_provider):
    fallbacks = [{"upstream": "spare", "model": "retired"}, {"upstream": "spare"}]
    proxy = start(to_spare(fallback=fallbacks, retry=None), {"retry": QUICK, "rest": {"after": 1000}})
    provider.script = replies.error(503)
    for status in (401, 403, 404):
        second_provider.script = [replies.error(status), replies.chat()]
        assert [call.status for call in attempts(proxy, proxy.chat())] == [503, status, 200]
    for message in (
        "API key not valid. Please pass a valid API key.",
        "API key expired. Please renew the API key.",
        "Incorrect API key provided: xa***.",
        "The provided model identifier is invalid.",
        "Your credit balance is too low to access the Anthropic API.",
    ):
        error = {"error": {"code": 400, "message": message}}
        for body in (error, [error]):
            second_provider.script = [replies.whole(body, 400), replies.chat()]
            assert [call.status for call in attempts(proxy, proxy.chat())] == [503, 400, 200]
    second_provider.script = [replies.error(400, "The temperature is not valid."), replies.chat()]
    assert [call.status for call in attempts(proxy, proxy.chat())] == [503, 400]


@pytest.mark.parametrize(("spare", "authorization"), [({}, "Bearer sk-spare"), ({"api_key_env": None}, None)])
def test_a_fallback_has_its_own_key_model_and_price(start, provider, second_provider, spare, authorization):
    proxy = start(to_spare("gpt-4o-mini", retry=None), spare)
    provider.script = lambda seen: replies.error(503)
    second_provider.script = lambda seen: replies.chat(model="gpt-4o-mini")
    reply = proxy.post("/v1/chat/completions?key=abc&a=1", {"model": "gpt-4o", "messages": HELLO}, CALLERS_KEY)
    seen = second_provider.last
    assert (seen.json["model"], seen.headers.get("authorization")) == ("gpt-4o-mini", authorization)
    assert not {"openai-organization", "x-goog-api-key"} & {name.lower() for name in seen.headers}
    assert seen.target.endswith("?a=1")
    call = proxy.booked(reply)
    assert (call.upstream, call.request_model, call.cost) == ("spare", "gpt-4o-mini", "0.00045")
    assert (call.flags, reply.headers["x-tallygate-fallback"]) == (("fallback",), "spare")

    proxy.post("/openai/deployments/big/chat/completions", {"messages": HELLO})
    assert "/deployments/gpt-4o-mini/" in second_provider.last.path and "model" not in second_provider.last.json


def test_a_fallback_that_cannot_serve_the_request_is_passed_over(start, provider, second_provider):
    proxy = start(to_spare("tiny", retry=None), models={"tiny": {"context_window": 100}})
    provider.script = lambda seen: replies.error(503)
    failed = [
        proxy.chat(messages="word " * 500),
        proxy.post("/v1/responses", {"model": "gpt-4o", "input": "Go on", "previous_response_id": "resp_1"}),
        proxy.post("/v1/embeddings", {"model": "text-embedding-3-small", "input": "a"}),
        proxy.post("/v1/batches", {"input_file_id": "file-1"}),
    ]
    assert proxy.chat().status_code == 200
    key = proxy.run("keys", "create", "narrow", "--models", "gpt-4o").stdout.strip()
    failed.append(proxy.chat(headers={"authorization": f"Bearer {key}"}))
    assert [(reply.status_code, reply.headers["x-tallygate-attempts"]) for reply in failed] == [(503, "1")] * 5
    assert len(second_provider.requests) == 1


def test_a_call_never_falls_back_to_another_api(start, provider, second_provider):
    proxy = start(to_spare("gpt-4o", retry=None, provider="anthropic"))
    provider.script = lambda seen: replies.error(529)
    assert proxy.post("/v1/messages", {"model": "claude-sonnet-4-5", "messages": HELLO}).status_code == 529
    assert second_provider.requests == []


@pytest.mark.sql
def test_each_fallback_must_fit_under_the_caps(start, provider, second_provider):
    fallbacks = [{"upstream": "spare", "model": "o1-pro"}, {"upstream": "spare", "model": "gpt-4o-mini"}]
    proxy = start({"fallback": fallbacks, "retry": None}, caps=[{"amount": 0.05, "period": "total"}])
    provider.script = lambda seen: replies.error(503)
    reply = proxy.chat(max_tokens=1000)
    assert [(call.request_model, call.outcome) for call in attempts(proxy, reply)] == [
        ("gpt-4o", "upstream_error"),
        ("o1-pro", "rejected"),
        ("gpt-4o-mini", "ok"),
    ]
    assert len(second_provider.requests) == 1


@pytest.mark.parametrize("stream", [False, True])
def test_the_app_hears_the_providers_failure_when_a_cap_refuses_the_last_fallbacks(
    start, provider, second_provider, stream
):
    fallbacks = [{"upstream": "spare", "model": "o1-pro"}] * 2
    main = {"fallback": fallbacks, "retry": None, "timeouts": {"first_byte": 0.3}}
    proxy = start(main, caps=[{"amount": 0.05, "period": "total"}])
    for failure, status, words in [
        (replies.whole({"error": {"message": "We are down."}}, 503), 503, "We are down."),
        (replies.whole({}, delay=5), 504, "main"),
    ]:
        provider.script = [failure]
        reply = proxy.chat(max_tokens=1000, stream=stream)
        assert (reply.status_code, reply.headers["x-should-retry"]) == (status, "false")
        assert words in reply.json()["error"]["message"] and "x-tallygate-fallback" not in reply.headers
        eventually(lambda reply=reply: len(attempts(proxy, reply)) == 3)
        failed, *refused = attempts(proxy, reply)
        assert (failed.id, failed.status) == (reply.headers["x-tallygate-call-id"], status)
        assert [(call.outcome, call.status) for call in refused] == [("rejected", 429)] * 2
    assert not second_provider.requests
    [total] = proxy.json("report", "latency")["totals"]
    assert (total["calls"], total["errors"], total["requests"], total["failed_requests"]) == (2, 2, 2, 2)


def test_a_failing_upstream_rests_and_is_probed(start, provider):
    proxy = start(to_spare(rest={"after": 4, "seconds": 1}))
    provider.script = lambda seen: replies.error(503)
    assert [proxy.chat().headers["x-tallygate-attempts"] for _ in range(3)] == ["4", "2", "1"]
    assert proxy.metric("tallygate_upstream_resting", upstream="main") == 1
    provider.reset()
    eventually(lambda: "x-tallygate-fallback" not in proxy.chat().headers)
    assert "x-tallygate-fallback" not in proxy.chat().headers and "answers again" in proxy.log


def test_an_upstream_that_is_down_is_retried_and_a_client_that_leaves_ends_the_retries(start):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        proxy = start({"base_url": url, "retry": {"attempts": 2, "backoff": 0.6}})
        reply = proxy.chat()
        assert (reply.status_code, reply.headers["x-should-retry"]) == (502, "false")
        client = openai.OpenAI(base_url=proxy.url, api_key="k", timeout=0.15, max_retries=0)
        with client, pytest.raises(openai.APITimeoutError):
            client.chat.completions.create(model="gpt-4o", messages=HELLO)
        time.sleep(0.7)
        assert [call.attempt for call in proxy.calls(3)] == [1, 2, 1]


@pytest.mark.parametrize(
    ("fallback", "mend"),
    [("nowhere", "use one of main, hosted"), ("main", "name another `model`"), ("hosted", "give it an api_key_env")],
)
def test_a_fallback_that_could_never_work_is_refused_at_the_start(launch, provider, fallback, mend):
    main = {"base_url": provider.url, "fallback": [{"upstream": fallback}]}
    hosted = {"base_url": "https://api.mistral.ai/v1", "read_model_list": False, "http_proxy": provider.url}
    project = launch({"upstreams": {"main": main, "hosted": hosted}}, serve="later")
    assert mend in " ".join(project.run("serve", status=2).stderr.split())
