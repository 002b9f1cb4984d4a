"""The seed is none of those on which the rule's constants were chosen."""

import pytest

from benchmarks.alerts import error_alarms, minutes_to_catch, quality_alarms, spend_alarms
from benchmarks.month import Month

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("calls_a_day", [20_000, 200])
def test_an_ordinary_month_has_at_most_one_false_alarm_after_its_first_night(calls_a_day):
    month = Month(100, calls_a_day)
    # On its first night, nothing tells the nightly job from any other ninefold rise.
    first_job = range(2 * 60, 2 * 60 + 15)
    on_spend = [minute for minute in spend_alarms(month.spend) if minute not in first_job]
    assert len(on_spend) + error_alarms(month) + quality_alarms(month) <= 1


def test_a_tripling_in_working_time_is_caught_within_15_minutes():
    delays = minutes_to_catch(Month(100, 20_000), times=3, in_working_time=True)
    assert sum(delay is not None and delay <= 15 for delay in delays) >= 0.8 * len(delays)
