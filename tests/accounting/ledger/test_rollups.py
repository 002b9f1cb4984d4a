from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tallygate.accounting.call import Usage
from tallygate.accounting.ledger import rollups
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.repricing import reprice
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.reports.cost_report import cost_report
from tallygate.accounting.reports.latency_report import latency_report
from tallygate.config import Config
from tallygate.service.prices import Prices
from tests.support.books import book, call_at

# Three days around a change of the clocks in New York.
START = datetime(2026, 3, 7, tzinfo=UTC)
MOMENTS = st.builds(
    lambda q, s: START + timedelta(minutes=15 * q, seconds=s), st.integers(0, 288), st.sampled_from([0, 1, 899.5])
)
CALLS = st.builds(
    call_at,
    MOMENTS,
    st.builds(Usage, st.integers(0, 10**9), st.integers(0, 999), st.none() | st.integers(0, 999)),
    st.sampled_from(["reported", "estimated"]),
    model=st.sampled_from(["gpt-4o", "mine", None]),
    kind=st.sampled_from(["app", "judge"]),
    outcome=st.sampled_from(["ok", "timeout", "rejected"]),
    user=st.sampled_from([None, "ann", "李"]),
    tags=st.dictionaries(st.sampled_from(["team", 'a."b']), st.sampled_from(["x", "y", ""])),
)
DIMENSIONS = st.lists(
    st.sampled_from(["model", "day", "hour", "month", "user", "prompt", "tag:team", 'tag:a."b']),
    unique=True,
    max_size=3,
)
SELECTIONS = st.builds(
    Selection,
    st.none() | MOMENTS,
    st.none() | MOMENTS,
    st.sampled_from([{}, {}, {"model": ["mine", ""]}, {"tag:team": ["x"]}, {"user": ["李"]}]),
    st.sampled_from([UTC, ZoneInfo("America/New_York"), ZoneInfo("Asia/Kathmandu")]),
)
NEW_PRICER = Prices.of(
    Config.model_validate({"models": {"*": {"price": {"currency": "CNY", "input": "0.7", "output": 3}}}})
).pricer


@pytest.fixture
def database(launch):
    return launch(serve=False).database


@settings(max_examples=60)
@given(st.lists(CALLS, max_size=12), DIMENSIONS, SELECTIONS, SELECTIONS)
def test_rollups_equal_the_calls_after_a_crash_a_replay_and_a_reprice(database, calls, by, selection, repriced):
    def check():
        assert rollups.sums(database, selection, by) == rollups.sums(database, selection, by, from_calls=True)

    with pytest.raises(KeyboardInterrupt), database.transaction():
        rollups.apply(database, "1 = 1", [])
        raise KeyboardInterrupt
    book(database, calls[: len(calls) // 2])
    book(database, calls)
    check()
    reprice(Ledger(database, NEW_PRICER), NEW_PRICER, repriced, {}, dry_run=False, force=True)
    check()
    listed = list(CallStore(database).newest(selection, None))
    for total in cost_report(database, selection, by).totals:
        if currency := total["currency"]:
            assert Decimal(total["cost"]) == sum(Decimal(call.cost) for call in listed if call.currency == currency)


def test_sums_are_exact_where_floats_and_one_integer_are_not(database):
    calls = [call_at(START) for _ in range(3)]
    for call in calls:
        call.cost = "9000000.000000999999"
    book(database, calls)
    database.execute("DELETE FROM _days")
    rollups.rebuild(database)
    assert cost_report(database, Selection(), []).totals[0]["cost"] == "27000000.000002999997"


def test_latency_over_many_calls_is_sampled_and_says_so(database):
    book(database, [call_at(START + timedelta(microseconds=n), duration_ms=float(n + 1)) for n in range(1000)])
    [exact], [sampled] = (latency_report(database, Selection(), ["model"], most).rows for most in (None, 100))
    assert [exact[f"duration_{name}"] for name in ("p50_ms", "p95_ms", "p99_ms", "n")] == [500, 950, 990, 1000]
    assert (exact["one_call_in"], sampled["one_call_in"], sampled["duration_n"], sampled["duration_p50_ms"]) == (
        1,
        10,
        100,
        491,
    )
