"""Keeps background jobs running. One that dies is logged, started again after a pause, and shown in `/healthz`."""

import asyncio
import logging
import threading
import time
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from tallygate.accounting.database.interface import StatementRefused
from tallygate.accounting.record import Record

_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 30
# A job that has lasted this long since its restart counts as well again.
_RECOVERY_SECONDS = 5
log = logging.getLogger(__name__)


class _Health:
    """How one job has fared."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.deaths = 0
        self.last_fault: str | None = None
        self._pause = 0.0
        self._well_again_at = 0.0

    @property
    def is_failing(self) -> bool:
        return time.monotonic() < self._well_again_at

    def note_death(self, fault: BaseException) -> float:
        """Returns the seconds to wait before starting it again."""
        is_news = not self.is_failing or self.last_fault != type(fault).__name__
        self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS) if self.is_failing else _FIRST_PAUSE_SECONDS
        self._well_again_at = time.monotonic() + self._pause + _RECOVERY_SECONDS
        self.deaths += 1
        self.last_fault = type(fault).__name__
        # Any other message may quote a caller's text.
        cause = f"{self.last_fault} ({fault})" if isinstance(fault, StatementRefused | OSError) else self.last_fault
        frames = "\n" + "".join(traceback.format_tb(fault.__traceback__)) if is_news else ""
        log.error("the job %r died of %s; it starts again in %g s%s", self.name, cause, self._pause, frames)
        return self._pause


class Supervisor:
    def __init__(self) -> None:
        self._jobs: dict[str, _Health] = {}

    @property
    def failing(self) -> list[str]:
        return [job.name for job in self._jobs.values() if job.is_failing]

    def report(self) -> dict[str, Record]:
        return {
            job.name: {"status": "failing" if job.is_failing else "ok", "deaths": job.deaths, "fault": job.last_fault}
            for job in self._jobs.values()
        }

    @asynccontextmanager
    async def running(self, name: str, job: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
        """Runs `job` on the event loop for as long as the block lasts."""
        health = self._jobs.setdefault(name, _Health(name))

        async def keep_alive() -> None:
            while True:
                try:
                    return await job()
                except (Exception, asyncio.CancelledError) as fault:
                    # A job also gets CancelledError from something else that it awaited, and that is a death.
                    if isinstance(fault, asyncio.CancelledError) and task.cancelling():
                        raise
                    pause = health.note_death(fault)
                await asyncio.sleep(pause)

        task = asyncio.create_task(keep_alive(), name=name)
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])

    def start_thread(
        self, name: str, job: Callable[[threading.Event], None], stopping: threading.Event
    ) -> threading.Thread:
        """Runs `job`, which is to return once `stopping` is set. One that is down by then gets a last run."""
        health = self._jobs.setdefault(name, _Health(name))

        def keep_alive() -> None:
            while True:
                try:
                    return job(stopping)
                except BaseException as fault:  # SystemExit, or a native library's panic, would end a thread unseen
                    pause = health.note_death(fault)
                if stopping.is_set():
                    return None
                stopping.wait(pause)

        thread = threading.Thread(target=keep_alive, name=name, daemon=True)
        thread.start()
        return thread
