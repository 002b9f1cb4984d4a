import os
import random
import signal
import threading
import time
import uuid
from contextlib import suppress

import httpx2
import pytest

from tests.support import replies
from tests.support.process import FAST_CLOCK, HELLO, eventually


@pytest.mark.slow
def test_kill_9_under_load_loses_no_call_and_doubles_none(launch, provider):
    # The journal is the same on both databases, and a restart on PostgreSQL is slower.
    kills = 6 if os.environ.get("TEST_ON_POSTGRES") else 20
    proxy = launch()
    provider.script = lambda seen: replies.chat_stream("a", 0.02, "b", 0.02) if seen.json["stream"] else replies.chat()
    received, dice = set(), random.Random(9)

    def call_until_killed(stream):
        with suppress(httpx2.TransportError):
            for _ in range(2000):
                user = uuid.uuid4().hex
                with proxy.open_stream(user=user, stream=stream) as reply:
                    for piece in reply.iter_bytes() if stream else [reply.read()]:
                        if not stream or piece.endswith(replies.DONE):
                            received.add(user)

    for _ in range(kills):
        callers = [threading.Thread(target=call_until_killed, args=[n > 1]) for n in range(6)]
        for caller in callers:
            caller.start()
        enough = len(received) + 6
        eventually(lambda: len(received) >= enough)  # noqa: B023
        time.sleep(dice.uniform(0, 0.2))
        proxy.stop(signal.SIGKILL)
        for caller in callers:
            caller.join()
        proxy.start()
    proxy.stop()

    calls = {call.user: call for call in proxy.calls()}
    assert len(calls) == len(proxy.calls()) and len(received) > 5 * kills
    assert {seen.json["user"] for seen in provider.requests} <= calls.keys()
    assert {(calls[user].outcome, calls[user].total_tokens, calls[user].cost) for user in received} == {
        ("ok", 1500, "0.0075")
    }
    assert {(call.outcome, call.cost) for call in calls.values()} == {("ok", "0.0075"), ("interrupted", None)}
    assert proxy.json("report")["totals"][0]["calls"] == len(calls)
    assert list(proxy.folder.glob("*.journal/*")) == []


@pytest.mark.slow
def test_sigterm_lets_an_open_stream_finish_and_writes_everything(launch, provider):
    proxy = launch()
    for _ in range(200):
        proxy.chat()
    provider.script = replies.chat_stream("a", 1, "b")
    with proxy.open_stream() as reply:
        proxy.process.terminate()
        assert reply.read().endswith(replies.DONE)
    assert proxy.process.wait(30) == 0
    assert [call.cost for call in proxy.calls()] == ["0.0075"] * 201


def test_a_stream_that_outlasts_the_grace_time_is_cut_and_booked(launch, provider):
    proxy = launch({"listen": {"port": 0, "shutdown_grace": 0.2}})
    provider.script = replies.chat_stream("one", 60)
    with proxy.open_stream(messages=HELLO) as reply, suppress(httpx2.RemoteProtocolError):
        for line in reply.iter_lines():
            if '"one"' in line:
                proxy.process.terminate()
        raise AssertionError("the cut stream looked complete")
    assert proxy.process.wait(30) == 0
    [call] = proxy.calls()
    assert (call.outcome, call.usage_source, call.completion_tokens) == ("interrupted", "estimated", 1)


@pytest.mark.slow
def test_a_living_process_keeps_its_journal_and_a_dead_ones_is_adopted(launch, provider):
    first = launch()
    provider.script = replies.chat_stream("one", 60)
    with first.open_stream() as reply:
        shared = {"database": first.location, "journal_dir": str(first.folder / "tallygate.journal")}
        second = launch(shared, FAST_CLOCK)
        assert second.booked(second.chat("x", tallygate=1)).outcome == "rejected" and len(second.calls()) == 1
        first.stop(signal.SIGKILL)
    assert eventually(lambda: second.calls(outcome="interrupted"))[0].id == second.booked(reply).id
