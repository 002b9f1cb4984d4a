"""However a call ends, its request is freed at once. The garbage collector comes too rarely for bodies of megabytes."""

import json
from contextlib import suppress

import httpx2
import pytest
from websockets.sync.client import connect

from tests.support import replies
from tests.support.ports import free_port
from tests.support.process import HELLO, eventually

CALLS = 6
LONG = "word " * 250_000
ENDLESS = replies.chat_stream("Hello", 60)
# The status that the app gets, the provider's reply, and what is special about the request.
ENDINGS = {
    "answered": (200, replies.chat(), {}),
    "streamed": (200, replies.chat_stream(), {"stream": True}),
    "judged": (200, replies.chat(), {"headers": {"x-tallygate-evaluate": "always"}}),
    "without usage": (200, replies.chat(usage=None), {}),
    "over its window": (400, None, {"model": "small", "messages": "word " * 100}),
    "huge, and over its window": (400, None, {"model": "small", "messages": LONG}),
    "too large": (413, None, {"messages": LONG * 2}),
    "too many messages": (413, None, {"messages": HELLO * 20}),
    "huge, with too many messages": (413, None, {"messages": [{"role": "user", "content": LONG}, *HELLO * 20]}),
    "with a bad field": (400, None, {"tallygate": {"tags": 1}}),
    "over a cap": (429, None, {"user": "poor"}),
    "under a cap": (200, replies.chat(), {"user": "rich"}),
    "over a rate limit": (429, replies.chat(), {"user": "hasty"}),
    "failed": (400, replies.error(400), {}),
    "retried": (503, replies.error(503), {}),
    "cut": (502, replies.Reply(replies.CUT), {}),
    "cut in its stream": (None, replies.stream(replies.chunk("Hello"), replies.CUT), {"stream": True}),
    "timed out": (504, replies.chat(delay=5), {"model": "slow"}),
    "unreachable": (502, None, {"model": "away"}),
}


@pytest.fixture(scope="module")
def counting(launch_shared, module_provider):
    main = {"base_url": module_provider.url, "provider": "openai", "retry": {"attempts": 2, "backoff": 0.001}}
    config = {
        "upstreams": {
            "slow": main | {"models": ["slow"], "timeouts": {"first_byte": 0.02}},
            "away": {"base_url": f"http://127.0.0.1:{free_port()}/v1", "models": ["away"]},
            "main": main,
        },
        "models": {"small": {"context_window": 20}},
        "limits": {"messages": 10, "body_bytes": 2_000_000},
        "caps": [{"amount": amount, "per": "user", "only": who} for who, amount in (("poor", 1e-6), ("rich", 1000))],
        "rate_limits": [{"requests": 1, "per": "user", "only": "hasty"}],
        "evaluation": {"sample_rate": 1e-9, "judge": "gpt-4o-mini", "concurrency": 0},
    }
    return launch_shared(config, serve="later").start(module="tests.support.counting_requests")


def repeat_and_see_freed(proxy, call):
    before = proxy.health()["requests_in_memory"]
    results = [call() for _ in range(CALLS)]
    # An idle connection or thread may keep its last one.
    eventually(lambda: proxy.health()["requests_in_memory"] - before <= 2, seconds=5)
    return results[-1]


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_request_is_freed(counting, provider, ending):
    status, reply, fields = ENDINGS[ending]
    provider.script = lambda seen: reply

    def call():
        with suppress(httpx2.TransportError):
            return counting.chat(**fields).status_code

    assert repeat_and_see_freed(counting, call) == status


def test_a_request_is_freed_when_its_client_hangs_up(counting, provider):
    def hang_up():
        with counting.open_stream() as reply:
            next(reply.iter_raw())

    provider.script = lambda seen: ENDLESS
    repeat_and_see_freed(counting, hang_up)


@pytest.mark.parametrize("user", ["ann", "poor"])
def test_a_websockets_turns_are_freed_while_it_stays_open(counting, provider, user):
    responses = [replies.response_body(id=f"resp_{number}") for number in range(CALLS + 1)]
    provider.script = [replies.over_a_socket(*([{"type": "response.completed", "response": r}] for r in responses))]

    def turn():
        app.send(json.dumps({"type": "response.create", "model": "gpt-4o", "input": "Hello", "user": user}))
        assert json.loads(app.recv(15))["type"] == ("error" if user == "poor" else "response.completed")

    with connect(counting.url.replace("http", "ws") + "/responses", proxy=None) as app:
        repeat_and_see_freed(counting, turn)
