"""Slow background work beside a serving gateway: keys, model lists, and the retention of stored text."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta

from tallygate.accounting.database.interface import DatabaseUnavailable
from tallygate.evaluators.live.text_store import prune_text
from tallygate.service.gateway import Gateway

_FIRST_READING_SECONDS = 0.3


@asynccontextmanager
async def upkeep(gateway: Gateway) -> AsyncIterator[None]:
    readings = {upstream: asyncio.Event() for upstream in gateway.upstreams.by_name.values()}
    tasks = [asyncio.create_task(gateway.windows.keep_reading(*reading)) for reading in readings.items()]
    tasks.append(asyncio.create_task(gateway.keys.keep_fresh()))
    if gateway.pipeline.sampler:
        tasks.append(asyncio.create_task(_expire_text(gateway)))
    try:
        # A local server answers at once, so that the very first call is checked against its window.
        with suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_READING_SECONDS):
                for has_read in readings.values():
                    await has_read.wait()
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _expire_text(gateway: Gateway) -> None:
    kept = timedelta(days=gateway.config.evaluation.retention_days)
    while True:
        with suppress(DatabaseUnavailable):
            await asyncio.to_thread(prune_text, gateway.database, datetime.now(UTC) - kept)
        await asyncio.sleep(min(600, max(1, kept.total_seconds() / 10)))
