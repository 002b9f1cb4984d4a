"""The arithmetic and the storage under the rate limits, with time in the test's hands."""

import multiprocessing
import random
import time
from contextlib import closing

from hypothesis import given
from hypothesis import strategies as st

from tallygate.accounting.database.connect import open_database
from tallygate.proxy.limits.last_minute import MINUTE, SECOND, LastMinute, now_ms
from tallygate.proxy.limits.rate_file import RateFile, account_of
from tallygate.proxy.limits.rate_news import RateNews
from tests.support.process import eventually

START = 1_800_000_000_000
ALICE = account_of("user", "alice")


def totals(file, account, now):
    with file:
        _, used = file.read(account, now)
    return sum(used.requests), sum(used.tokens)


@given(st.lists(st.tuples(st.integers(0, 20 * SECOND), st.integers(1, 100)), max_size=60))
def test_no_minute_holds_more_than_the_limit_and_each_wait_is_just_long_enough(calls):
    limit, used, now, admitted = 100, LastMinute(), START, []
    for pause, tokens in calls:
        now += pause
        used.move_to(now)
        if wait := used.wait_until("tokens", limit - tokens, now):
            assert 0 < wait <= MINUTE
            assert sum(count for at, count in admitted if at > now - MINUTE - SECOND) + tokens > limit
            used.move_to(now + wait - 1)
            assert sum(used.tokens) + tokens > limit
            now += wait
            used.move_to(now)
        used.add(now, 1, tokens)
        admitted.append((now, tokens))
        assert sum(count for at, count in admitted if at > now - MINUTE) <= limit


def test_a_busy_account_stays_in_its_slot_whatever_the_clock_does(tmp_path):
    file, dice, now = RateFile(tmp_path, "ledger", rows=1), random.Random(1), START
    neighbour = account_of("user", "bob")
    for _ in range(2000):
        now += dice.choice([-1500, 300, 700, 1000, 1000]) if dice.random() > 0.002 else -3600 * SECOND
        with file:
            file.add(ALICE, now, 1, 10**18, now)
            file.add(neighbour, now, 1, 1, now)
        requests, tokens = totals(file, neighbour, now)
        assert 0 < requests == tokens == totals(file, ALICE, now)[0]


def test_two_processes_that_take_turns_at_random_count_what_one_would_in_memory(tmp_path):
    files, plain, dice, now = [RateFile(tmp_path, "ledger") for _ in range(2)], LastMinute(), random.Random(2), START
    for _ in range(1000):
        now += dice.choice([0, 1, 400, 7000])
        file, tokens = dice.choice(files), dice.randint(-20, 50)
        with file:
            file.add(ALICE, now, 1, tokens, now)
        plain.move_to(now)
        plain.add(now, 1, tokens)
        if dice.random() < 0.3:
            assert totals(dice.choice(files), ALICE, now) == (sum(plain.requests), sum(plain.tokens))


def test_any_number_of_users_takes_the_same_room_and_frees_no_heavy_one(tmp_path):
    file = RateFile(tmp_path, "ledger", rows=4)
    with file:
        file.add(ALICE, START, 5, 0, START)
        for number in range(1000):
            file.add(account_of("user", str(number)), START, 1, 0, START)
    assert file.path.stat().st_size <= 5 * 16 * 1024
    assert totals(file, ALICE, START) == (5, 0) and file.crowded_out == 1001 - 4 * 16
    with file:
        file.add(account_of("user", "later"), START + MINUTE, 1, 0, START + MINUTE)
    assert file.crowded_out == 1001 - 4 * 16


def count_for_ever(folder):
    file = RateFile(folder, "ledger")
    while True:
        with file:
            file.add(ALICE, START, 1, 7, START)
        time.sleep(0)


def test_a_process_killed_at_any_moment_loses_no_count_and_leaves_no_lock(tmp_path):
    file, counted = RateFile(tmp_path, "ledger"), 0
    for _ in range(10):
        process = multiprocessing.get_context("fork").Process(target=count_for_ever, args=[tmp_path])
        process.start()
        try:
            eventually(lambda before=counted: totals(file, ALICE, START)[0] > before)
        finally:
            process.kill()
            process.join()
        counted, tokens = totals(file, ALICE, START)
        assert tokens == 7 * counted


def test_each_count_reaches_each_other_machine_once_and_in_one_row(launch, tmp_path_factory):
    here, there = tmp_path_factory.mktemp("here"), tmp_path_factory.mktemp("there")
    files = [RateFile(folder, "ledger") for folder in (here, here, there, there)]
    with closing(open_database(launch(serve=False).location)) as database:
        workers = [RateNews(database, file) for file in files]
        now = now_ms()
        for changes, expected in (([(1, 100)] * 50, (50, 5000)), ([(0, -60)] * 50, (50, 2000))):
            with files[0]:
                for requests, tokens in changes:
                    files[0].add(ALICE, now, requests, tokens, now)
                    workers[0].tell(ALICE, now, requests, tokens)
            for worker in workers * 2:
                worker.exchange()
            assert [totals(file, ALICE, now_ms()) for file in files] == [expected] * 4
        assert database.query("SELECT COUNT(*) FROM _rate_news") == [(2,)]
