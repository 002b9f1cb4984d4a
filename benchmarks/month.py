"""A simulated month of ordinary traffic, by the minute. It is made up, and stands for no real app."""

import math
import random
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import accumulate

DAY = 24 * 60
MINUTES = 30 * DAY
MINUTE = timedelta(minutes=1)
_START = datetime(2026, 3, 2, tzinfo=UTC)
_CALLS_IN_A_BURST = 3


class Spend:
    """A `History` of the month."""

    start = _START

    def __init__(self, costs: Sequence[float], calls: Sequence[int]) -> None:
        self._costs, self._calls = [0, *accumulate(costs)], [0, *accumulate(calls)]

    def spent(self, since: datetime, until: datetime) -> float:
        return self._costs[_minute(until)] - self._costs[_minute(since)]

    def calls(self, since: datetime, until: datetime) -> int:
        return self._calls[_minute(until)] - self._calls[_minute(since)]

    def quarters(self, since: datetime, until: datetime) -> list[float]:
        return [self._costs[at + 15] - self._costs[at] for at in range(_minute(since), _minute(until), 15)]


class Month:
    """Busy by day and on weekdays, with growth, a holiday, a nightly job, good and bad days, and bursts of calls."""

    def __init__(self, seed: int, calls_a_day: int) -> None:
        self.random = random.Random(f"{seed} {calls_a_day}")
        self._first_weekday = self.random.randrange(7)
        self._holiday = self.random.randrange(30)
        shape = list(self._shape())
        scale = calls_a_day * 30 / sum(shape)
        self.rates = [each * scale for each in shape]
        self.costs, self.calls = [0.0] * MINUTES, [0] * MINUTES
        self._add_traffic(self.costs, self.calls, range(MINUTES), 1)
        self.spend = Spend(self.costs, self.calls)

    def is_working_time(self, minute: int) -> bool:
        return self._is_working_day(minute // DAY) and 9 <= minute % DAY / 60 < 18

    def with_rise(self, start: int, length: int, times: float) -> Spend:
        costs, calls = list(self.costs), list(self.calls)
        self._add_traffic(costs, calls, range(start, start + length), times - 1)
        return Spend(costs, calls)

    def _is_working_day(self, day: int) -> bool:
        return (self._first_weekday + day) % 7 < 5 and day != self._holiday

    def _shape(self) -> Iterator[float]:
        drift = 0.0
        for day in range(30):
            level = self.random.lognormvariate(0, 0.12) * (1 + 0.2 * day / 30)
            busy = 1 if self._is_working_day(day) else 0.35
            for minute in range(DAY):
                hour = minute / 60
                daytime = math.exp(-(((hour - 11) / 2.5) ** 2)) + math.exp(-(((hour - 16) / 3) ** 2))
                nightly_job = 1 if 2 * 60 <= minute < 2 * 60 + 10 else 0
                # It wanders by about 12%, and forgets in an hour.
                drift = drift * (1 - 1 / 60) + self.random.gauss(0, 0.022)
                yield level * math.exp(drift) * (0.12 + busy * daytime + nightly_job)

    def _add_traffic(self, costs: list[float], calls: list[int], minutes: range, factor: float) -> None:
        draw = self.random
        for minute in minutes:
            bursts = self.rates[minute] * factor / _CALLS_IN_A_BURST
            at = draw.expovariate(bursts)
            while at < 1:
                when = minute + at
                while when < MINUTES:
                    costs[int(when)] += 0.005 * draw.lognormvariate(0, 0.8)
                    calls[int(when)] += 1
                    when += draw.random() if draw.random() > 1 / _CALLS_IN_A_BURST else MINUTES
                at += draw.expovariate(bursts)


def moment(minute: int) -> datetime:
    return _START + minute * MINUTE


@lru_cache(maxsize=1 << 16)
def _minute(when: datetime) -> int:
    return min(max(0, (when - _START) // MINUTE), MINUTES)
