"""Keeps answers in memory, up to a size and an age, and drops those of people who have been forgotten."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tallygate.accounting.call import Call
from tallygate.accounting.database.interface import DatabaseUnavailable
from tallygate.accounting.ledger.forgotten import Notice
from tallygate.proxy.dialects.reply import Said
from tallygate.proxy.settings import CacheSettings

# About what Python needs beside the bytes themselves: for an answer, for each piece of it, and for each use.
_ANSWER_OVERHEAD = 1500
PIECE_OVERHEAD = 48
_USE_OVERHEAD = 800
# One answer may not push out most of the others.
_LARGEST_SHARE = 8
_NOTICE_WAIT_SECONDS = 0.5
_SECONDS_BETWEEN_SWEEPS = 1


@dataclass
class Answer:
    """A reply as its first client got it, and what it cost then."""

    headers: dict[str, str]
    pieces: Sequence[bytes]
    is_stream: bool
    original: Call
    said: Said | None = None
    uses: list[Call] = field(default_factory=list)
    """Who has had it, so that it goes when any of them is forgotten."""
    kept_at: float = field(default_factory=lambda: time.monotonic())
    size: int = 0

    @property
    def age(self) -> float:
        return time.monotonic() - self.kept_at


class AnswerStore:
    """It lives as long as the process, and only the event loop touches it. The least recently used go first."""

    def __init__(self, read_notices: Callable[[], list[Notice]]) -> None:
        self.size = 0
        self._read_notices = read_notices
        self._notices: dict[str, Notice] = {}
        self._answers: OrderedDict[bytes, Answer] = OrderedDict()
        self._ttl = 0.0
        self._most_bytes = 0

    @property
    def largest_answer(self) -> int:
        return self._most_bytes // _LARGEST_SHARE

    def configure(self, settings: CacheSettings | None) -> None:
        self._ttl = settings.ttl if settings else 0
        self._most_bytes = int(settings.max_mb * (1 << 20)) if settings else 0
        # Under the new config, the whole of a prompt that was trimmed may fit.
        for key in [key for key, answer in self._answers.items() if "x-tallygate-context" in answer.headers]:
            self._drop(key)
        self._make_room()

    async def find(self, key: bytes) -> Answer | None:
        """While the ledger cannot say who has been forgotten, nothing is found."""
        if key not in self._answers or not await self._obey_notices():
            return None
        answer = self._answers.get(key)
        if answer is None or answer.age >= self._ttl:
            return None
        self._answers.move_to_end(key)
        return answer

    def keep(self, key: bytes, answer: Answer) -> None:
        self._drop(key)
        if any(notice.covers(answer.original) for notice in self._notices.values()):
            return
        answer.size = _ANSWER_OVERHEAD + sum(len(piece) + PIECE_OVERHEAD for piece in answer.pieces)
        if answer.said:
            answer.size += len(answer.said.text) + sum(len(call.arguments) for call in answer.said.tool_calls)
        self._answers[key] = answer
        self.size += answer.size
        self._make_room()

    def note_use(self, key: bytes, use: Call) -> None:
        answer = self._answers[key]
        answer.uses.append(use)
        answer.size += _USE_OVERHEAD
        self.size += _USE_OVERHEAD
        if len(answer.uses) * _USE_OVERHEAD > self.largest_answer:
            self._drop(key)
        self._make_room()

    async def keep_tidy(self) -> None:
        """What may no longer be served should not lie in memory either."""
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_SWEEPS)
            if self._answers:
                await self._obey_notices()
            # The least recently used is at the front, so an answer goes at most one `ttl` after its last use.
            while self._answers and next(iter(self._answers.values())).age >= self._ttl:
                self._drop(next(iter(self._answers)))

    async def _obey_notices(self) -> bool:
        """Returns whether they could be read."""
        try:
            async with asyncio.timeout(_NOTICE_WAIT_SECONDS):
                notices = await asyncio.to_thread(self._read_notices)
        except (TimeoutError, DatabaseUnavailable):
            return False
        new = [notice for notice in notices if notice.salt not in self._notices]
        self._notices = {notice.salt: notice for notice in notices}
        for key, answer in list(self._answers.items()) if new else ():
            if any(notice.covers(call) for notice in new for call in (answer.original, *answer.uses)):
                self._drop(key)
        return True

    def _make_room(self) -> None:
        while self.size > self._most_bytes:
            self._drop(next(iter(self._answers)))

    def _drop(self, key: bytes) -> None:
        if answer := self._answers.pop(key, None):
            self.size -= answer.size
