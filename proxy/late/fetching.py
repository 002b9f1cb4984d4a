"""The proxy's own GETs of what a provider keeps. They are free, and get no row in the books."""

import asyncio
from collections.abc import Awaitable, Callable

from tallygate.proxy.upstream.client import Outgoing, hang_up
from tallygate.proxy.upstream.failures import UPSTREAM_FAILURES
from tallygate.proxy.upstream.upstreams import Upstream


class FetchFailed(Exception):
    def __init__(self, status: int | None = None) -> None:
        super().__init__(f"it answered {status}" if status else "it gave no whole reply")
        self.status = status


async def fetch(upstream: Upstream, outgoing: Outgoing, take: Callable[[bytes], Awaitable[None]], wait: float) -> None:
    """Gives `take` the body piece by piece, waiting at most so many seconds for each. Raises FetchFailed."""
    try:
        async with asyncio.timeout(wait):
            response = await upstream.client.request(await upstream.client.connect(), outgoing)
        try:
            if response.status != 200:
                raise FetchFailed(response.status)
            while not response.content.at_eof():
                async with asyncio.timeout(wait):
                    piece = await response.content.readany()
                await take(piece)
        finally:
            hang_up(response.connection)
    except (*UPSTREAM_FAILURES, TimeoutError) as error:
        raise FetchFailed from error
