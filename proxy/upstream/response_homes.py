"""Remembers which upstream made each stored Response, so that reads go back to it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from tallygate.accounting.database.interface import DatabaseUnavailable
from tallygate.proxy.upstream.attempt import Finished

_REMEMBERED = 20_000
# Long enough for another process to book the call that made the response.
_LOOKUP_SECONDS = 0.5


class ResponseHomes:
    def __init__(self, look_up: Callable[[str], str | None]) -> None:
        self._look_up = look_up
        self._recent: dict[str, str] = {}

    def observe(self, finished: Finished) -> None:
        call = finished.call
        if finished.attempt.request.dialect.stores_replies and call.response_id and call.upstream:
            self.remember(call.response_id, call.upstream)

    def remember(self, response_id: str, upstream: str) -> None:
        self._recent[response_id] = upstream
        if len(self._recent) > _REMEMBERED:
            self._recent = dict(list(self._recent.items())[_REMEMBERED // 2 :])

    async def find(self, response_id: str) -> str | None:
        with suppress(TimeoutError, DatabaseUnavailable):
            async with asyncio.timeout(_LOOKUP_SECONDS):
                while response_id not in self._recent:
                    if upstream := await asyncio.to_thread(self._look_up, response_id):
                        self.remember(response_id, upstream)
                    else:
                        await asyncio.sleep(0.05)
        return self._recent.get(response_id)
