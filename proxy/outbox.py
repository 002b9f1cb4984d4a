"""Gathers the small writes of one turn of the event loop, and makes them together at its end.

A write wakes the process that reads it, which may then take our core and its caches. Writes that come between the
steps of other calls therefore cost far more than the same writes in a row.
"""

import asyncio


class Outbox:
    """Whoever writes to a transport past the outbox, or closes it, must `flush` first."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._waiting: list[tuple[asyncio.Transport, bytes]] = []

    def put(self, transport: asyncio.Transport, data: bytes) -> None:
        if not self._waiting:
            self._loop.call_soon(self.flush)
        self._waiting.append((transport, data))

    def flush(self) -> None:
        waiting, self._waiting = self._waiting, []
        for transport, data in waiting:
            if not transport.is_closing():
                transport.write(data)
