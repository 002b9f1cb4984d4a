"""Gives up on an upstream that has gone silent."""

import asyncio
import time
from types import TracebackType


class UpstreamSilent(Exception):
    """Nothing came from the upstream within its time limit."""


class Watchdog:
    """Set `deadline` before each wait on the upstream, and to None while waiting on the client.

    One timer checks it now and then. A timer for each chunk would cost a tenth of the relay's time.
    """

    __slots__ = ("_longest_nap", "_task", "_timer", "deadline", "has_fired")

    def __init__(self, first_byte: float, idle: float) -> None:
        self.deadline: float | None = time.monotonic() + first_byte
        self._longest_nap = min(first_byte, idle)
        self.has_fired = False

    def __enter__(self) -> "Watchdog":
        self._task = asyncio.current_task()
        self._timer = asyncio.get_running_loop().call_later(self._longest_nap, self._check)
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._timer.cancel()
        task = self._task
        self._task = None
        if self.has_fired and kind is asyncio.CancelledError and task and task.uncancel() == 0:
            raise UpstreamSilent from None

    def _check(self) -> None:
        left = self._longest_nap if self.deadline is None else self.deadline - time.monotonic()
        if left > 0:
            self._timer = asyncio.get_running_loop().call_later(min(left, self._longest_nap), self._check)
        elif self._task:
            self.has_fired = True
            self._task.cancel()
