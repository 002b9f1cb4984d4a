"""What one party has used in the last 60 seconds. Times are milliseconds since the epoch."""

import time
from array import array
from bisect import bisect_left, bisect_right

MINUTE = 60_000
SECOND = 1000
# A time takes 8 bytes, and each count 4. Steps are at most 62: a minute touches 61 seconds, and one may lie ahead.
STEP_BYTES = 16
# Bounds what a step takes to store, whatever usage a provider reports.
_LARGEST_COUNT = 2**32 - 1


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class LastMinute:
    """One step for each second in which it used anything, oldest first.

    A step has the time of its latest use, and counts until a minute after that. So a use counts for 60 to 61 seconds,
    and nobody has to wait for more than 60.
    """

    __slots__ = ("requests", "times", "tokens")

    def __init__(self, packed: bytes = b"") -> None:
        steps = len(packed) // STEP_BYTES
        self.times = array("q", packed[: 8 * steps])
        self.requests = array("I", packed[8 * steps : 12 * steps])
        self.tokens = array("I", packed[12 * steps :])

    def packed(self) -> bytes:
        return b"".join((self.times, self.requests, self.tokens))

    def move_to(self, now: int) -> None:
        """Drops the steps that are over, and those that lie ahead because the clock was set back."""
        times = self.times
        if times and (times[0] <= now - MINUTE or times[-1] > now + SECOND):
            kept = slice(bisect_right(times, now - MINUTE), bisect_right(times, now + SECOND))
            self.times, self.requests, self.tokens = times[kept], self.requests[kept], self.tokens[kept]

    def add(self, at: int, requests: int, tokens: int) -> None:
        """Negative tokens give back some that were added at that time."""
        times, second = self.times, at - at % SECOND
        step = bisect_left(times, second)
        if step == len(times) or times[step] >= second + SECOND:
            if requests <= 0 and tokens <= 0:
                return
            times.insert(step, at)
            self.requests.insert(step, 0)
            self.tokens.insert(step, 0)
        if at > times[step]:
            times[step] = at
        if requests:
            self.requests[step] = min(self.requests[step] + requests, _LARGEST_COUNT)
        if tokens:
            self.tokens[step] = min(max(0, self.tokens[step] + tokens), _LARGEST_COUNT)

    def counts(self, unit: str) -> "array[int]":
        return self.requests if unit == "requests" else self.tokens

    def wait_until(self, unit: str, at_most: int, now: int) -> int:
        """How long until no more than `at_most` of the unit still count."""
        counts, staying = self.counts(unit), 0
        for step in reversed(range(len(counts))):
            staying += counts[step]
            if staying > at_most:
                return self.times[step] + MINUTE - now
        return 0
