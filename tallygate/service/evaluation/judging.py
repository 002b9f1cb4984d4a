"""Runs the judges' worker beside a gateway."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from tallygate.evaluators.live.worker import Worker
from tallygate.evaluators.panel import Seat
from tallygate.proxy.telemetry.metrics import Metric, Point
from tallygate.service.gateway import Gateway


@asynccontextmanager
async def judging(gateway: Gateway, seats: Sequence[Seat], concurrency: int) -> AsyncIterator[None]:
    if not seats:
        yield
        return
    settings = gateway.config.evaluation.model_copy(update={"concurrency": concurrency})
    books = gateway.books
    worker = Worker(books.database, seats, settings, books.telemetry.shows_content)
    loop = asyncio.get_running_loop()

    def wake() -> None:
        loop.call_soon_threadsafe(worker.wake.set)

    books.bookkeeper.on_work_for_judges = wake
    books.metric_sources.append(lambda: _metrics(worker))
    async with books.supervisor.running("judges", worker.run):
        yield


def _metrics(worker: Worker) -> list[Metric]:
    results = [
        Point({"evaluator": evaluator, "verdict": verdict, "reason": reason}, count)
        for (evaluator, verdict, reason), count in list(worker.results.items())
    ]
    return [
        Metric("tallygate.scores", "counter", "", "Results of evaluators, skipped answers included", results),
        Metric("tallygate.judge.pending", "gauge", "", "Answers that wait for a judge", [Point({}, worker.pending)]),
    ]
