"""SIGTERM and SIGINT stop a process, and SIGHUP has it read its config again."""

import asyncio
import os
import signal
import threading
from collections.abc import Callable

_SECONDS_TO_CLOSE = 25


class Stopping:
    """Once it is asked for, a database that hangs cannot keep the process alive: the journal has the calls."""

    def __init__(self, grace: Callable[[], float]) -> None:
        self._grace = grace
        self._is_asked = asyncio.Event()

    def ask(self) -> None:
        if not self._is_asked.is_set():
            deadline = threading.Timer(self._grace() + _SECONDS_TO_CLOSE, os._exit, [1])
            deadline.daemon = True
            deadline.start()
        self._is_asked.set()

    async def wait(self) -> None:
        await self._is_asked.wait()


def stop_signal(grace: Callable[[], float] = lambda: 0) -> Stopping:
    stopping = Stopping(grace)
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.ask)
    return stopping


def hold_hangups() -> None:
    """A SIGHUP that comes while the process starts would kill it. Now it waits for `release_hangups`."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])


def release_hangups() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])


def on_hangup(act: Callable[[], None]) -> None:
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, act)
    release_hangups()
