"""Tells a rise in spend from the rhythm of the week and from chance. It does no I/O of its own.

The constants were chosen on the simulated months of seeds 0 to 9, in `benchmarks/alerts.py`.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import cached_property, lru_cache
from itertools import pairwise
from math import sqrt
from statistics import median, median_high
from typing import NamedTuple, Protocol

QUARTER = timedelta(minutes=15)
_DAY = timedelta(days=1)
_WEEK = timedelta(weeks=1)
_QUARTERS_A_DAY = _DAY // QUARTER
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAYS_BACK = [days * _DAY for days in range(1, 8)]
_WEEKS_BACK = [weeks * _WEEK for weeks in range(1, 5)]
# If the last day's spend is over this many times its usual, older days are no guide.
_MOST_GROWTH = 2
# How much busier or quieter than usual a day may be taken to be. With no bound, a slow rise would pass for a busy day,
# and the end of an outage for a spike.
_MOST_LEVEL = 1.5
# The window before shows the day's level only as far as it has traffic: with this many lumps, it is half believed.
_LUMPS_TO_HALF_BELIEVE = 30
# A sudden rise shows first in the end of the window, and a rise in thin traffic only in the whole of it.
_PARTS_OF_WINDOW = (6, 4, 2, 1)


class Bar(NamedTuple):
    """What a stretch must reach."""

    way: float
    """How far from the usual spend to `times` that. At 1, chance would hide half of all rises of just that size."""
    sigmas: float
    doubt: float
    """The usual spend is an estimate, so the sigmas are counted from this many times it."""


TO_START = Bar(way=0.55, sigmas=4.5, doubt=1.3)
TO_GO_ON = Bar(way=0.3, sigmas=1.5, doubt=1)
_SIGMAS_ON_THE_FIRST_DAY = 7.5


class History(Protocol):
    """The spend in one currency."""

    @property
    def start(self) -> datetime: ...

    def spent(self, since: datetime, until: datetime) -> float: ...

    def calls(self, since: datetime, until: datetime) -> int: ...

    def quarters(self, since: datetime, until: datetime) -> Sequence[float]:
        """The spend of each quarter hour. Both ends are the starts of one."""


class Stretch(NamedTuple):
    """The newest part of the window."""

    length: timedelta
    spent: float
    usual: float


class Spikes:
    """One look. While an alert fires, what is usual is taken from before it began, for up to a day."""

    def __init__(self, history: History, now: datetime, window: timedelta, firing_since: datetime | None) -> None:
        self._history = history
        self._now = now
        self._window = window
        self._bar = TO_GO_ON if firing_since else TO_START
        self._onset = max(firing_since, now - _DAY) if firing_since else now

    def find(self, times: float) -> Stretch | None:
        factor = 1 + self._bar.way * (times - 1)
        lengths, sigmas = [self._window / parts for parts in _PARTS_OF_WINDOW], self._bar.sigmas
        if self._bar is TO_START and self._is_first_day:
            # With no other day to go by, a morning looks like a slow rise, and little is known of the noise.
            lengths = [length for length in lengths if length <= QUARTER] or lengths[:1]
            sigmas = _SIGMAS_ON_THE_FIRST_DAY
        for length in lengths:
            # Most looks end here, which spares them most of the queries.
            if self._history.spent(self._now - length, self._now) <= factor * self._around(length) / _MOST_LEVEL:
                continue
            stretch = self._stretch(length)
            if stretch and stretch.spent > factor * stretch.usual and self._sigmas(stretch) >= sigmas:
                return stretch
        return None

    def longest_stretch(self) -> Stretch | None:
        stretches = (self._stretch(self._window / parts) for parts in reversed(_PARTS_OF_WINDOW))
        return next(filter(None, stretches), None)

    def _stretch(self, length: timedelta) -> Stretch | None:
        """None while the books are too young to say what is usual."""
        before_until = self._onset - length
        before_since = max(before_until - self._window, self._history.start)
        if before_until - before_since < length:
            return None
        # A job that runs for some minutes each night is lost in the quarter hours around it.
        to_the_minute = self._on_other_days(self._now - length, self._now)
        usual = max(self._around(length), to_the_minute)
        if self._is_first_day or self._has_outgrown_the_past:
            just_before = self._history.spent(before_since, before_until)
            usual = max(usual, just_before * (length / (before_until - before_since)))
        else:
            usual *= self._level(before_since, before_until)
        return Stretch(length, self._history.spent(self._now - length, self._now), usual)

    def _around(self, length: timedelta) -> float:
        """What other days spent in that long, over the quarter hours around this time."""
        since, until = _floor(self._now - length) - QUARTER, _floor(self._now) + 2 * QUARTER
        return self._on_other_days(since, until) * (length / (until - since))

    def _level(self, since: datetime, until: datetime) -> float:
        """How busy today is, as a multiple of other days."""
        prior = _LUMPS_TO_HALF_BELIEVE * self._lump
        if not prior:
            return 1
        level = (self._history.spent(since, until) + prior) / (self._on_other_days(since, until) + prior)
        level = max(level, 1 / _MOST_LEVEL)
        # Books that began on a weekend say nothing of how busy a Monday may be.
        return min(level, _MOST_LEVEL) if self._now - self._history.start > _WEEK else level

    def _on_other_days(self, since: datetime, until: datetime) -> float:
        if self._has_outgrown_the_past:
            return max(self._earlier(since, until, _DAYS_BACK), default=0)
        return self._typical(since, until)

    def _typical(self, since: datetime, until: datetime) -> float:
        """That of a working day of the last week or, if higher, of this weekday in the last weeks."""
        days = sorted(self._earlier(since, until, _DAYS_BACK), reverse=True)
        if not days:
            return 0
        # Of five days or more, the third highest is neither a weekend's nor a freak.
        working_day = days[2] if len(days) >= 5 else days[0]
        weeks = self._earlier(since, until, _WEEKS_BACK)
        return max(working_day, _middle(weeks)) if weeks else working_day

    def _earlier(self, since: datetime, until: datetime, shifts: Sequence[timedelta]) -> list[float]:
        most, least = since - self._history.start, until - self._onset
        return [self._history.spent(since - back, until - back) for back in shifts if least <= back <= most]

    @property
    def _is_first_day(self) -> bool:
        return self._now - self._history.start < _DAY + 2 * QUARTER + self._window

    @cached_property
    def _has_outgrown_the_past(self) -> bool:
        until = _floor(self._onset - self._window)
        since = until - _DAY
        has_a_past = since - _DAY >= self._history.start
        return has_a_past and self._history.spent(since, until) > _MOST_GROWTH * self._typical(since, until)

    def _sigmas(self, stretch: Stretch) -> float:
        """Spend comes in lumps. The square root of a count of them varies by a half, whatever the count."""
        lump = self._lump
        if self._is_first_day or not lump:
            # The few calls so far may all have been small ones.
            lump = max(lump, stretch.spent / max(1, self._history.calls(self._now - stretch.length, self._now)))
        return 2 * (sqrt(stretch.spent / lump) - sqrt(self._bar.doubt * stretch.usual / lump))

    @cached_property
    def _lump(self) -> float:
        """What is spent at one go: one call's cost, or more where calls differ in size or come in bursts."""
        until = self._onset - self._window / _PARTS_OF_WINDOW[0]
        since = max(until - _WEEK, self._history.start)
        one_call = self._history.spent(since, until) / max(1, self._history.calls(since, until))
        # The rise itself must not pass for noise.
        until = _floor(self._onset - self._window)
        quarters = self._history.quarters(_floor(since) + QUARTER, until) if since + QUARTER < until else []
        return max(one_call, _dispersion(tuple(quarters)))


@lru_cache(maxsize=8)  # the quarters stay the same for many looks
def _dispersion(quarters: tuple[float, ...]) -> float:
    """Variance over mean on a middling day, from the steps between quarter hours, less those that come every day."""
    steps = [later - earlier for earlier, later in pairwise(quarters)]
    if len(steps) >= 5 * _QUARTERS_A_DAY:
        daily = [median(steps[slot::_QUARTERS_A_DAY]) for slot in range(_QUARTERS_A_DAY)]
        steps = [step - daily[place % _QUARTERS_A_DAY] for place, step in enumerate(steps)]
    days = [slice(max(0, end - _QUARTERS_A_DAY), end) for end in range(len(steps), 0, -_QUARTERS_A_DAY)]
    ratios = [sum(step * step for step in steps[day]) / (2 * sum(quarters[day])) for day in days if any(quarters[day])]
    return median_high(ratios) if ratios else 0


def _middle(spends: Sequence[float]) -> float:
    """Of two, the higher: the other may have been a holiday."""
    return max(spends) if len(spends) == 2 else median(spends)


def _floor(moment: datetime) -> datetime:
    return moment - (moment - _EPOCH) % QUARTER
