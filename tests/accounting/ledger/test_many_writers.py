"""Writers book into one PostgreSQL at the same time, and the books end up as if they had taken turns."""

import random
import secrets
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from copy import deepcopy
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from tallygate.accounting import money
from tallygate.accounting.call import Usage
from tallygate.accounting.clues import Clues, Link
from tallygate.accounting.database import side_by_side
from tallygate.accounting.database.connect import open_database
from tallygate.accounting.database.interface import DatabaseUnavailable
from tallygate.accounting.journal.writer import VERSION, Entry
from tallygate.accounting.ledger import call_rows, cap_store, peaks, rollups, task_booking
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.ledger.call_store import CallStore, Only
from tallygate.accounting.ledger.forgotten import NOBODY, Notice, NoticeStore
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.ledger.task_search import TaskSearch
from tallygate.accounting.settings import Cap
from tallygate.accounting.tasks import link_store
from tallygate.alerts.roll_call import RollCall
from tallygate.alerts.store import AlertStore
from tallygate.evaluators.live.job_store import JobStore
from tallygate.evaluators.scores.score_store import ScoreStore
from tallygate.proxy.access.sign_in_store import SignInStore
from tests.support import replies
from tests.support.books import PRICER, call_at
from tests.support.process import eventually

START = datetime(2026, 6, 1, tzinfo=UTC)
CAPS = [Cap(amount=10**6, period="total"), Cap(amount=10**6, period="total", per="user")]


@pytest.fixture
def database(postgres):
    with closing(open_database(postgres.new_database())) as database:
        cap_store.register(database, CAPS)
        yield database


def book(database, entries):
    """From copies, as each process reads its own from a journal."""
    Ledger(database, PRICER).book(deepcopy(entries))


def conversation(number, steps, **fields):
    """From its fourth step on, it is a loop."""
    entries = []
    for step in range(steps):
        moment = START + timedelta(seconds=number * 20 + step)
        call = call_at(moment, Usage(1000 + 7 * number, step), user=f"user-{number % 3}", **fields)
        before, reply = Link(number * 100 + step), Link(number * 100 + step + 1)
        clues = Clues((before,) if step else (), reply, asked=(1,), got=(2,) if step else ())
        entries.append(Entry(VERSION, "ended", call, clues=clues))
    return entries


def background_response(number):
    """The entry that starts it, and the one with its result."""
    [begun] = conversation(number, 1, api="responses", response_id=f"resp_{number}")
    result = replace(begun.call)
    begun.call.outcome = "pending"
    begun.call.set_usage(Usage(), "none")
    PRICER.price(begun.call)
    return begun, Entry(VERSION, "settled", result)


@contextmanager
def in_thread(database, work):
    def run():
        with closing(database):  # only this thread's connection
            return work()

    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(run)
        yield done
        done.result()


@contextmanager
def held_while_booking(database, entries):
    """A writer that stops when its calls, links and sums are written, and goes on when the block ends."""
    is_held, may_go_on = threading.Event(), threading.Event()

    class Held(Ledger):
        def _charge(self, spends, calls):
            is_held.set()
            assert may_go_on.wait(20)
            super()._charge(spends, calls)

    with in_thread(database, lambda: Held(database, PRICER).book(deepcopy(entries))):
        try:
            assert is_held.wait(20)
            yield
        finally:
            may_go_on.set()


def run_into_booking(database, entries, work):
    """The booking of these entries is held until `work` has had to wait for it."""
    with ExitStack() as until_done, held_while_booking(database, entries):
        until_done.enter_context(in_thread(database, work))
        eventually(lambda: database.query("SELECT 1 FROM pg_locks WHERE NOT granted"))


def checked_calls(database):
    """All calls in the order of their ids, once every running sum has been compared with them."""
    calls = sorted(CallStore(database).matching("1 = 1"), key=lambda call: call.id)
    for by in ([], ["hour", "model"], ["user"], ["tag:team"], ["hour", "tag:team"], ["prompt"]):
        assert rollups.sums(database, Selection(), by) == rollups.sums(database, Selection(), by, from_calls=True)
    by_user, by_task, by_minute = Counter(), Counter(), Counter()
    for call in calls:
        picos, minute = money.to_picos(call.cost or "0"), call.started_at[:16]
        by_user[call.user] += picos
        by_task[call.task] += picos
        by_minute[minute] = max(by_minute[minute], picos)
    by_user_cap = Counter({user: picos for user, picos in by_user.items() if user != NOBODY})
    assert [cap_store.spent_and_held(database, cap)[0] for cap in CAPS] == [Counter({"": by_user.total()}), by_user_cap]
    sizes = Counter(call.task for call in calls)
    summaries = database.query("SELECT task, calls, cost_micros * 1000000 + cost_picos FROM _tasks")
    assert sorted(summaries) == sorted((task, size, by_task[task]) for task, size in sizes.items() if size > 1)
    dearest = TaskSearch(database).first(Selection(), "cost", 5)
    assert [by_task[task] for task in dearest] == [picos for _, picos in by_task.most_common(5)]
    bounds = [
        (minute, round(bound * 10**6)) for bound, minute in peaks.highest_first(database, Selection(), "cost", 99)
    ]
    assert sorted(bounds) == sorted(by_minute.items())
    return calls


def test_three_writers_and_the_chores_commit_while_a_fourth_is_held(database, monkeypatch):
    """All add to the same minute, model and caps, and drop the same old links."""
    book(database, [entry for number in range(20, 30) for entry in conversation(number, 1)])
    monkeypatch.setattr(link_store, "REQUESTS_KEPT", 8)
    monkeypatch.setattr(link_store, "_DROPPED_AT_ONCE", 1)
    with held_while_booking(database, conversation(0, 2)):
        for number in (1, 2, 3):
            with in_thread(database, lambda number=number: book(database, conversation(number, 2))):
                pass
        JobStore(database).finish(["none"])
        ScoreStore(database).add([])
        AlertStore(database).take_turn(["rule"], START, 60)
        RollCall(database).sign_in("process", "place", [], START, wait=1)
        SignInStore(database).begin("secret", None)
        assert len(checked_calls(database)) == 16
        with pytest.raises(DatabaseUnavailable, match="lock"), database.transaction(wait=0.01):
            pass
    assert len(checked_calls(database)) == 18


def test_a_call_that_two_writers_book_at_once_is_booked_once(database):
    both, others = [Entry(VERSION, "ended", call_at(START, user="user-0"))], conversation(1, 3)
    run_into_booking(database, both, lambda: book(database, both + others[1:]))
    # The try that was rolled back left no task on these calls that would now keep them from moving.
    book(database, others[:1])
    assert [call.task for call in checked_calls(database)] == [both[0].call.id] + [others[0].call.id] * 3


def test_a_write_that_clashes_again_and_again_is_made_alone(database):
    of_write_lock = "SELECT mode FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1 AND pid = pg_backend_pid()"
    modes = []

    def work():
        modes.extend(database.query(of_write_lock))
        if len(modes) < 4:
            database.execute("INSERT INTO _cap_scopes SELECT scope FROM _cap_scopes")

    side_by_side.write(database, work, wait=1)
    assert modes == [("ShareLock",)] * 3 + [("ExclusiveLock",)]


@pytest.mark.parametrize("held", [0, 1])
def test_calls_that_are_booked_at_the_same_moment_join_one_task(database, held):
    steps = conversation(0, 5)
    halves = steps[:2], steps[2:]
    with held_while_booking(database, halves[held]):
        book(database, halves[1 - held])
    found = [(call.task, "loop" in call.flags) for call in checked_calls(database)]
    assert found == [(steps[0].call.id, step >= 3) for step in range(5)]


def test_a_call_that_follows_one_which_is_being_moved_goes_with_it(database):
    first, second, third, fourth = conversation(0, 4)
    book(database, [second, third])
    run_into_booking(database, [first], lambda: book(database, [fourth]))
    assert [call.task for call in checked_calls(database)] == [first.call.id] * 4


def test_a_writer_that_dies_before_its_second_look_is_made_good_by_its_journal(database, monkeypatch):
    first, second = conversation(0, 2)
    with monkeypatch.context() as patch:
        patch.setattr(task_booking, "join_missed", lambda *_: None)
        with held_while_booking(database, [first]):
            book(database, [second])
    assert [call.task for call in checked_calls(database)] == [first.call.id, second.call.id]
    book(database, [first])
    assert [call.task for call in checked_calls(database)] == [first.call.id] * 2


@pytest.mark.parametrize("held", [0, 1])
def test_a_result_that_is_booked_beside_its_pending_call_settles_it(database, held):
    entries = background_response(0)
    run_into_booking(database, [entries[held]], lambda: book(database, [entries[1 - held]]))
    assert [(call.outcome, call.cost) for call in checked_calls(database)] == [("ok", entries[1].call.cost)]


def test_a_notice_to_forget_waits_for_the_bookings_that_did_not_see_it(database):
    run_into_booking(
        database, conversation(0, 1), lambda: NoticeStore(database).add([Notice.about("user", "user-0", [])])
    )
    book(database, conversation(3, 1))
    assert [call.user for call in checked_calls(database)] == ["user-0", NOBODY]


def test_following_misses_no_call_that_commits_after_a_later_one(database, monkeypatch):
    old, slow, quick = (conversation(number, 1) for number in range(3))
    book(database, old)
    followed = CallStore(database).follow(Selection(), Only(), backlog=1)
    assert next(followed).id == old[0].call.id
    has_looked, last_seq = threading.Event(), call_rows.last_seq
    with ThreadPoolExecutor(1) as pool:
        with held_while_booking(database, slow):
            book(database, quick)
            monkeypatch.setattr(call_rows, "last_seq", lambda *args: (last_seq(*args), has_looked.set())[0])
            first_new = pool.submit(next, followed)
            assert has_looked.wait(20)
            with pytest.raises(TimeoutError):
                first_new.result(0.1)
        assert [first_new.result().id, next(followed).id] == [slow[0].call.id, quick[0].call.id]
        pool.submit(database.close)


def test_two_writers_that_wait_for_each_other_both_commit_once(database, monkeypatch):
    monkeypatch.setattr(side_by_side, "_SECONDS_FOR_A_ROW", 0.05)
    database.execute("CREATE TABLE counts AS SELECT name, 0 AS count FROM unnest(ARRAY['a', 'b']) AS name")
    each_has_one, tries = threading.Barrier(2), Counter()

    def add(names):
        tries[names] += 1
        for name in names:
            database.execute("UPDATE counts SET count = count + 1 WHERE name = ?", [name])
            if tries[names] == 1 and name == names[0]:
                each_has_one.wait(20)

    with in_thread(database, lambda: side_by_side.write(database, lambda: add("ab"), wait=20)):
        side_by_side.write(database, lambda: add("ba"), wait=20)
    assert tries.total() > 2
    assert database.query("SELECT count FROM counts") == [(2,), (2,)]


def test_a_step_that_another_writer_books_and_joins_first_is_booked_once(database, monkeypatch):
    steps = conversation(0, 5)
    book(database, steps[1:3])
    followers_of = link_store.LinkStore.followers_of

    def after_the_other_writer(*arguments):
        monkeypatch.undo()
        with in_thread(database, lambda: book(database, steps[3:])):
            pass
        return followers_of(*arguments)

    monkeypatch.setattr(link_store.LinkStore, "followers_of", after_the_other_writer)
    book(database, [steps[0], steps[4]])
    assert [call.task for call in checked_calls(database)] == [steps[0].call.id] * 5


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
def test_a_race_of_four_writers_with_duplicates_leaves_sums_that_equal_a_scan(database, monkeypatch, seed):
    monkeypatch.setattr(side_by_side, "_SECONDS_FOR_A_ROW", 0.05)
    dice = random.Random(seed)
    runs = [conversation(number, dice.choice((1, 2, 6)), tags={"team": dice.choice("ab")}) for number in range(30)]
    results = []
    for number in range(30, 36):
        begun, result = background_response(number)
        runs.append([begun, *conversation(number, 3)[1:]])
        results.append(result)
    entries = [entry for run in runs for entry in run] + results
    entries += dice.sample(entries, len(entries) // 3)
    # Nearly in order, so that the steps of a conversation, and the copies of a call, are booked at the same time.
    entries.sort(key=lambda entry: datetime.fromisoformat(entry.call.started_at).timestamp() + dice.uniform(0, 40))
    size = (5, 2, 12)[seed]

    def write(share):
        with closing(database):
            for start in range(0, len(share), size):
                Ledger(database, PRICER).book(deepcopy(share[start : start + size]), patiently=True)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, [entries[number::4] for number in range(4)]))

    found = [(call.id, call.task, "loop" in call.flags, call.outcome) for call in checked_calls(database)]
    assert found == [(entry.call.id, run[0].call.id, step >= 3, "ok") for run in runs for step, entry in enumerate(run)]
    assert database.query("SELECT COUNT(DISTINCT lane) > 1 FROM _peaks") == [(True,)]


@pytest.mark.slow
def test_conversations_spread_over_four_replicas_stay_whole_when_one_is_killed(launch, provider, postgres):
    config = {"database": postgres.new_database(), "caps": [{"amount": 10**6, "period": "total"}]}
    replicas = [launch(config) for _ in range(4)]
    database = replicas[0].database
    cap_store.register(database, CAPS)
    provider.script = lambda _: replies.chat(secrets.token_hex())

    def converse(number):
        messages, ids = [], []
        for step in range(6):
            messages.append({"role": "user", "content": f"Question {step} of {number}"})
            reply = replicas[(number + step) % 4].chat(messages=messages, user=f"user-{number % 3}")
            messages.append({"role": "assistant", "content": reply.json()["choices"][0]["message"]["content"]})
            ids.append(reply.headers["x-tallygate-call-id"])
        return ids

    with ThreadPoolExecutor(8) as pool:
        runs = list(pool.map(converse, range(24)))
    replicas[1].stop(signal.SIGKILL)
    replicas[1].start()
    tasks = {call_id: run[0] for run in runs for call_id in run}
    eventually(lambda: {call.id: call.task for call in replicas[0].calls()} == tasks)
    assert len(checked_calls(database)) == 144
    assert not [path for replica in replicas for path in replica.folder.glob("*.journal/refused.jsonl")]
