"""Takes holds under spend caps in the database, on a thread of its own."""

import asyncio
import queue
import threading
from concurrent.futures import Future
from contextlib import suppress

from tallygate.accounting.database.interface import Database, DatabaseUnavailable, RowRefused
from tallygate.accounting.ledger import hold_store
from tallygate.accounting.ledger.cap_store import Standing
from tallygate.accounting.ledger.hold_store import Claim

_MOST_WAITING = 20_000
_IDLE_SECONDS = 0.2
_Answer = Future[list[Standing] | None]


class Reserver:
    """All the claims that wait go into one transaction."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: queue.Queue[tuple[Claim, float, _Answer]] = queue.Queue(_MOST_WAITING)

    async def reserve(self, claim: Claim, wait: float) -> list[Standing] | None:
        """How the claim's accounts stood. None if the database gave no answer in `wait` seconds."""
        answer: _Answer = Future()
        try:
            self._waiting.put_nowait((claim, wait, answer))
            async with asyncio.timeout(wait):
                return await asyncio.wrap_future(answer)
        except (TimeoutError, queue.Full):
            return None

    def run(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            with suppress(queue.Empty):
                taken = [self._waiting.get(timeout=_IDLE_SECONDS)]
                taken += [self._waiting.get() for _ in range(self._waiting.qsize())]
                batch = [
                    (claim, wait, answer) for claim, wait, answer in taken if answer.set_running_or_notify_cancel()
                ]
                if batch:
                    self._answer(batch)

    def _answer(self, batch: list[tuple[Claim, float, _Answer]]) -> None:
        standings = None
        try:
            standings = self._reserve([claim for claim, _, _ in batch], min(wait for _, wait, _ in batch))
        finally:
            for place, (_, _, answer) in enumerate(batch):
                answer.set_result(standings[place] if standings else None)

    def _reserve(self, claims: list[Claim], wait: float) -> list[list[Standing]] | None:
        for _ in range(2):  # the first try may only find that the connection has died
            with suppress(DatabaseUnavailable, RowRefused):
                return hold_store.reserve(self._database, claims, wait / 2)
        return None
