"""Clients' connections: how many there may be, and how long a client may keep one waiting.

Only a wait for the client counts, so a slow provider is never cut. Each connection looks at itself every few seconds,
which costs a call nothing. aiohttp's connection class is not all public, hence the narrow version range.
"""

import asyncio
import fcntl
import logging
import resource
import struct
import sys
import termios
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Literal, cast

from aiohttp import EMPTY_PAYLOAD, StreamReader, hdrs, web

from tallygate.proxy.outbox import Outbox
from tallygate.proxy.settings import Limits

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]
_Wait = Literal["headers", "body", "reading", "next_request"]

# For the journal, the database and the rest, which must go on working however many clients come.
_FILES_KEPT_BACK = 128
_SECONDS_BETWEEN_WARNINGS = 60
_LOOKS_IN_A_TIMEOUT = 4
_LONGEST_SECONDS_BETWEEN_LOOKS = 5
# A body that never pauses for long may still not drip for ever.
_TIMEOUTS_BEFORE_RATE_COUNTS = 10
_SLOWEST_BYTES_A_SECOND = 1000
_SECONDS_TO_SEE_REFUSAL = 10
log = logging.getLogger(__name__)


class _AlreadySent(web.StreamResponse):
    """aiohttp wants a response from every handler. This one only says whether the connection stays open."""

    def __init__(self, keep_alive: bool) -> None:
        super().__init__()
        self._keep_alive = keep_alive
        self._eof_sent = True


STAY_OPEN, CLOSE = _AlreadySent(keep_alive=True), _AlreadySent(keep_alive=False)


class Connections(web.Server):
    def __init__(self, handler: Handler, limits: Callable[[], Limits], **options: Any) -> None:
        super().__init__(handler, handler_cancellation=True, **options)
        self.limits = limits
        self.count = 0
        self.outbox = Outbox(self._loop)
        most_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._most_files = sys.maxsize if most_files == resource.RLIM_INFINITY else most_files
        self.most_sockets = self._most_files - min(_FILES_KEPT_BACK, self._most_files // 2)
        # The rest is for upstreams, or a crowd would leave no room to serve any of it.
        self.most_clients = self.most_sockets * 3 // 4
        self._next_warning = 0.0

    def __call__(self) -> "Connection":
        return Connection(self, loop=self._loop, **self._kwargs)

    def warn_of_crowd(self) -> None:
        if time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
            log.warning("turning clients away: only %d files may be open; raise `ulimit -n`", self._most_files)


def has_packed_body_left(request: web.BaseRequest) -> bool:
    """To skip such a body and get to the next request, aiohttp would inflate all of it."""
    return not request.content.is_eof() and hdrs.CONTENT_ENCODING in request.headers


class Connection(web.RequestHandler):
    __slots__ = (
        "_all",
        "_body_began",
        "_has_paused",
        "_is_in_head",
        "_look_timer",
        "_newest_body",
        "_received",
        "_seen",
        "_seen_since",
        "_socket",
        "outbox",
    )

    def __init__(self, connections: Connections, **options: Any) -> None:
        super().__init__(connections, **options)
        self._all = connections
        self.outbox = connections.outbox
        self._has_paused = False
        self._received = 0
        self._is_in_head = True
        self._newest_body: StreamReader = EMPTY_PAYLOAD
        self._seen: tuple[_Wait, int, int] | None = None
        self._seen_since = 0.0
        self._body_began = (0, 0.0)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        # aiohttp forgets a transport that it has closed, which stays open until the client has read everything.
        self._socket = cast(asyncio.Transport, transport)
        self._all.count += 1
        self._look()
        if self._all.count > self._all.most_clients:
            self._all.warn_of_crowd()
            self._socket.abort()

    def connection_lost(self, exc: BaseException | None) -> None:
        self._all.count -= 1
        self._look_timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        requests_before = self._request_count
        if data and self._newest_body.is_eof():
            self._is_in_head = True
        super().data_received(data)
        if self._request_count != requests_before:
            self._is_in_head = False
            self._newest_body = self._messages[-1][1]

    def pause_reading(self) -> None:
        self._has_paused = True
        super().pause_reading()

    def resume_reading(self, resume_parser: bool = True) -> None:
        """aiohttp calls this after every read, and runs the parser again even if nothing was held back."""
        if self._has_paused or self._buffer_paused:
            super().resume_reading(resume_parser)

    def force_close(self) -> None:
        self.outbox.flush()
        super().force_close()

    async def finish_response(
        self, request: web.BaseRequest, resp: web.StreamResponse, start_time: float | None
    ) -> tuple[web.StreamResponse, bool]:
        is_idle_next = request.content.is_eof() and not (self._messages or self._upgraded or self._close)
        if resp is STAY_OPEN and is_idle_next:
            return resp, False
        self.outbox.flush()  # aiohttp may now write to the connection, or close it
        if request.content.is_eof():
            return await super().finish_response(request, resp, start_time)
        must_close = has_packed_body_left(request) or request.content.exception() is not None
        if must_close and resp.keep_alive is not False:
            resp.force_close()
        finished = await super().finish_response(request, resp, start_time)
        if not resp.keep_alive:
            await self._close_after_refusal()
        return finished

    async def _close_after_refusal(self) -> None:
        """Drops the rest of the request unread. Closing at once could cost a client that still sends our answer."""
        self.close()
        if not self._socket.is_closing():
            self._socket.resume_reading()
            self._socket.write_eof()
            await asyncio.sleep(_SECONDS_TO_SEE_REFUSAL)  # cancelled when the client hangs up
        self.force_close()

    def _look(self) -> None:
        limits, now = self._all.limits(), time.monotonic()
        shortest = min(limits.header_seconds, limits.body_seconds, limits.reading_seconds)
        pause = min(shortest / _LOOKS_IN_A_TIMEOUT, _LONGEST_SECONDS_BETWEEN_LOOKS)
        self._look_timer = self._loop.call_later(pause, self._look)
        seen = self._wait()
        if seen != self._seen:
            self._seen, self._seen_since = seen, now
        if seen:
            self._end_if_overdue(seen[0], now - self._seen_since, limits)

    def _wait(self) -> tuple[_Wait, int, int] | None:
        """What the client is awaited for, in which request, and a number that changes when it gets on."""
        request, number = self._current_request, self._request_count
        if self._socket.get_write_buffer_size():
            return "reading", 0, self._unsent_bytes()
        if request is not None and not request.content.is_eof() and request.content._waiter is not None:
            return "body", number, self._received
        if self._request_in_progress:
            return None
        return ("headers" if self._is_in_head else "next_request"), number, 0

    def _end_if_overdue(self, wait: _Wait, waited: float, limits: Limits) -> None:
        if wait == "reading" and waited >= limits.reading_seconds:
            self._socket.abort()
        elif wait == "headers" and waited >= limits.header_seconds:
            self.force_close()
        elif wait == "body" and (waited >= limits.body_seconds or self._body_drips(limits)):
            assert self._current_request
            self._current_request.content.set_exception(web.HTTPRequestTimeout())
        elif wait == "next_request" and waited > 0 and self._all.count > self._all.most_sockets // 2:
            self.force_close()  # its socket is of more use to a call

    def _body_drips(self, limits: Limits) -> bool:
        assert self._current_request
        if self._body_began[0] != self._request_count:
            self._body_began = (self._request_count, time.monotonic())
        earned = self._current_request.content.total_raw_bytes / _SLOWEST_BYTES_A_SECOND
        return time.monotonic() - self._body_began[1] > _TIMEOUTS_BEFORE_RATE_COUNTS * limits.body_seconds + earned

    def _unsent_bytes(self) -> int:
        """With those that Linux holds. They can be megabytes, and a slow reader's progress shows there first."""
        unsent = self._socket.get_write_buffer_size()
        with suppress(OSError):
            descriptor = self._socket.get_extra_info("socket").fileno()
            unsent += struct.unpack("i", fcntl.ioctl(descriptor, termios.TIOCOUTQ, bytes(4)))[0]
        return unsent
