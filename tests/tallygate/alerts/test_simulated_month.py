"""The seed is none of those on which the rule's constants were chosen."""

from datetime import timedelta

import pytest

from benchmarks.alerts import error_alarms, minutes_to_catch, quality_alarms, spend_alarms
from benchmarks.month import DAY, MINUTES, Month, Spend, moment
from tallygate.alerts.rules.spikes import Spikes

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("calls_a_day", [20_000, 200])
def test_an_ordinary_month_has_at_most_one_false_alarm(calls_a_day):
    """The nightly job's first run counts, though nothing tells it from any other ninefold rise."""
    month = Month(100, calls_a_day)
    assert len(list(spend_alarms(month.spend))) + error_alarms(month) + quality_alarms(month) <= 1


def test_a_tripling_in_working_time_is_caught_within_15_minutes():
    delays = minutes_to_catch(Month(100, 20_000), times=3, in_working_time=True)
    assert sum(delay <= 15 for delay in delays) >= 0.9 * len(delays)


def alarms_with(times_at, minutes):
    """On steady traffic, which is multiplied by `times_at(minute)` from the 22nd day."""
    start = 21 * DAY
    calls = [20 if minute < start else round(20 * times_at(minute - start)) for minute in range(MINUTES)]
    spend = Spend([0.01 * count for count in calls], calls)
    return [minute - start for minute in spend_alarms(spend, start, start + minutes)], spend


def test_a_slow_rise_does_not_pass_for_a_busy_day():
    [alarm], _ = alarms_with(lambda minute: 1 + minute / 120, 8 * 60)
    assert alarm < 5 * 60


def test_the_end_of_an_outage_is_no_spike():
    alarms, _ = alarms_with(lambda minute: minute > 180, 6 * 60)
    assert alarms == []


def test_a_new_level_is_one_alert_and_is_usual_within_two_days():
    [alarm], spend = alarms_with(lambda minute: 10, 5 * DAY)
    assert not Spikes(spend, moment(23 * DAY), timedelta(hours=1), moment(21 * DAY + alarm)).find(times=3)
