"""Chooses the calls to examine: all of them on a quiet day, and an ever smaller share on a busy one."""

from zlib import crc32

from tallygate.proxy.upstream.attempt import Attempt

# For each worker and UTC day. After the first calls, the share halves whenever so many more have been examined.
_ALL_OF_THE_FIRST = 2000
_EXAMINED_AT_EACH_SHARE = 1000
_TAKEN_TOGETHER = 32
_OPENINGS_REMEMBERED = 4096
_WORDS_HASHED = 256
_DAY_LENGTH = len("2026-06-01")


class Chooser:
    """A repeat shows only if both of its calls are examined. So the choice goes by a hash of the user's first words,
    which is the same for identical requests and throughout a conversation, in every worker.
    """

    _day: str
    _weight: int
    _calls_left: int
    _times_seen: dict[int, int]

    def __init__(self) -> None:
        self._begin("")

    def weight_of(self, attempt: Attempt) -> int:
        """How many calls this one stands for, or 0 if it is not to be examined."""
        request = attempt.request
        if request.body.json is None or request.dialect.prompt_field is None:
            return 0
        day = attempt.started_at[:_DAY_LENGTH]
        if day > self._day:
            self._begin(day)
        if self._calls_left == 0:
            self._weight *= 2
            self._calls_left = _EXAMINED_AT_EACH_SHARE * self._weight
        self._calls_left -= 1
        if self._weight > 1 and self._draw(request.dialect.first_words(request.body.json)) % self._weight:
            return 0
        return self._weight

    def _begin(self, day: str) -> None:
        self._day = day
        self._weight = 1
        self._calls_left = _ALL_OF_THE_FIRST
        self._times_seen = {}

    def _draw(self, words: str) -> int:
        opening = crc32(f"{self._day}{len(words)}{words[-_WORDS_HASHED:]}".encode(errors="replace"))
        if len(self._times_seen) >= _OPENINGS_REMEMBERED:
            self._times_seen.clear()
        times = self._times_seen[opening] = self._times_seen.get(opening, 0) + 1
        # A very common opening must not be all in or all out, so its later calls take turns.
        return opening + max(0, times - _TAKEN_TOGETHER)
