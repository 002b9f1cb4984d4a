"""Slow background work beside a serving gateway: keys, model lists, polling, and the retention of stored text."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial

from tallygate.accounting.database.interface import DatabaseUnavailable
from tallygate.accounting.ledger.forgotten import NoticeStore
from tallygate.evaluators.live.text_store import prune_text
from tallygate.proxy.late.polling import Poller
from tallygate.service.gateway import Gateway

_FIRST_READING_SECONDS = 0.3
_MOST_SECONDS_BETWEEN_PRUNINGS = 600


@asynccontextmanager
async def upkeep(gateway: Gateway) -> AsyncIterator[None]:
    """The jobs that last as long as the process. Each reads `gateway.config` anew, as a reload changes it."""
    supervisor = gateway.books.supervisor
    async with AsyncExitStack() as jobs:
        await jobs.enter_async_context(supervisor.running("keys", gateway.books.keys.keep_fresh))
        await jobs.enter_async_context(supervisor.running("retention", partial(expire_text, gateway)))
        await jobs.enter_async_context(supervisor.running("cache", gateway.books.cache.keep_tidy))
        yield


@asynccontextmanager
async def upkeep_of_runtime(gateway: Gateway) -> AsyncIterator[None]:
    """The jobs that belong to one config. A reload starts the new config's, and then ends these."""
    supervisor, runtime = gateway.books.supervisor, gateway.runtime
    # Under a cap, calls are counted from the first one on.
    load = runtime.config.context.preload_vocabulary or bool(runtime.config.caps)
    await asyncio.to_thread(gateway.books.vocabularies.prepare, runtime.prices.catalog.names_with_windows(), load=load)
    async with AsyncExitStack() as jobs:
        first_readings = []
        for upstream in runtime.upstreams.by_name.values():
            first_readings.append(asyncio.Event())
            read = partial(runtime.windows.keep_reading, upstream, first_readings[-1])
            await jobs.enter_async_context(supervisor.running("model lists", read))
            if upstream.key and upstream.settings.poll_every:
                books = gateway.books
                poller = Poller(upstream, books.database, books.journal, runtime.config.limits, runtime.redactor.text)
                await jobs.enter_async_context(supervisor.running("polling", poller.run))
        # A local server answers at once, so that the very first call is checked against its window.
        with suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_READING_SECONDS):
                for has_read in first_readings:
                    await has_read.wait()
        yield


async def expire_text(gateway: Gateway) -> None:
    """Runs whether or not anything is sampled today: the ledger may hold text from before."""
    while True:
        kept = timedelta(days=gateway.config.evaluation.retention_days)
        with suppress(DatabaseUnavailable):
            await asyncio.to_thread(prune_text, gateway.database, datetime.now(UTC) - kept)
            await asyncio.to_thread(NoticeStore(gateway.database).expire)
        await asyncio.sleep(min(_MOST_SECONDS_BETWEEN_PRUNINGS, max(1, kept.total_seconds() / 10)))
