"""Remembers which upstream holds each file, batch or stored reply, so that calls about it go back there."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from tallygate.accounting.database.interface import DatabaseUnavailable
from tallygate.proxy.upstream.attempt import Attempt, Ending, Finished

_REMEMBERED = 20_000
# Long enough for another process to book the call that made the id.
_LOOKUP_SECONDS = 0.5
_SECONDS_BETWEEN_LOOKS = 0.05


def ids_shown(attempt: Attempt, ending: Ending) -> tuple[str, ...]:
    """Those that the reply shows its upstream to hold."""
    if ending.status is None or ending.status >= 300:
        return ()
    request = attempt.request
    return request.dialect.ids_held(ending.reply, request.incoming.route.path, request.body.json or {})


class Homes:
    def __init__(self, look_up: Callable[[Sequence[str]], str | None]) -> None:
        """`look_up` asks the ledger for the home of the first id that has one."""
        self._look_up = look_up
        self._recent: dict[str, str] = {}
        self._waited_for: set[str] = set()

    def observe(self, finished: Finished) -> None:
        """Of what is only mentioned, the ledger decides: an upstream cannot claim another's id by listing it."""
        call, request = finished.call, finished.attempt.request
        if not (call.response_id and call.upstream and request.incoming.method == "POST"):
            return
        if request.dialect.stores_replies or call.response_id in ids_shown(finished.attempt, finished.ending):
            self._recent[call.response_id] = call.upstream
            if len(self._recent) > _REMEMBERED:
                self._recent = dict(list(self._recent.items())[_REMEMBERED // 2 :])

    async def find(self, ids: Sequence[str]) -> str | None:
        """An id that was made elsewhere is never found, so only the first call about it waits."""
        first = ids[0]
        with suppress(TimeoutError, DatabaseUnavailable):
            async with asyncio.timeout(_LOOKUP_SECONDS):
                while not (home := self._recent.get(first) or await asyncio.to_thread(self._look_up, ids)):
                    if first in self._waited_for:
                        break
                    await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
                return home
        if len(self._waited_for) >= _REMEMBERED:
            self._waited_for.clear()
        self._waited_for.add(first)
        return None
