"""How often the default rules cry wolf on simulated months, and how soon they catch a tripling of spend."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import accumulate
from math import inf
from statistics import median_high

import click

from benchmarks.month import DAY, MINUTES, Month, Spend, moment
from tallygate.alerts.rules import error_rate, quality
from tallygate.alerts.rules.spikes import Spikes
from tallygate.evaluators.scores.statistics import wilson

_RISES_A_MONTH = 20
_USUAL_ERROR_RATE, _USUAL_PASS_RATE, _SAMPLE_RATE = 0.01, 0.9, 0.05


def spend_alarms(spend: Spend, since: int = 0, until: int = MINUTES - 1, hours: int = 1) -> Iterator[int]:
    """The minutes at which an alert starts, with sixty looks in each window of so many hours."""
    firing_since: datetime | None = None
    for minute in range(since + hours, until + 1, hours):
        if not Spikes(spend, moment(minute), timedelta(hours=hours), firing_since).find(times=3):
            firing_since = None
        elif not firing_since:
            firing_since = moment(minute)
            yield minute


def minutes_to_catch(month: Month, times: float, in_working_time: bool, hours: int = 1) -> list[float]:
    """For rises that begin at random after the first day, and last one window. Infinite for one that is missed."""
    choices = [each for each in range(DAY, MINUTES - DAY) if month.is_working_time(each) == in_working_time]
    delays = []
    for start in month.random.sample(choices, _RISES_A_MONTH):
        alarms = spend_alarms(month.with_rise(start, 60 * hours, times), start, start + 60 * hours, hours)
        delays.append(next(alarms, inf) - start)
    return delays


def error_alarms(month: Month) -> int:
    failed = _some_of(month, month.calls, _USUAL_ERROR_RATE)
    return _alarms(failed, month.calls, 5, lambda bad, total, was: error_rate.is_too_high(bad, total, 0.05, was))


def quality_alarms(month: Month) -> int:
    def is_too_low(failed: int, scored: int, was_firing: bool) -> bool:
        rate = wilson(1 - failed / scored, scored)
        total = {"scored": scored, "scored_pass_rate": rate.value, "scored_ci_high": rate.high}
        return quality.is_too_low(total | {"too_many_unscored": False}, 0.8, was_firing)

    scored = _some_of(month, month.calls, _SAMPLE_RATE)
    return _alarms(_some_of(month, scored, 1 - _USUAL_PASS_RATE), scored, DAY, is_too_low)


def _false_alarms(month: Month, hours: int) -> tuple[int, int, int, int]:
    on_spend = list(spend_alarms(month.spend, hours=hours))
    first_day = sum(minute < DAY for minute in on_spend)
    return first_day, len(on_spend) - first_day, error_alarms(month), quality_alarms(month)


def _some_of(month: Month, counts: Sequence[int], share: float) -> list[int]:
    return [sum(month.random.random() < share for _ in range(count)) for count in counts]


def _alarms(bad: Sequence[int], total: Sequence[int], window: int, fires: Callable[[int, int, bool], bool]) -> int:
    bad, total = [0, *accumulate(bad)], [0, *accumulate(total)]
    alarms, is_firing = 0, False
    for end in range(1, MINUTES):
        start, was_firing = max(0, end - window), is_firing
        if total[end] > total[start]:
            is_firing = fires(bad[end] - bad[start], total[end] - total[start], was_firing)
            alarms += is_firing and not was_firing
    return alarms


def _caught(delays: Sequence[float]) -> str:
    soon, at_all = sum(delay <= 15 for delay in delays), sum(delay < inf for delay in delays)
    return f"{soon / len(delays):.1%} in 15 min, {at_all / len(delays):.1%} in all, median {median_high(delays)} min"


@click.command()
@click.option("--seeds", type=(int, int), default=(200, 210), metavar="FROM UNTIL", help="0 to 9 were used for tuning.")
@click.option("--calls-a-day", "volumes", type=int, multiple=True, default=(100_000, 20_000, 2000, 200))
@click.option("--hours", type=click.IntRange(1, 24), default=1, help="The spend rule's window, and a rise's length.")
def main(seeds: tuple[int, int], volumes: tuple[int, ...], hours: int) -> None:
    for volume in volumes:
        months = [Month(seed, volume) for seed in range(*seeds)]
        alarms = [_false_alarms(month, hours) for month in months]
        first_day, spend, errors, low_quality = map(sum, zip(*alarms, strict=True))
        click.echo(f"{volume:,} calls a day, {len(months)} months")
        click.echo(
            f"  false alarms: {first_day} on the first day's spend, {spend} on later spend, {errors} on errors, "
            f"{low_quality} on quality"
        )
        on_spend, in_all = sum(sum(month[:2]) <= 1 for month in alarms), sum(sum(month) <= 1 for month in alarms)
        click.echo(f"  months with at most one: {on_spend} on spend, {in_all} in all")
        for times, in_working_time in ((3, True), (3, False), (10, True), (2, True)):
            delays = [delay for month in months for delay in minutes_to_catch(month, times, in_working_time, hours)]
            when = "working time" if in_working_time else "other times"
            click.echo(f"  {times}x, {when}: {_caught(delays)}")


if __name__ == "__main__":
    main()
