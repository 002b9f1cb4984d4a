"""Whatever the order and the batches in which calls are booked, the books end up the same."""

import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from tallygate.accounting.call import Usage
from tallygate.accounting.clues import Clues, Link
from tallygate.accounting.journal.writer import VERSION, Entry
from tallygate.accounting.ledger import rollups
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.ledger.task_search import TaskSearch
from tallygate.accounting.tasks import link_store
from tests.support.books import PRICER, call_at

START = datetime(2026, 6, 1, tzinfo=UTC)


def run_of(number, steps, dice):
    """Every run has the same first exchange, and repeats one step from then on."""
    entries = []
    for step in range(steps):
        moment = START + timedelta(minutes=number * 7, seconds=step)
        call = call_at(moment, Usage(dice.randrange(1, 10**5), 1), tags={"run": str(number), "odd": str(number % 2)})
        links = [Link(place and number * 100 + place) for place in (step - 1, step)]
        clues = Clues((links[0],) if step else (), links[1], asked=(1,), got=(2,) if step else (), setting=number)
        entries.append(Entry(VERSION, "ended", call, clues=clues))
    return entries


@pytest.mark.parametrize("seed", range(4))
def test_tasks_loops_and_sums_do_not_depend_on_the_order_of_booking(launch, seed):
    dice, project = random.Random(seed), launch(serve=False)
    database = project.database
    runs = [run_of(number, dice.choice((1, 1, 2, 6)), dice) for number in range(30)]
    entries = [entry for run in runs for entry in run]
    dice.shuffle(entries)
    size = (1, 3, 20, 1000)[seed]
    for start in range(0, len(entries), size):
        Ledger(database, PRICER).book(entries[start : start + size])

    calls = project.calls()
    expected = [(run[0].call.id, step >= 3) for run in runs for step in range(len(run))]
    assert [(call.task, "loop" in call.flags) for call in calls] == expected
    for filters in ({}, {"tag:odd": ["1"]}):
        costs = Counter()
        for call in calls:
            if not filters or call.tags["odd"] == "1":
                costs[call.task] += Decimal(call.cost)
        for limit in (1, 12, None):
            found = TaskSearch(database).first(Selection(filters=filters), "cost", limit)
            assert found == [task for task, _ in costs.most_common(limit)]

    def summaries():
        rows = database.query("SELECT task, calls, cost_micros * 1000000 + cost_picos, loop_calls FROM _tasks")
        return sorted(rows)

    kept_in_step = summaries()
    rollups.rebuild(database)
    assert summaries() == kept_in_step


def test_the_links_are_bounded_and_a_reply_that_is_given_all_the_time_hides_no_other(launch, monkeypatch):
    for name, value in (("REQUESTS_KEPT", 30), ("_DROPPED_AT_ONCE", 10), ("_MOST_ALIKE", 5)):
        monkeypatch.setattr(link_store, name, value)
    dice, project = random.Random(1), launch(serve=False)
    ledger = Ledger(project.database, PRICER)
    ledger.book([entry for number in range(90) for entry in run_of(number, 1, dice)])
    one, other = run_of(90, 3, dice), run_of(91, 2, dice)
    ledger.book([*one[:2], other[0]])
    ledger.book([one[2], other[1]])
    assert [call.task for call in project.calls()[-5:]] == [one[0].call.id] * 3 + [other[0].call.id] * 2
    assert project.database.query("SELECT COUNT(*) FROM _task_links")[0][0] < 40
