"""The exact-match cache."""

import asyncio
import itertools
from contextlib import suppress
from decimal import Decimal

import httpx2
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tallygate.accounting import timestamps
from tallygate.accounting.call import Call
from tallygate.accounting.ledger.forgotten import Notice
from tallygate.proxy.settings import CacheSettings
from tallygate.proxy.upstream.cache.store import Answer, AnswerStore
from tests.support import replies
from tests.support.process import FAST_CLOCK, eventually

CONFIG = {"cache": {"max_mb": 1}}
CHAT = "/v1/chat/completions"
_numbers = itertools.count()


def fresh():
    """A question that no other test asks."""
    return [{"role": "user", "content": f"Question {next(_numbers)}"}]


def is_hit(reply):
    return reply.headers.get("x-tallygate-cache") == "hit"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("path", "field"), [(CHAT, "messages"), ("/v1/responses", "input"), ("/v1/messages", "messages")]
)
def test_a_repeat_gets_the_same_bytes_and_costs_nothing(proxy, provider, path, field, stream):
    body = {"model": "gpt-4o", field: fresh(), "stream": stream}
    first, second = proxy.post(path, body), proxy.post(path, dict(reversed(body.items())))
    assert (is_hit(first), is_hit(second), len(provider.requests)) == (False, True, 1)
    assert (second.content, second.headers["content-type"]) == (first.content, first.headers["content-type"])
    paid, hit = proxy.booked(first), proxy.booked(second)
    assert (hit.outcome, hit.flags, hit.cost, hit.total_tokens, hit.stream) == ("ok", ("cache_hit",), "0", None, stream)
    assert (hit.cache_savings, hit.currency, second.headers["x-tallygate-cost"]) == (paid.cost, "USD", "0 USD")


def test_the_sdk_hits_at_once_with_streams_and_embeddings(proxy, provider):
    client = openai.OpenAI(base_url=proxy.url, api_key="sk-a")
    for _ in range(10):
        asked = {"model": "gpt-4o", "messages": fresh(), "stream": True}
        assert list(client.chat.completions.create(**asked)) == list(client.chat.completions.create(**asked))
    vectors = [client.embeddings.create(model="text-embedding-3-small", input="a") for _ in range(2)]
    assert vectors[0] == vectors[1] and len(provider.requests) == 11


@pytest.mark.parametrize(
    "header",
    ["authorization", "x-api-key", "api-key", "cookie", "openai-project", "anthropic-beta", "x-gateways-secret"],
)
def test_no_answer_crosses_credentials_or_options(proxy, provider, header):
    asked = fresh()
    hits = [is_hit(proxy.chat(messages=asked, headers={header: value})) for value in "abab"]
    assert hits == [False, False, True, True] and not is_hit(proxy.chat(messages=asked))


def test_the_request_must_be_the_same_but_not_who_it_is_for(proxy, provider):
    body = {"model": "gpt-4o", "messages": fresh()}
    proxy.post(CHAT, body)
    others = [proxy.post(CHAT, body | change) for change in ({"temperature": 0}, {"model": "o3"}, {"stream": True})]
    assert not any(map(is_hit, [*others, proxy.post(f"{CHAT}?key=b", body), proxy.post(f"/v1/x{CHAT[3:]}", body)]))
    headers = {"x-tallygate-user": "u", "traceparent": f"00-{'1' * 32}-{'2' * 16}-01", "x-stainless-retry-count": "1"}
    hit = proxy.booked(proxy.post(CHAT, body | {"tallygate": {"tags": {"a": "b"}}}, headers))
    assert (hit.flags, hit.user, hit.tags) == (("cache_hit",), "u", {"a": "b"})


def test_no_cache_asks_anew_and_no_store_leaves_no_trace(proxy, provider):
    provider.script, asked = [replies.chat(text) for text in "abc"], fresh()
    controls = ["", "max-age=60, No-Cache", "", "no-store", ""]
    answers = [proxy.chat(messages=asked, headers={"cache-control": control}) for control in controls]
    assert [answer.json()["choices"][0]["message"]["content"] for answer in answers] == list("abbcb")


def test_the_first_callers_cookies_and_limits_are_not_repeated(proxy, provider):
    provider.script, asked = (
        replies.whole(replies.chat_body(), **{"x-request-id": "1", "x-ratelimit-left": "2"}),
        fresh(),
    )
    first, second = (proxy.chat(messages=asked).headers for _ in range(2))
    assert {"x-request-id", "x-ratelimit-left"} <= first.keys() - second.keys()


@pytest.mark.parametrize(
    ("reply", "fields"),
    [
        (replies.error(500), {}),
        (replies.whole({"error": {"message": "no"}}), {}),
        (replies.whole({}), {}),
        (replies.chat("x" * 200_000), {}),
        (replies.stream(replies.chunk("Hel")), {"stream": True}),
        (replies.stream(replies.chunk("Hel"), replies.CUT), {"stream": True}),
        (replies.stream(replies.chunk("Hel"), b"data: [DONE]\n\n"), {"stream": True}),
        (replies.stream(replies.chunk("Hel"), replies.event({"error": {"message": "no"}})), {"stream": True}),
        (replies.usual, {"store": True}),
        (replies.usual, {"input": "a", "background": True}),
        (replies.usual, {"input": "a", "previous_response_id": "resp_1"}),
        (replies.usual, {"input": "a", "conversation": "conv_1"}),
        (replies.usual, {"input": "a", "tools": [{"type": "mcp"}]}),
        (replies.usual, {"input": [{"role": "user", "content": [{"type": "input_file", "file_id": "file-1"}]}]}),
        (replies.whole(replies.response_body(output=[{"type": "web_search_call"}])), {"input": "news"}),
    ],
)
def test_only_whole_successful_stateless_answers_of_a_fair_size_are_kept(proxy, provider, reply, fields):
    provider.script = reply
    path, prompt = ("/v1/responses", {}) if "input" in fields else (CHAT, {"messages": fresh()})
    for _ in range(2):
        with suppress(httpx2.TransportError):
            proxy.post(path, {"model": "gpt-4o", **prompt, **fields})
    assert len(provider.requests) == 2


@pytest.mark.sql
def test_hits_pass_a_full_cap_are_not_judged_and_skew_no_figure(launch, provider):
    evaluation = {"sample_rate": 1, "evaluators": ["tests.support.evaluators:Echo"]}
    proxy = launch({"cache": True, "caps": [{"amount": "0.001"}], "evaluation": evaluation})
    provider.script = replies.chat(usage={"prompt_tokens": 1000, "completion_tokens": 500})
    first, *hits = (proxy.chat(max_tokens=5) for _ in range(3))
    proxy.scores(first)
    assert proxy.chat(messages=fresh(), max_tokens=5).status_code == 429 and is_hit(proxy.chat(max_tokens=5))
    proxy.calls(5)
    proxy.run("reprice")
    [total] = proxy.json("report", "cost")["totals"]
    assert (total["cache_hit_calls"], total["total_tokens"], total["cost"]) == (3, 1500, "0.0075")
    assert Decimal(total["cache_savings"]) == 3 * Decimal(total["cost"])
    assert "cache answered 3 calls" in proxy.run("report", "cost").stderr
    assert "saved 0.0075 USD" in proxy.run("calls", proxy.booked(hits[0]).id).stdout
    assert proxy.json("report", "latency")["totals"][0]["calls"] == 1
    assert proxy.database.query("SELECT COUNT(*) FROM transcripts") == [(1,)]
    assert (proxy.metric("tallygate_cache_hits_total"), proxy.metric("gen_ai_client_token_usage_sum")) == (3, 1500)


def test_it_outlives_a_reload_but_not_a_change_of_upstream_or_being_turned_off(launch, provider, second_provider):
    proxy = launch({"cache": True})
    proxy.chat()
    proxy.reload(cache={"ttl": 60})
    assert is_hit(proxy.chat())
    proxy.reload(upstreams={"main": {"base_url": second_provider.url}})
    assert [is_hit(proxy.chat()) for _ in range(2)] == [False, True]
    proxy.reload(cache=False)
    proxy.reload(cache=True)
    assert not is_hit(proxy.chat())


def test_tracers_and_load_balancers_do_not_make_a_request_new(proxy, provider):
    names = ("x-cloud-trace-context", "uber-trace-id", "newrelic", "x-correlation-id", "cf-ray", "X-Request-Start")
    asked = fresh()
    assert [is_hit(proxy.chat(messages=asked, headers=dict.fromkeys(names, value))) for value in "12"] == [False, True]


def test_an_answer_that_is_asked_for_all_the_time_pushes_out_no_other(launch):
    proxy, rare = launch({"cache": {"max_mb": 0.03}}), fresh()
    proxy.chat(messages=rare)
    assert sum(is_hit(proxy.chat()) for _ in range(45)) > 30
    assert is_hit(proxy.chat(messages=rare))


@pytest.mark.slow
def test_the_answer_to_a_trimmed_prompt_does_not_outlive_a_reload(launch, provider):
    proxy = launch({"cache": True, "context": {"on_overflow": "trim"}, "models": {"gpt-4o": {"context_window": 100}}})
    asked = [{"role": "user", "content": "word " * 300}, {"role": "assistant", "content": "Yes"}, *fresh()]
    assert [is_hit(proxy.chat(messages=asked)) for _ in range(2)] == [False, True]
    proxy.reload(models={})
    assert not is_hit(proxy.chat(messages=asked)) and provider.last.json["messages"] == asked


def test_only_the_last_attempt_is_kept(launch, provider):
    proxy = launch({"cache": True, "upstreams": {"main": {"base_url": provider.url, "retry": {"backoff": 0}}}})
    provider.script = [replies.error(503), replies.chat()]
    first, second = proxy.chat(), proxy.chat()
    assert is_hit(second) and second.content == first.content and "x-tallygate-attempts" not in second.headers


def test_keys_share_nothing_and_answers_expire(launch, provider):
    proxy = launch({"cache": {"ttl": 5}}, FAST_CLOCK, serve="later")
    keys = [proxy.run("keys", "create", name).stdout.strip() for name in "ab"]
    proxy.start()
    assert [is_hit(proxy.chat(headers={"authorization": f"Bearer {key}"})) for key in keys * 2] == [
        False,
        False,
        True,
        True,
    ]
    eventually(lambda: not is_hit(proxy.chat(headers={"authorization": f"Bearer {keys[0]}"})))


@pytest.mark.sql
def test_forgetting_reaches_every_worker(launch, provider):
    proxy = launch({"cache": True, "listen": {"port": 0, "workers": 2}})

    def ask(question, user):
        return proxy.chat(messages=question, headers={"x-tallygate-user": user, "connection": "close"})

    def fill_both_workers(question, user):
        provider.script, provider.requests = replies.chat("old"), []
        eventually(lambda: ask(question, user) and len(provider.requests) == 2)

    for question, user in (("Ann's", "ann"), ("Bob's", "bob")):
        fill_both_workers(question, user)
    proxy.run("forget", "--user", "ann")
    provider.script, provider.requests = replies.chat("new"), []

    def both_have_asked_anew():
        assert "new" in ask("Ann's", "ann").text and "old" in ask("Bob's", "bob").text
        return len(provider.requests) == 2

    eventually(both_have_asked_anew)


def answer_for(user, size=10):
    return Answer({}, [b"x" * size], False, Call("1", timestamps.now(-1), user=user))


def test_an_answer_goes_when_anyone_who_had_it_is_forgotten_even_in_mid_call():
    notices = []
    store = AnswerStore(lambda: notices)
    store.configure(CacheSettings())
    for key in (b"shared", b"own"):
        store.keep(key, answer_for("bob"))
    store.note_use(b"shared", answer_for("ann").original)
    notices.append(Notice.about("user", "ann", ()))
    assert asyncio.run(store.find(b"shared")) is None
    store.keep(b"late", answer_for("ann"))
    assert [bool(asyncio.run(store.find(key))) for key in (b"late", b"own")] == [False, True]


@given(st.lists(st.tuples(st.binary(max_size=1), st.integers(0, 10_000)), min_size=1))
def test_the_store_keeps_to_its_size_and_has_the_newest(kept):
    store = AnswerStore(list)
    store.configure(CacheSettings(max_mb=0.02))
    for key, size in kept:
        store.keep(key, answer_for(None, size))
        assert size < store.size <= 0.02 * 2**20
    store.configure(None)
    assert store.size == 0


def test_a_call_that_asks_to_be_judged_is_not_answered_from_the_cache(launch):
    proxy = launch({"cache": True, "evaluation": {"evaluators": ["refusal"]}})
    proxy.chat()
    reply = proxy.chat(headers={"x-tallygate-evaluate": "always"})
    assert not is_hit(reply) and "refusal" in proxy.scores(reply)
    assert is_hit(proxy.chat())
