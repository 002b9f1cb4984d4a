import json
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest

from tallygate.accounting import money, timestamps
from tallygate.accounting.journal.writer import VERSION, Entry, Hold
from tallygate.accounting.ledger import cap_store, hold_store
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.ledger.cap_store import Account
from tallygate.accounting.settings import Cap
from tallygate.proxy.limits.leases import Leases, Ticket
from tests.support import replies
from tests.support.books import PRICER, book, call_at
from tests.support.process import eventually

MODELS = {
    "cent": {"price": {"per_call": "0.01"}},
    "dear": {"price": {"per_call": "1"}},
    "reader": {"price": {"per": 1000, "input": 1, "output": 0}},
}
PROSE = "The harbour was quiet, and the boats lay still. " * 40


def capped(amount, **cap):
    return {"models": MODELS, "caps": [{"amount": amount, "period": "total"} | cap], "cap_check": {"wait": 20}}


def standing(proxy):
    [fill] = cap_store.cap_fills(proxy.database, [Cap(**proxy.config["caps"][0])])
    return fill["spent"], fill["held"]


def leased(database):
    return sum(money.to_picos(amount) for (amount,) in database.query("SELECT amount FROM _cap_leases"))


def make_busy(proxy, model="cent"):
    """Returns the number of calls that it took to get a lease, and a few more."""
    sent = []

    def has_lease():
        with ThreadPoolExecutor(8) as pool:
            sent.extend(pool.map(lambda _: proxy.chat(model).status_code, range(8)))
        return leased(proxy.database)

    eventually(has_lease)
    assert set(sent) == {200}
    return len(sent)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
def test_no_order_of_calls_renewals_bookings_and_kills_passes_the_cap(launch, seed):
    database, dice, cap = launch(serve=False).database, random.Random(seed), Cap(amount="0.0000012", period="total")
    limit, account = money.to_picos(cap.amount), Account.of_party(cap, timestamps.now(), "")
    ceilings, ledger = {account: limit * 9 // 10}, Ledger(database, PRICER)
    cap_store.register(database, [cap])
    processes = {name: Leases(database, name, lambda _: None) for name in "abc"}
    under_way, journals = {name: [] for name in processes}, {name: [] for name in processes}
    # What each call that was let in counts at, by the rules for exact holds.
    counting, ways = {}, Counter()

    def begin(name):
        call, exact, leases = call_at(datetime.now(UTC)), dice.randint(1000, 6000), processes[name]
        hold = Hold(money.from_picos(exact), "USD", (cap.scope,))
        ticket = Ticket(call.id, exact * dice.randint(1, 3), exact, ceilings, hold, lambda: exact, leases)
        rough = hold_store.Claim(call.id, ticket.picos, [(cap, account)], estimate=exact, ceilings=ceilings)
        precise = hold_store.Claim(call.id, exact, [(cap, account)])
        if leases.take(ticket):
            ways["leased"] += 1
        elif rough.fits(hold_store.reserve(database, [rough], 5)[0]):
            leases.under_way[call.id] = ticket
        elif not precise.fits(hold_store.reserve(database, [precise], 5)[0]):
            ways["refused"] += 1
            return
        counting[call.id] = exact
        under_way[name].append((call, ticket))

    def end(name):
        call, ticket = under_way[name].pop(dice.randrange(len(under_way[name])))
        call.cost = None
        if dice.random() < 0.9:
            counting[call.id] = dice.randint(ticket.estimate // 2, ticket.estimate)
            call.cost = money.from_picos(counting[call.id])
        journals[name].append(Entry(VERSION, "ended", call, hold=ticket.end(call)))

    def book_journal(name):
        ledger.book(journals[name])
        journals[name].clear()

    def kill(name):
        for call, ticket in under_way[name]:
            call.cost = None
            journals[name].append(Entry(VERSION, "ended", call, hold=ticket.hold if ticket.is_leased else None))
        under_way[name].clear()
        book_journal(name)
        hold_store.give_back(database, name)
        processes[name] = Leases(database, name, lambda _: None)

    while ways["refused"] < 20:
        name = dice.choice("abc")
        for _ in range(dice.randint(0, 12)):
            begin(name)
        [[seen]] = hold_store.reserve(database, [hold_store.Claim("a look", 0, [(cap, account)])], 5)
        assert sum(counting.values()) <= min(limit, seen.taken)
        for _ in range(dice.randint(0, len(under_way[name]))):
            end(name)
        for step, chance in ((lambda name: processes[name].renew(), 0.7), (book_journal, 0.4), (kill, 0.04)):
            if dice.random() < chance:
                step(name)
    for name in processes:
        kill(name)
    spent, held = cap_store.spent_and_held(database, cap)
    assert spent.total() + held.total() == sum(counting.values()) > limit * 0.85
    assert ways["leased"] > 20 and leased(database) == 0


def test_a_lease_is_not_shown_as_held_and_comes_back_for_a_call_that_needs_the_whole_rest(launch, provider):
    provider.script = replies.chat(model="cent")
    busy = launch(capped(100))
    calls = make_busy(busy)
    eventually(lambda: standing(busy) == (money.from_picos(calls * 10**10), "0"))
    rest = money.from_picos((10_000 - calls) * 10**10)
    other = launch(capped(100) | {"database": busy.location, "models": {"rest": {"price": {"per_call": rest}}}})
    assert leased(busy.database) > 0
    provider.script = replies.chat(model="rest")
    assert other.chat("rest").status_code == 200
    assert busy.chat("cent").status_code == 429


def test_rough_holds_are_counted_exactly_before_they_refuse_a_call_or_outlive_their_own(launch, provider):
    provider.script = replies.Reply(b"{not a reply", 200, {"Content-Type": "application/json"})
    exact = launch(capped(100, warn_at=0))
    exact.booked(exact.chat("reader", PROSE))
    hold = money.to_picos(standing(exact)[1])
    proxy = launch(capped(money.from_picos(hold * 10)))
    assert proxy.booked(proxy.chat("reader", PROSE)).cost is None and standing(proxy) == standing(exact)

    provider.script = replies.chat_stream("one", 60)
    with ExitStack() as streams:
        messages = [{"role": "user", "content": PROSE}]
        opened = [streams.enter_context(proxy.open_stream(model="reader", messages=messages)) for _ in range(10)]
        assert [reply.status_code for reply in opened] == [200] * 9 + [429]


@pytest.mark.slow
def test_a_lease_ends_with_a_lowered_cap_with_spend_from_elsewhere_and_with_an_outage(launch, provider):
    provider.script = replies.chat(model="cent")
    proxy = launch(capped(1000))
    make_busy(proxy)
    proxy.reload(caps=[{"amount": "0.02", "period": "total"}])
    assert proxy.chat("cent").status_code == 429

    proxy.reload(caps=[{"amount": 1000, "period": "month"}], cap_check={"on_outage": "refuse", "wait": 1})
    eventually(lambda: [proxy.chat("cent") for _ in range(8)] and leased(proxy.database))
    with proxy.database.transaction():
        eventually(lambda: proxy.chat("cent").status_code == 503, seconds=3)

    make_busy(proxy)
    costly = call_at(datetime.now(UTC))
    costly.cost = "1000"
    book(proxy.database, [costly])
    eventually(lambda: proxy.chat("cent").status_code == 429, seconds=2)


@pytest.mark.slow
def test_a_killed_process_frees_its_lease_and_its_calls_under_way_go_on_counting(launch, provider):
    provider.script = replies.chat(model="dear")
    proxy = launch(capped(100_000))
    calls = make_busy(proxy, "dear")
    provider.script = replies.chat_stream("one", 60)
    with proxy.open_stream(model="dear"), proxy.open_stream(model="reader", messages=[{"content": PROSE}]):
        proxy.stop(signal.SIGKILL)
    assert leased(proxy.database) > 0
    proxy.start()
    proxy.calls(calls + 2)
    eventually(lambda: leased(proxy.database) == 0)
    spent, held = standing(proxy)
    assert spent == str(calls) and float(held) - 1 == pytest.approx(len(json.dumps(PROSE)) / 4000, rel=0.15)


@pytest.mark.slow
def test_workers_and_replicas_together_fill_a_cap_to_the_last_call(launch, provider):
    provider.script = replies.chat(model="cent")
    first = launch(capped(6) | {"listen": {"port": 0, "workers": 2}})
    replicas = [first, launch(capped(6) | {"database": first.location})]
    with ThreadPoolExecutor(16) as pool:
        statuses = Counter(pool.map(lambda n: replicas[n % 2].chat("cent").status_code, range(600)))
        assert statuses == {200: 600}
        assert set(pool.map(lambda n: replicas[n % 2].chat("cent").status_code, range(16))) == {429}
    eventually(lambda: standing(first) == ("6", "0"))


def account_of(proxy):
    cap = Cap(**proxy.config["caps"][0])
    return cap, Account.of_party(cap, timestamps.now(), "")


def lease_for_another_process(database, account, whole_units):
    picos = money.to_picos(str(whole_units))
    hold_store.renew(database, "another", {account: hold_store.LeaseRequest(picos, picos * 100, 0)}, {}, 5)


def hold_roughly_for_another_process(database, cap, account, age):
    """Of 8, with an estimate of 2."""
    call = call_at(datetime.now(UTC) - timedelta(seconds=age))
    picos, ceilings = money.to_picos("8"), {account: money.to_picos("1000")}
    claim = hold_store.Claim(call.id, picos, [(cap, account)], estimate=picos // 4, ceilings=ceilings)
    hold_store.reserve(database, [claim], 5)


def test_old_leases_and_rough_holds_count_until_a_recall_goes_unanswered(launch):
    project = launch(capped(100), serve=False)
    database, (cap, account) = project.database, account_of(project)

    def taken(**claim):
        [[seen]] = hold_store.reserve(database, [hold_store.Claim("a look", 0, [(cap, account)], **claim)], 5)
        return money.from_picos(seen.taken)

    lease_for_another_process(database, account, 10)
    hold_roughly_for_another_process(database, cap, account, age=0)
    assert taken(is_recall_overdue=True) == "18"

    hold_roughly_for_another_process(database, cap, account, age=60)
    with database.transaction():
        database.execute("UPDATE _cap_leases SET ends_at = ?", [timestamps.now(-60)])
    hold_store.renew(database, "a third", {}, {}, 5)
    assert taken() == "26"
    assert taken(is_recall_overdue=True) == "10"


@pytest.mark.slow
def test_a_call_waits_for_a_lease_that_is_slow_to_come_back(launch, provider):
    provider.script = replies.chat(model="dear")
    proxy = launch(capped(1))
    lease_for_another_process(proxy.database, account_of(proxy)[1], 1)
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(proxy.chat, "dear")
        eventually(lambda: hold_store.recalled(proxy.database))
        time.sleep(3)
        assert not provider.requests
        hold_store.give_back(proxy.database, "another")
        assert reply.result().status_code == 200


@pytest.mark.slow
def test_the_rough_hold_of_a_lost_process_falls_to_its_estimate_for_a_call_that_needs_the_room(launch, provider):
    provider.script = replies.chat(model="dear")
    proxy = launch(capped(3))
    hold_roughly_for_another_process(proxy.database, *account_of(proxy), age=60)
    assert [proxy.chat("dear").status_code for _ in range(2)] == [200, 429]


@pytest.mark.slow
def test_an_outage_during_a_recall_is_an_outage_and_no_full_cap(launch):
    proxy = launch(capped(1) | {"cap_check": {"on_outage": "refuse", "wait": 1}})
    lease_for_another_process(proxy.database, account_of(proxy)[1], 1)
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(proxy.chat, "dear")
        eventually(lambda: hold_store.recalled(proxy.database))
        with proxy.database.transaction():
            assert reply.result().json()["error"]["code"] == "caps_unavailable"


@pytest.mark.slow
def test_a_rough_hold_that_was_written_too_late_is_still_made_exact(launch, provider):
    provider.script = replies.Reply(b"{not a reply", delay=2)
    exact = launch(capped(100, warn_at=0))
    exact.booked(exact.chat("reader", PROSE))
    proxy = launch(capped(100, per="user") | {"cap_check": {"wait": 0.5}}, serve="later")
    proxy.start(module="tests.support.faulty")
    assert "cap_unchecked" in proxy.booked(proxy.chat("reader", PROSE, user="slow answer")).flags
    [(amount,)] = proxy.database.query("SELECT amount FROM _cap_holds")
    assert money.to_picos(amount) == money.to_picos(standing(exact)[1])


@pytest.mark.slow
def test_the_bytes_of_sound_are_not_held_as_tokens(launch, provider):
    provider.script = replies.chat_stream("one", 60)
    proxy = launch(capped(10_000))
    sound = {"type": "input_audio", "input_audio": {"format": "wav", "data": "QUJD" * 100_000}}
    with proxy.open_stream(model="reader", messages=[{"role": "user", "content": [sound]}]):
        assert 0 < float(standing(proxy)[1]) < 0.1


@pytest.mark.slow
def test_a_prompt_too_short_for_any_price_is_refused_though_its_bytes_have_one(launch):
    price = {"per": 1000, "input": 1, "output": 0, "above_prompt_tokens": 450}
    proxy = launch(capped(100) | {"models": {"long-only": {"price": price}}})
    assert proxy.chat("long-only", " " * 4000).json()["error"]["code"] == "cost_unknown"


@pytest.mark.slow
def test_a_leased_hold_that_was_made_exact_stays_so_when_its_process_is_killed(launch, provider):
    provider.script = replies.chat(model="dear")
    proxy = launch(capped(100_000))
    calls = make_busy(proxy, "dear")
    provider.script = replies.chat_stream("one", 60)
    digits = [{"role": "user", "content": "1 2 " * 200}]
    with proxy.open_stream(model="reader", messages=digits):
        estimate = eventually(lambda: standing(proxy)[0] == str(calls) and float(standing(proxy)[1]))
        cap, account = account_of(proxy)
        all_the_rest = hold_store.Claim("a recall", money.to_picos(str(100_000 - calls)), [(cap, account)])
        hold_store.reserve(proxy.database, [all_the_rest], 5)
        eventually(lambda: proxy.database.query("SELECT 1 FROM _cap_holds WHERE amount = reserved"))
        exact = standing(proxy)[1]
        proxy.stop(signal.SIGKILL)
    proxy.start().calls(calls + 1)
    assert standing(proxy)[1] == exact and float(exact) > 2 * estimate
