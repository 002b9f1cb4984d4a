import re
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import httpx2
import openai
import psutil
import pytest

from tallygate.accounting.database.migrations import ledger_id
from tallygate.proxy.limits.last_minute import MINUTE, now_ms
from tallygate.proxy.limits.rate_file import RateFile, account_of
from tests.support import replies
from tests.support.process import HELLO, eventually

# The scripted provider's usual reply uses 1,500 tokens.
CONFIG = {
    "rate_limits": [
        {"requests": 3, "tokens": "4,000", "per": "User"},
        {"requests": 1, "per": "tag:team", "only": "search"},
    ]
}
FEW_TOKENS = replies.chat(usage={"prompt_tokens": 7, "completion_tokens": 3})


@pytest.fixture
def user(request):
    """Each test has an allowance of its own in the shared proxy."""
    return {"x-tallygate-user": re.sub(r"\W", "-", request.node.name)}


def left(reply):
    return tuple(int(reply.headers[f"x-ratelimit-remaining-{unit}"]) for unit in ("requests", "tokens"))


def file_of(proxy):
    [path] = proxy.folder.glob("*/rates-*.bin")
    return RateFile(path.parent, ledger_id(proxy.database))


def used_earlier(proxy, user, ms_ago, requests=0, tokens=0):
    file = file_of(proxy)
    with file:
        file.add(account_of("user", user["x-tallygate-user"]), now_ms() - ms_ago, requests, tokens, now_ms())


def on_a_new_connection(proxy):
    body = {"model": "gpt-4o", "messages": HELLO}
    return httpx2.post(f"{proxy.url}/chat/completions", json=body, verify=False, timeout=30).status_code


def test_a_request_past_the_limit_is_refused_in_openais_form_and_booked(proxy, provider, user):
    provider.script = FEW_TOKENS
    sent = [proxy.chat(headers=user) for _ in range(5)]
    assert [reply.status_code for reply in sent] == [200, 200, 200, 429, 429]
    assert [left(reply) for reply in sent] == [(2, 3990), (1, 3980), (0, 3970), (0, 3970), (0, 3970)]
    assert len(provider.requests) == 3
    first, refused = sent[0], sent[-1]
    assert first.headers["x-ratelimit-limit-requests"] == "3" and first.headers["x-ratelimit-reset-tokens"] == "1m0s"
    assert re.fullmatch(r"\d\d(\.\d+)?s|1m0s", refused.headers["x-ratelimit-reset-requests"])
    assert 30 < int(refused.headers["retry-after"]) <= 60 and "x-should-retry" not in refused.headers
    error = refused.json()["error"]
    assert (error["code"], error["type"]) == ("rate_limit_exceeded", "requests")
    assert "3 requests a minute per user" in error["message"]
    call = proxy.booked(refused)
    assert (call.outcome, call.status, call.error_code) == ("rejected", 429, "rate_limit_exceeded")
    assert proxy.metric("tallygate_rate_limit_refused_total", limit="3 requests a minute per user") >= 2

    assert proxy.chat(headers={"x-tallygate-user": "someone else"}).status_code == 200
    assert proxy.http.get("/v1/models", headers=user).status_code == 200


def test_anthropics_sdk_gets_its_own_headers_and_error(proxy, provider, user, anthropic):
    client = anthropic.Anthropic(base_url=proxy.origin, api_key="k", max_retries=0, default_headers=user)
    ask = {"model": "gpt-4o", "max_tokens": 10, "messages": HELLO}
    headers = client.messages.with_raw_response.create(**ask).headers
    assert headers["anthropic-ratelimit-requests-remaining"] == "2"
    assert headers["anthropic-ratelimit-tokens-remaining"] == "2500"
    assert 50 < (datetime.fromisoformat(headers["anthropic-ratelimit-tokens-reset"]) - datetime.now(UTC)).seconds <= 61
    assert not any(name.startswith("x-ratelimit") for name in headers)
    used_earlier(proxy, user, 0, requests=2)
    with pytest.raises(anthropic.RateLimitError) as refused:
        client.messages.create(**ask)
    assert refused.value.body["error"]["type"] == "rate_limit_error"
    assert refused.value.response.headers["anthropic-ratelimit-requests-remaining"] == "0"


def test_the_sdk_gets_through_by_waiting_once_for_the_slowest_limit(proxy, provider, user):
    client = openai.OpenAI(base_url=proxy.url, api_key="k", max_retries=1, default_headers=user)
    completions = client.chat.completions
    used_earlier(proxy, user, MINUTE - 700, requests=3)
    used_earlier(proxy, user, MINUTE - 1800, tokens=4000)
    assert completions.create(model="gpt-4o", messages=HELLO).usage.total_tokens == 1500
    refused, passed = proxy.calls(2, user=user["x-tallygate-user"])
    assert "4000 tokens a minute" in refused.error_message and passed.outcome == "ok"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", ["chat/completions", "completions", "responses", "messages"])
def test_real_usage_counts_before_the_client_has_its_answer(proxy, provider, user, path, stream):
    body = {"model": "gpt-4o", "messages": HELLO, "prompt": "Hello", "input": "Hello", "stream": stream}
    used_earlier(proxy, user, 0, tokens=1001)
    sent = [proxy.post(f"/v1/{path}", body, user) for _ in range(3)]
    assert [reply.status_code for reply in sent] == [200, 200, 429]
    assert "4001 used" in sent[-1].text


def test_an_output_cap_is_held_while_the_call_runs_and_then_given_back(proxy, provider, user):
    provider.script = [replies.chat_stream("Hello", 0.5, usage={"prompt_tokens": 7, "completion_tokens": 3})]
    with proxy.open_stream(headers=user, max_tokens=3000) as running:
        assert 900 < left(running)[1] < 1000
        assert proxy.chat(headers=user, max_tokens=3000).json()["error"]["type"] == "tokens"
        running.read()
    provider.script = FEW_TOKENS
    assert left(proxy.chat(headers=user, max_tokens=3000)) == (1, 3980)


def test_a_failed_call_counts_as_a_request_and_uses_no_tokens(proxy, provider, user):
    provider.script = replies.error(500)
    assert left(proxy.chat(headers=user, max_tokens=3000)) == (2, 4000)


def test_a_request_larger_than_the_limit_is_told_not_to_wait(proxy, provider, user):
    for refused in (
        proxy.chat(messages="word " * 5200, headers=user),
        proxy.chat(headers=user, max_tokens=4001),
        proxy.chat(headers=user, max_tokens=2100, n=2),
        proxy.post("/v1/embeddings", {"model": "text-embedding-3-small", "input": ["word " * 500] * 11}, user),
    ):
        assert (refused.status_code, refused.headers["x-should-retry"], left(refused)) == (429, "false", (3, 4000))
        assert "retry-after" not in refused.headers and "too large" in refused.json()["error"]["message"]
    assert not provider.requests


@pytest.mark.parametrize(
    ("model", "content"),
    [
        ("gpt-4o", "word " * 3900),
        ("a-model-with-its-own-tokenizer", "word " * 4100),
        ("gpt-4o", [{"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 100_000}}]),
    ],
    ids=["counted", "in doubt", "a picture"],
)
def test_a_request_that_may_fit_is_not_called_too_large(proxy, provider, user, model, content):
    assert proxy.chat(model, [{"role": "user", "content": content}], user).status_code == 200


def test_a_refusal_by_one_limit_uses_nothing_of_the_others(proxy, provider, user):
    search, other = (user | {"x-tallygate-tags": f"team={team}"} for team in ("search", "ads"))
    sent = [proxy.chat(headers=headers) for headers in (search, search, other)]
    assert [(reply.status_code, reply.headers["x-ratelimit-limit-requests"]) for reply in sent] == [
        (200, "1"),
        (429, "1"),
        (200, "3"),
    ]
    assert left(sent[-1]) == (1, 1000)


def test_the_headers_show_whichever_limit_has_less_left_ours_or_the_providers(proxy, provider, user):
    theirs = {"limit_requests": "500", "remaining_requests": "499", "reset_requests": "120ms"}
    theirs |= {"limit_tokens": "30000", "remaining_tokens": "12", "reset_tokens": "6m0s"}
    provider.script = replies.whole(replies.chat_body(), **{f"x_ratelimit_{k}": v for k, v in theirs.items()})
    headers = proxy.chat(headers=user).headers
    shown = [headers[f"x-ratelimit-{name.replace('_', '-')}"] for name in theirs]
    assert shown == ["3", "2", "1m0s", "30000", "12", "6m0s"]


def test_only_a_hash_of_the_user_is_kept(proxy, provider, user):
    used_earlier(proxy, user, 0, requests=2)
    proxy.chat(headers=user)
    name = user["x-tallygate-user"]
    assert name not in proxy.chat(headers=user).text
    stored = file_of(proxy).path.read_bytes()
    assert account_of("user", name) in stored and name.encode() not in stored
    assert name not in str(eventually(lambda: proxy.database.query("SELECT * FROM _rate_news")))


def test_a_process_frozen_with_the_lock_fails_no_call(proxy, provider, user):
    with file_of(proxy):
        sent = [proxy.chat(headers=user) for _ in range(4)]
    assert {(reply.status_code, proxy.booked(reply).flags) for reply in sent} == {(200, ("rate_limit_failed",))}
    assert left(proxy.chat(headers=user)) == (2, 2500)


def test_a_limit_per_key_leaves_out_the_judges_calls(launch, provider):
    evaluation = {"sample_rate": 1, "judge": "the-judge"}
    proxy = launch({"rate_limits": {"requests": 1, "per": "key"}, "evaluation": evaluation}, serve="later")
    keys = [{"x-api-key": proxy.run("keys", "create", name).stdout.strip()} for name in ("one", "two")]
    proxy.start()
    provider.script = replies.chat("yes")
    sent = [proxy.chat(headers=key) for key in keys * 2]
    assert [reply.status_code for reply in sent] == [200, 200, 429, 429]
    assert "x-ratelimit-limit-tokens" not in sent[0].headers
    assert [proxy.scores(reply)["relevancy"].verdict for reply in sent[:2]] == ["pass"] * 2


def test_a_request_counts_once_however_many_attempts_it_has(launch, provider):
    upstream = {"base_url": provider.url, "retry": {"attempts": 3, "backoff": 0.01}}
    proxy = launch({"upstreams": {"main": upstream}, "rate_limits": {"requests": 1, "tokens": 4000}})
    provider.script = [replies.error(503), replies.error(503), replies.chat()]
    reply = proxy.chat(max_tokens=3000)
    assert (reply.status_code, reply.headers["x-tallygate-attempts"], left(reply)) == (200, "3", (0, 2500))
    refused = proxy.chat()
    assert (refused.status_code, left(refused), len(provider.requests)) == (429, (0, 2500), 3)
    assert "x-should-retry" not in refused.headers


def test_a_reload_adds_a_limit_and_changes_it_and_keeps_the_counts(launch):
    proxy = launch()
    proxy.reload(rate_limits={"requests": 1})
    assert [proxy.chat().status_code for _ in range(2)] == [200, 429]
    proxy.reload(rate_limits={"requests": 5})
    assert proxy.chat().headers["x-ratelimit-remaining-requests"] == "3"


def test_without_limits_there_is_no_file_job_or_header(launch):
    proxy = launch()
    assert not any("ratelimit" in name for name in proxy.chat().headers)
    assert not list(proxy.folder.glob("*/rates-*")) and "rate limits" not in proxy.http.get("/healthz").text


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ({"per": "key"}, "`requests`, `tokens` or both"),
        ({"requests": 0}, "requests"),
        ({"tokens": 1, "only": "a"}, "per"),
    ],
)
def test_a_limit_that_makes_no_sense_is_explained(launch, limit, words):
    assert words in launch({"rate_limits": [limit]}, serve=False).mistake("serve")


@pytest.mark.slow
def test_workers_admit_exactly_the_limit_through_a_kill_and_a_restart(launch, provider):
    proxy = launch({"rate_limits": [{"requests": 50}]}, serve="later").start("serve", "--workers", "2")
    eventually(lambda: len(list(proxy.folder.glob("*.journal/*.lock"))) == 2)
    workers = psutil.Process(proxy.process.pid).children()
    workers[0].suspend()
    assert [on_a_new_connection(proxy) for _ in range(10)] == [200] * 10
    workers[1].kill()
    workers[0].resume()
    eventually(lambda: "starting another" in proxy.log and len(psutil.Process(proxy.process.pid).children()) == 2)
    with ThreadPoolExecutor(16) as pool:
        assert Counter(pool.map(on_a_new_connection, [proxy] * 100)) == {200: 40, 429: 60}
    proxy.stop()
    assert proxy.start().chat().status_code == 429


@pytest.mark.slow
def test_replicas_pass_the_limit_only_by_what_they_admit_in_the_last_second(launch, provider):
    config = {"rate_limits": [{"requests": 60}], "journal_dir": "own.journal"}
    first = launch(config)
    replicas = [first, launch(config | {"database": first.location})]
    admitted_at, statuses = [], []
    while statuses[-4:] != [429] * 4:
        sent_at = time.monotonic()
        statuses.append(replicas[len(statuses) % 2].chat().status_code)
        if statuses[-1] == 200:
            admitted_at.append(sent_at)
        time.sleep(0.05)
    assert len(admitted_at) >= 60
    assert admitted_at[-1] - admitted_at[59] < 1

    # A new machine learns of the last minute, even from one that is gone.
    first.stop(signal.SIGKILL)
    late = launch(config | {"database": first.location})
    time.sleep(1)
    assert f"{len(admitted_at)} used" in late.chat().text


def test_limits_hold_and_calls_flow_while_the_database_is_locked(launch, provider):
    proxy = launch({"rate_limits": [{"requests": 3}]})
    with proxy.database.transaction():
        assert [proxy.chat().status_code for _ in range(5)] == [200, 200, 200, 429, 429]
        eventually(lambda: proxy.metric("tallygate_rate_limit_unshared_total"))
    eventually(lambda: proxy.database.query("SELECT 1 FROM _rate_news"))
