"""Runs the judges' worker beside a gateway."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

from tallygate.evaluators.settings import EvaluationSettings
from tallygate.proxy.telemetry.metrics import Metric, Point
from tallygate.service.books import Books

if TYPE_CHECKING:
    from tallygate.evaluators.live.worker import Worker
    from tallygate.evaluators.panel import Seat


class Judging:
    """One worker serves every config, so that its counts and its pauses outlast a reload."""

    def __init__(self, books: Books) -> None:
        self._books = books
        self._worker: Worker | None = None
        self._job = AsyncExitStack()

    async def use(self, seats: Sequence[Seat], settings: EvaluationSettings) -> None:
        if self._worker and seats:
            self._worker.use(seats, settings)
        elif self._worker:
            self._worker.take_no_more()
        elif seats:
            from tallygate.evaluators.live.worker import Worker  # most proxies have no judge

            await self._start(Worker(self._books.database, seats, settings, self._books.telemetry.shows_content))

    def under_way(self) -> list[asyncio.Task[None]]:
        return self._worker.under_way() if self._worker else []

    async def close(self) -> None:
        await self._job.aclose()

    async def _start(self, worker: Worker) -> None:
        self._worker = worker
        loop = asyncio.get_running_loop()

        def wake() -> None:
            loop.call_soon_threadsafe(worker.wake.set)

        self._books.bookkeeper.on_work_for_judges = wake
        self._books.metric_sources.append(lambda: _metrics(worker))
        await self._job.enter_async_context(self._books.supervisor.running("judges", worker.run))


def _metrics(worker: Worker) -> list[Metric]:
    results = [
        Point({"evaluator": evaluator, "verdict": verdict, "reason": reason}, count)
        for (evaluator, verdict, reason), count in list(worker.results.items())
    ]
    return [
        Metric("tallygate.scores", "counter", "", "Results of evaluators, skipped answers included", results),
        Metric("tallygate.judge.pending", "gauge", "", "Answers that wait for a judge", [Point({}, worker.pending)]),
    ]
