"""The HTTP server: it hands each call to the pipeline, and any other path to the proxy's own routes."""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from tallygate.proxy.dialects.base import Dialect
from tallygate.proxy.exchange import Client, Incoming
from tallygate.proxy.front_door.connections import Connections, Handler
from tallygate.proxy.front_door.http_client import HttpClient
from tallygate.proxy.front_door.in_flight import InFlight
from tallygate.proxy.front_door.routes import route_of
from tallygate.proxy.front_door.socket_client import SocketClient, asks_for_socket
from tallygate.proxy.keep_alive import keep_alive
from tallygate.proxy.refusal import Refusal, out_of_files
from tallygate.proxy.settings import Limits
from tallygate.proxy.wire_head import HEADER_LINE_BYTES

# Longer than the clients' pools keep a connection, so that they close it first.
_KEEP_ALIVE_SECONDS = 620
_SECONDS_TO_BOOK_CUT_CALLS = 3
log = logging.getLogger(__name__)


class _WithoutCallersBytes(logging.Filter):
    """aiohttp logs a malformed request with the line that broke it, which may hold a key."""

    def filter(self, record: logging.LogRecord) -> bool:
        error = record.exc_info[1] if record.exc_info else None
        return not isinstance(error, HttpProcessingError | web.RequestPayloadError)


log.addFilter(_WithoutCallersBytes())


def http_server(handler: Handler, limits: Callable[[], Limits]) -> Connections:
    return Connections(
        handler,
        limits,
        access_log=None,
        logger=log,
        keepalive_timeout=_KEEP_ALIVE_SECONDS,
        max_line_size=HEADER_LINE_BYTES,
        max_field_size=HEADER_LINE_BYTES,
    )


class Server:
    def __init__(
        self, handle_call: Callable[[Incoming, Client], Awaitable[None]], limits: Callable[[], Limits] = Limits
    ) -> None:
        """`limits` gives those that hold at the moment."""
        self.in_flight = InFlight(limits)
        self.own_routes: dict[str, Handler] = {}
        """By the first segment of the path."""
        self.handle_socket: Callable[[Incoming, SocketClient], Awaitable[None]] | None = None
        self._handle_call = handle_call
        self._open_calls: dict[HttpClient, asyncio.Task[Any] | None] = {}
        self._is_stopping = False
        self._stopping = asyncio.Event()
        self._http = http_server(self._handle, limits)

    @property
    def open_calls(self) -> int:
        return len(self._open_calls)

    async def start(self, listener: socket.socket) -> None:
        keep_alive(listener)
        self._listening = await asyncio.get_running_loop().create_server(self._http, sock=listener, backlog=4096)

    def under_way(self) -> list[asyncio.Task[Any]]:
        return [task for task in self._open_calls.values() if task]

    async def stop(self, grace: float, linger: float = 0) -> None:
        """Lets open calls finish. Those still open after `grace` seconds are cut, and booked as interrupted.

        A client may be sending on a kept connection just as it is closed. So a connection can bring one more call,
        whose reply says that it is the last, until no call has been open for `linger` seconds.
        """
        self._listening.close()
        self._is_stopping = True
        self._stopping.set()
        for client in self._open_calls:
            client.is_last = True
        clock = asyncio.get_running_loop().time
        deadline, quiet_at = clock() + grace, clock() + linger
        while clock() < deadline:
            await asyncio.sleep(0.02)
            if self._open_calls:
                quiet_at = clock() + linger
            elif clock() >= quiet_at or not self._http.connections:
                break
        self._http.pre_shutdown()
        cut = []
        for client, task in self._open_calls.items():
            if task:
                client.is_cut_by_shutdown = True
                task.cancel()
                cut.append(task)
        if cut:
            await asyncio.wait(cut, timeout=_SECONDS_TO_BOOK_CUT_CALLS)
        await self._http.shutdown(0.5)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.rel_url.raw_path
        route = route_of(request.method, path, request.headers)
        if route is None:
            first_segment = path[1:].partition("/")[0]
            response = await self.own_routes.get(first_segment, _not_found)(request)
            if self._is_stopping:
                response.force_close()
            return response
        handle: Callable[[Incoming, Any], Awaitable[None]] = self._handle_call
        if request.method == "GET" and self.handle_socket and asks_for_socket(request):
            handle = self.handle_socket
            client: HttpClient = SocketClient(request, self.in_flight, self._stopping)
        else:
            client = HttpClient(request, self.in_flight)
            client.is_last = self._is_stopping
        # Each call needs a second socket, to its upstream.
        if self._http.count + len(self._open_calls) >= self._http.most_sockets:
            self._http.warn_of_crowd()
            client.turned_away = out_of_files()
        self._open_calls[client] = asyncio.current_task()
        try:
            query = request.raw_path.partition("?")[2]
            await handle(Incoming(request.method, route, query, request.headers), client)
        finally:
            del self._open_calls[client]
            if client.is_large:
                self.in_flight.release(client)
        return client.response


def refuse(refusal: Refusal) -> web.Response:
    """For a request that is no call of any API."""
    return web.json_response(Dialect().word_error(refusal), status=refusal.status, headers=refusal.headers)


async def _not_found(request: web.BaseRequest) -> web.StreamResponse:
    message = f"Tallygate has nothing at this path. Set your client's base URL to {request.scheme}://{request.host}/v1"
    message += " (the dashboard is at /ui)."
    return refuse(Refusal(404, "unknown_path", message))
