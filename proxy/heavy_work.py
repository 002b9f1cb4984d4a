"""Keeps work that grows with a call's size from stalling the other calls."""

import asyncio
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
# Counting the tokens of this much text takes about a millisecond.
_INLINE_BYTES = 8 << 10
PIECE_BYTES = 256 << 10
"""Parsing, inflating or copying this much takes about as long. The event loop does no more of it at a time."""
HUGE_BYTES = 1 << 20
_SECONDS_AFTER_INFLATING = 0.005
# Huge work has a thread of its own, so that nothing smaller queues behind it. A second would only fight for the GIL.
_HUGE_LANE = ThreadPoolExecutor(1, "huge-calls")
_USUAL_LANE = ThreadPoolExecutor(4, "large-calls")


class _QuickTurns:
    """While a thread computes, the event loop waits 5 ms for the GIL after each system call. This shortens that."""

    _SECONDS = 0.0001

    def __init__(self) -> None:
        self._usual = sys.getswitchinterval()
        self._running = 0
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        self._count(1)

    def __exit__(self, *error: object) -> None:
        self._count(-1)

    def run(self, work: Callable[[], T]) -> T:
        with self:
            return work()

    def _count(self, change: int) -> None:
        with self._lock:
            self._running += change
            sys.setswitchinterval(self._SECONDS if self._running else self._usual)


quick_turns = _QuickTurns()


def off_loop(size: int, work: Callable[[], T]) -> asyncio.Future[T]:
    lane = _HUGE_LANE if size > HUGE_BYTES else _USUAL_LANE
    return asyncio.get_running_loop().run_in_executor(lane, quick_turns.run, work)


async def off_loop_if_large(size: int, work: Callable[[], T]) -> T:
    if size <= _INLINE_BYTES:
        return work()
    return await off_loop(size, work)


async def off_loop_to_the_end(size: int, work: Callable[[], None]) -> None:
    """For work that must be done even if the call is cancelled. The cancellation waits for it."""
    if size <= _INLINE_BYTES:
        work()
        return
    running = off_loop(size, work)
    try:
        await asyncio.shield(running)
    except asyncio.CancelledError:
        await asyncio.wait([running])
        raise


async def let_others_run(*, is_inflating: bool) -> None:
    """Between two pieces of a large body. A compressed one always has the next ready, and would fill every turn."""
    await asyncio.sleep(_SECONDS_AFTER_INFLATING if is_inflating else 0)


async def joined(pieces: Sequence[bytes]) -> bytes:
    """For a large body. Python lets go of the GIL while it copies a megabyte or more, so this needs no lane's turn."""
    return await asyncio.to_thread(b"".join, pieces)
