"""Finds a request's task before it is sent, which only a cap per task needs."""

import asyncio
from contextlib import suppress

from tallygate.accounting.clues import Clues
from tallygate.accounting.database.interface import Database
from tallygate.accounting.tasks.joining import task_followed
from tallygate.accounting.tasks.matching import Fit
from tallygate.proxy.tasks.reading import ClueReader, has_clues
from tallygate.proxy.upstream.attempt import Attempt

# Long enough for any process to book the call before, which a quick agent follows within milliseconds.
_LOOKUP_SECONDS = 0.4
_SECONDS_BETWEEN_LOOKS = 0.015
_REMEMBERED = 20_000
# What looks like a branch may follow a twin of that call, which is not booked yet.
_IN_DOUBT = (Fit.NONE, Fit.BRANCH)


class TaskFinder:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._waited_for: set[int] = set()

    async def find(self, attempt: Attempt, patience: float) -> str | None:
        """None for a request that opens a task. Raises if the database does not answer within `patience` seconds."""
        if not has_clues(attempt.request):
            return None
        clues = ClueReader(attempt.request).clues()
        if not clues.follows:
            return None
        async with asyncio.timeout(patience):
            task, fit = await self._look(attempt, clues)
        if fit not in _IN_DOUBT or clues.follows[0].reply in self._waited_for:
            return task
        with suppress(TimeoutError):
            async with asyncio.timeout(_LOOKUP_SECONDS):
                while fit in _IN_DOUBT:
                    await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
                    task, fit = await self._look(attempt, clues)
                return task
        # A worked example in a prompt is never found, so only the first call that has it waits.
        if len(self._waited_for) >= _REMEMBERED:
            self._waited_for.clear()
        self._waited_for.add(clues.follows[0].reply)
        return task

    async def _look(self, attempt: Attempt, clues: Clues) -> tuple[str | None, Fit]:
        return await asyncio.to_thread(task_followed, self._database, attempt.request_id, clues)
