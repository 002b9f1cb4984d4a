"""One proxy of two workers goes through a bad day, under steady calls from the real SDKs."""

import itertools
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import NamedTuple

import openai
import psutil
import pytest

from tests.support import replies
from tests.support.process import HELLO, eventually
from tests.support.provider import Provider
from tests.support.receiver import Receiver

pytestmark = [pytest.mark.slow, pytest.mark.sql]
ASKED = {"model": "gpt-4o", "messages": HELLO, "max_tokens": 500}


class Asked(NamedTuple):
    number: str
    began: float
    ended: float
    error: Exception | None


def ways_to_ask(proxy, anthropic):
    """Each raises unless it gets the whole answer. The SDKs' own retries would hide a failure."""
    chat = openai.OpenAI(base_url=proxy.url, api_key="sk-x", max_retries=0).chat.completions
    messages = anthropic.Anthropic(base_url=proxy.origin, api_key="sk-x", max_retries=0).messages

    def whole(headers):
        assert chat.create(**ASKED, extra_headers=headers).choices[0].message.content == "Hello there"

    def streamed(headers):
        assert list(chat.create(**ASKED, stream=True, extra_headers=headers))[-1].choices[0].finish_reason == "stop"

    def message(headers):
        assert messages.create(**ASKED, extra_headers=headers).stop_reason == "end_turn"

    def streamed_message(headers):
        with messages.stream(**ASKED, extra_headers=headers) as stream:
            assert stream.get_final_message().stop_reason == "end_turn"

    return whole, streamed, message, streamed_message


@contextmanager
def steady_traffic(ways):
    asked, numbers, done = [], itertools.count(), threading.Event()

    def keep_asking(ask):
        while not done.wait(0.02):
            number, began, error = str(next(numbers)), time.monotonic(), None
            try:
                ask({"x-number": number, "x-tallygate-session": number})
            except Exception as failure:
                error = failure
            asked.append(Asked(number, began, time.monotonic(), error))

    with ThreadPoolExecutor(len(ways)) as pool:
        pool.map(keep_asking, ways)
        try:
            yield asked
        finally:
            done.set()


def slowly(seen):
    reply = replies.usual(seen)
    if isinstance(reply.body, list):
        reply.body.insert(1, 0.03)
    return reply


def test_reloads_a_bad_config_a_dead_upstream_a_killed_worker_and_a_locked_database(launch, provider, anthropic):
    def let_calls_pass():
        enough = len(asked) + 12
        eventually(lambda: len(asked) >= enough, 30)

    def cap(amount):
        return [{"amount": amount, "period": "total", "warn_at": 0.001}]

    primary, spare = Provider(), provider
    primary.script = spare.script = slowly
    upstreams = {
        "main": {"base_url": primary.url, "retry": {"attempts": 2, "backoff": 0.02}, "fallback": {"upstream": "spare"}},
        "spare": {"base_url": spare.url},
    }
    models = {"gpt-4o": {"price": {"input": 1, "output": 2}}}
    with closing(Receiver()) as receiver:
        alerts = receiver.alerts("cap", "health", "error_rate", every=0.2)
        config = {"upstreams": upstreams, "models": models, "caps": cap(1_000_000), "alerts": alerts}
        proxy = launch(config | {"listen": {"port": 0, "workers": 2}})
        with steady_traffic(ways_to_ask(proxy, anthropic)) as asked:
            for number in range(10):
                let_calls_pass()
                # The sixth brings a cap whose warning share is already spent.
                proxy.reload(caps=cap(1_000_000 if number < 5 else 50), assumed_output_tokens=100 + number)
            receiver.messages(1)

            (proxy.folder / "config.yaml").write_text("caps: [")
            proxy.process.send_signal(signal.SIGHUP)
            eventually(lambda: "line 1" in proxy.health()["config"])
            let_calls_pass()

            # Calls in mid-answer would die with it, which no proxy can mend, so it first stops taking any.
            primary.script = lambda seen: replies.error(503)
            let_calls_pass()
            primary.close()
            receiver.messages(2)
            let_calls_pass()

            victim = psutil.Process(proxy.process.pid).children()[0]
            killed_from = time.monotonic()
            victim.kill()
            eventually(lambda: "starting another" in proxy.log)
            killed_until = time.monotonic()
            let_calls_pass()

            with proxy.database.transaction(wait=10):
                receiver.messages(3)
                let_calls_pass()
            receiver.messages(4)
            let_calls_pass()

        failed = [each for each in asked if each.error]
        assert [each for each in failed if each.ended < killed_from or each.began > killed_until] == []
        assert len(failed) <= 4, "each of the four callers had one call open at most"
        proxy.stop()
        fired = [(kind, "firing") for kind in ("cap", "error_rate", "health")]
        assert receiver.states() == [*fired, ("health", "resolved")]

    calls = proxy.calls()
    assert max(Counter((call.request_id, call.attempt) for call in calls).values()) == 1
    answered = Counter(call.session for call in calls if call.outcome == "ok")
    assert {answered[each.number] for each in asked if not each.error} == {1}
    for name, upstream in (("main", primary), ("spare", spare)):
        seen = Counter(request.headers["x-number"] for request in upstream.requests)
        booked = Counter(call.session for call in calls if call.upstream == name)
        assert seen and not seen - booked
        # The rest never reached it: it was dead, or the worker died first.
        unseen = [call for call in calls if call.upstream == name and call.session in booked - seen]
        assert all(call.outcome != "ok" for call in unseen)
    proxy.configure(proxy.config)
    assert sum(total["calls"] for total in proxy.json("report")["totals"]) == len(calls)
