"""A dialect owns all of its API: one that is added from a single file is relayed and booked like any other."""

import httpx2
import pytest

from tests.support import replies

RIDDLE = {"riddle": "What walks?"}
TOLL = {"heard": 1000, "said": 500}
RECORDS = {"Content-Type": "application/x-records"}


@pytest.fixture(scope="module")
def proxy(launch_shared, module_provider):
    config = {
        "upstreams": {"main": {"base_url": module_provider.url, "api_key_env": "ORACLE_KEY"}},
        "models": {"pythia": {"context_window": 100, "price": {"input": 2, "output": 4}}},
    }
    proxy = launch_shared(config, {"ORACLE_KEY": "ours"}, serve="later")
    return proxy.start(module="tests.proxy.dialects.made_up_api")


def test_a_whole_reply(proxy, provider):
    provider.script = replies.whole({"words": "Man", "toll": TOLL})
    reply = proxy.post("/t/team=a/v7/oracles/pythia/speak", RIDDLE, {"x-oracle-token": "theirs"})
    assert reply.content == provider.script.body
    assert (provider.last.path, provider.last.headers["x-oracle-token"]) == ("/v7/oracles/pythia/speak", "ours")
    call = proxy.booked(reply)
    assert (call.api, call.model, call.outcome, call.cost, call.tags) == (
        "oracle",
        "pythia",
        "ok",
        "0.004",
        {"team": "a"},
    )


def test_a_stream_in_its_own_framing(proxy, provider):
    steps = [b'{"words": "M"}\x1e{"wor', 0.02, b'ds": "an"}\x1e{"toll": {"heard": 1000, "said": 500}}\x1e']
    provider.script = replies.Reply(steps, headers=RECORDS)
    reply = proxy.post("/v7/oracles/pythia/murmur", RIDDLE)
    call = proxy.booked(reply)
    assert reply.content == steps[0] + steps[2] and provider.last.json == RIDDLE
    assert (call.stream, call.outcome, call.cost, call.usage_source) == (True, "ok", "0.004", "reported")
    assert call.ttft_ms < call.duration_ms


def test_a_stream_that_ends_early_is_broken_off_and_estimated(proxy, provider):
    provider.script = replies.Reply([b'{"words": "Man"}\x1e'], headers=RECORDS)
    with proxy.open_stream("/v7/oracles/pythia/murmur", **RIDDLE) as reply, pytest.raises(httpx2.RemoteProtocolError):
        reply.read()
    call = proxy.booked(reply)
    assert (call.error_code, call.usage_source, call.completion_tokens) == ("incomplete_stream", "estimated", 1)


def test_its_prompt_is_checked_and_our_errors_take_its_shape(proxy, provider):
    reply = proxy.post("/v7/oracles/pythia/speak", {"riddle": "word " * 500})
    assert (reply.status_code, reply.json(), provider.requests) == (400, {"omen": "context_length_exceeded"}, [])
