"""Tells a rise in spend from the rhythm of the week and from chance. It does no I/O of its own.

The constants were chosen on the simulated months of seeds 0 to 9, in `benchmarks/alerts.py`.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import cached_property
from itertools import pairwise
from math import sqrt
from statistics import median, median_high
from typing import NamedTuple, Protocol

QUARTER = timedelta(minutes=15)
_DAY = timedelta(days=1)
_WEEK = timedelta(weeks=1)
_QUARTERS_A_DAY = _DAY // QUARTER
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_WEEKS_COMPARED = 4
# If spend has grown by more than this since those weeks, they are no guide.
_MOST_GROWTH = 2
# A sudden rise shows first in the end of the window, and a rise in thin traffic only in the whole of it.
_PARTS_OF_WINDOW = (6, 4, 2, 1)


class Bar(NamedTuple):
    """What a stretch must reach."""

    way: float
    """How far from the usual spend to `times` that. At 1, chance would hide half of all rises of just that size."""
    sigmas: float


TO_START = Bar(way=0.55, sigmas=6)
TO_GO_ON = Bar(way=0.3, sigmas=1.5)
_SIGMAS_ON_THE_FIRST_DAY = 9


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
        if self._bar is TO_START and self._now - self._history.start < _DAY + 2 * QUARTER + self._window:
            # With no other day to go by, a morning looks like a slow rise, and little is known of the noise.
            lengths = [length for length in lengths if length <= QUARTER] or lengths[:1]
            sigmas = _SIGMAS_ON_THE_FIRST_DAY
        for length in lengths:
            stretch = self._stretch(length)
            if stretch is None or stretch.spent <= factor * stretch.usual:
                continue
            # A job that runs for some minutes each night is lost in the quarter hours around it.
            to_the_minute = self._on_other_days(self._now - stretch.length, self._now)
            stretch = stretch._replace(usual=max(stretch.usual, to_the_minute))
            if stretch.spent > factor * stretch.usual and self._sigmas(stretch) >= sigmas:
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
        since, until = _floor(self._now - length) - QUARTER, _floor(self._now) + 2 * QUARTER
        usual = self._on_other_days(since, until) * (length / (until - since))
        # One week may have had a holiday, and a few days say nothing of the day after a weekend.
        if len(self._weeks_back) < 2:
            just_before = self._history.spent(before_since, before_until)
            usual = max(usual, just_before * (length / (before_until - before_since)))
        return Stretch(length, self._history.spent(self._now - length, self._now), usual)

    def _on_other_days(self, since: datetime, until: datetime) -> float:
        """The middle one of the last weeks, scaled for growth, or else the highest of the last days."""
        if self._weeks_back:
            spends = [self._history.spent(since - back, until - back) for back in self._weeks_back]
            return self._growth * _middle(spends)
        days_back = [days * _DAY for days in range(1, 8)]
        usable = [back for back in days_back if since - back >= self._history.start and until - back <= self._onset]
        return max((self._history.spent(since - back, until - back) for back in usable), default=0)

    @cached_property
    def _weeks_back(self) -> list[timedelta]:
        return self._weeks_on_the_books if self._growth <= _MOST_GROWTH else []

    @cached_property
    def _weeks_on_the_books(self) -> list[timedelta]:
        weeks = (self._day_before[0] - self._history.start) // _WEEK
        return [number * _WEEK for number in range(1, min(weeks, _WEEKS_COMPARED) + 1)]

    @cached_property
    def _day_before(self) -> tuple[datetime, datetime]:
        until = _floor(self._onset - self._window)
        return until - _DAY, until

    @cached_property
    def _growth(self) -> float:
        """Never under 1: the day after a holiday is as busy as ever."""
        since, until = self._day_before
        then = [self._history.spent(since - back, until - back) for back in self._weeks_on_the_books]
        lately = self._history.spent(since, until)
        if not then or lately <= _middle(then):
            return 1
        return lately / _middle(then) if _middle(then) else float("inf")

    def _sigmas(self, stretch: Stretch) -> float:
        """Spend comes in lumps. The square root of a count of them varies by a half, whatever the count."""
        lump = self._lump or stretch.spent / max(1, self._history.calls(self._now - stretch.length, self._now))
        return 2 * (sqrt(stretch.spent / lump) - sqrt(stretch.usual / lump))

    @cached_property
    def _lump(self) -> float:
        """What is spent at one go: one call's cost, or more where calls differ in size or come in bursts."""
        until = self._onset - self._window / _PARTS_OF_WINDOW[0]
        since = max(until - _WEEK, self._history.start)
        one_call = self._history.spent(since, until) / max(1, self._history.calls(since, until))
        # The rise itself must not pass for noise.
        until = _floor(self._onset - self._window)
        quarters = self._history.quarters(_floor(since) + QUARTER, until) if since + QUARTER < until else []
        return max(one_call, _dispersion(quarters))


def _dispersion(quarters: Sequence[float]) -> float:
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
