"""Bounds the bytes of requests and whole replies that one process holds in memory."""

import asyncio
from collections.abc import Callable

from tallygate.proxy.refusal import overloaded
from tallygate.proxy.settings import Limits

_SECONDS_BETWEEN_LOOKS = 0.02


class InFlight:
    """Only large bodies are counted, so small calls always get through."""

    def __init__(self, limits: Callable[[], Limits]) -> None:
        self.total = 0
        self._limits = limits
        self._held: dict[object, int] = {}
        self._let_through: object | None = None

    def check_request(self, call: object, size: int) -> None:
        """Raises Refusal if `size` more bytes do not fit."""
        is_alone = self.total == self._held.get(call, 0)
        if not (is_alone or self._has_room(size)):
            raise overloaded("it holds as many bytes of other calls as limits.bytes_in_flight allows")

    def hold(self, call: object, size: int) -> None:
        self._held[call] = self._held.get(call, 0) + size
        self.total += size

    async def hold_reply(self, call: object, size: int) -> None:
        """A reply is paid for, so it waits and is not refused. One at a time may pass the limit, or none could end."""
        while not self._has_room(size) and self._let_through is not call:
            if self._let_through is None:
                self._let_through = call
            else:
                await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        self.hold(call, size)

    def release(self, call: object) -> None:
        self.total -= self._held.pop(call, 0)
        if self._let_through is call:
            self._let_through = None

    def _has_room(self, size: int) -> bool:
        return self.total + size <= self._limits().bytes_in_flight
