import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import openai
import pytest

from tallygate.accounting.ledger.cap_store import cap_fills
from tallygate.accounting.settings import Cap
from tests.support import replies
from tests.support.books import book, call_at
from tests.support.process import HELLO, eventually

MODELS = {
    "flat": {"price": {"per_call": "0.30"}},
    "wordy": {"price": {"per": 1000, "input": 0, "output": "0.1"}},
    "free": {"price": {"currency": "CNY", "input": 0, "output": 0}},
    "yuan": {"price": {"currency": "CNY", "per_call": 1}},
}


def capped(**cap):
    # A busy test machine must not look like an outage.
    return {"models": MODELS, "caps": [{"amount": "1.00", "period": "total"} | cap], "cap_check": {"wait": 20}}


CONFIG = capped()


def at_once(proxies, count=20):
    with ThreadPoolExecutor(count) as pool:
        return Counter(pool.map(lambda n: proxies[n % len(proxies)].chat("flat").status_code, range(count)))


def standing(proxy):
    [fill] = cap_fills(proxy.database, [Cap(**proxy.config["caps"][0])])
    return fill["spent"], fill["held"]


@pytest.mark.slow
def test_of_twenty_calls_across_two_processes_exactly_three_go_through(launch, provider):
    first = launch(capped())
    second = launch(capped() | {"database": first.location})
    provider.script = replies.whole({"error": {}}, 500, delay=2)
    assert at_once([first, second]) == {500: 3, 429: 17}
    eventually(lambda: standing(first) == ("0", "0"))

    provider.script = replies.chat(model="flat", delay=0.3)
    assert at_once([first, second]) == {200: 3, 429: 17}
    eventually(lambda: standing(first) == ("0.9", "0"))
    assert first.metric("tallygate_cap_warning_total") + second.metric("tallygate_cap_warning_total") >= 1
    assert "the cap of 1 USD in total is 90.0% used" in first.log + second.log

    first.stop()
    first.start()
    with pytest.raises(openai.RateLimitError, match=r"0\.9 USD is spent") as raised:
        openai.OpenAI(base_url=first.url, api_key="k").chat.completions.create(model="flat", messages=HELLO, user="sdk")
    assert raised.value.code == "insufficient_quota"
    first.stop()
    assert [call.outcome for call in first.calls(user="sdk")] == ["rejected"]


@pytest.mark.slow
def test_an_interrupted_call_counts_at_its_hold(launch, provider):
    proxy = launch(capped())
    provider.script = replies.chat_stream("one", 60)
    with proxy.open_stream(model="wordy", max_tokens=7000):
        proxy.stop(signal.SIGKILL)
    proxy.start()
    assert proxy.calls(1)[0].outcome == "interrupted" and standing(proxy) == ("0", "0.7")
    assert proxy.chat("wordy").status_code == 429
    assert proxy.json("caps", "--release-holds", "0s")[0]["held"] == "0"


@pytest.mark.slow
def test_an_account_that_only_holds_is_listed_and_ranked_by_how_full_it_is(launch, provider):
    proxy = launch(capped(per="user"))
    provider.script = replies.chat(model="flat")
    proxy.booked(proxy.chat("flat", user="ann"))
    provider.script = replies.chat_stream("one", 60)
    with proxy.open_stream(model="wordy", max_tokens=7000, user="bob"):
        listed = [(fill["who"], fill["spent"], fill["held"]) for fill in proxy.json("caps")]
        [fullest] = cap_fills(proxy.database, [Cap(**proxy.config["caps"][0])], most=1)
    assert listed == [("bob", "0", "0.7"), ("ann", "0.3", "0")] and fullest["who"] == "bob"


@pytest.mark.parametrize("fields", [{"prompt": ["a"] * 3}, {"prompt": "a", "best_of": 3}])
def test_every_answer_that_a_request_asks_for_is_held_for(proxy, fields):
    assert proxy.post("/v1/completions", {"model": "wordy", "max_tokens": 4000} | fields).status_code == 429


def test_what_cannot_be_capped_is_refused_with_the_mend_and_what_is_free_works(launch, provider):
    proxy = launch(capped(amount=0))
    refused = [proxy.chat("mystery"), proxy.chat("yuan"), proxy.post("/v1/chat/completions", b"{")]
    for reply, mend in zip(refused, ("give it one under `models`", "price it in USD", "send JSON"), strict=True):
        assert reply.status_code == 400 and mend in reply.json()["error"]["message"]
    assert provider.requests == []
    assert proxy.chat("free").status_code == proxy.http.get("/v1/models").status_code == 200


@pytest.mark.parametrize("per", ["user", "tag:team"])
def test_each_account_has_its_own_period_and_what_was_booked_before_counts(launch, provider, per):
    proxy = launch(capped(amount="0.7", period="day", per=per), serve="later")
    costly = [
        call_at(moment, user="ann", tags={"team": "ann"})
        for moment in (datetime.now(UTC), datetime.now(UTC) - timedelta(1))
    ]
    for call in costly:
        call.cost = "0.3"
    book(proxy.database, costly)
    proxy.start()

    def statuses(who):
        return [proxy.chat("flat", user=who, tallygate={"tags": {"team": who}}).status_code for _ in range(3)]

    assert (statuses("ann"), statuses("bo")) == ([200, 429, 429], [200, 200, 429])


def test_holds_of_calls_that_have_ended_do_not_block_the_next(launch, provider):
    proxy = launch(capped())
    provider.script = replies.chat(model="wordy", usage={"prompt_tokens": 1, "completion_tokens": 1})
    assert Counter(proxy.chat("wordy").status_code for _ in range(12))[200] >= 10


@pytest.mark.parametrize(("on_outage", "status", "flags"), [("allow", 200, ("cap_unchecked",)), ("refuse", 503, ())])
def test_when_the_database_cannot_answer_a_setting_decides(launch, on_outage, status, flags):
    proxy = launch(capped() | {"cap_check": {"on_outage": on_outage}})
    with proxy.database.transaction():
        reply = proxy.chat("flat")
    assert (reply.status_code, proxy.booked(reply).flags) == (status, flags)
    assert standing(proxy) == ("0.3" if status == 200 else "0", "0")
