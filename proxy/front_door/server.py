"""The HTTP front of the pipeline."""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable

from aiohttp import web
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict

from tallygate.proxy.dialects import OTHER
from tallygate.proxy.exchange import ClientGone, Exchange, Incoming
from tallygate.proxy.front_door.routes import find_route
from tallygate.proxy.pipeline import Pipeline
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.upstream.client import HEADER_LINE_BYTES

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]
# Longer than the clients' pools keep a connection, so that they close it first.
_KEEP_ALIVE_SECONDS = 620
log = logging.getLogger(__name__)


class _HttpClient:
    __slots__ = ("_limit", "_request", "_writer", "response")

    def __init__(self, request: web.BaseRequest, limit: int) -> None:
        self._request = request
        self._writer = request.writer
        self._limit = limit
        self.response: web.StreamResponse

    async def read(self) -> bytes:
        request = self._request
        if (request.content_length or 0) > self._limit:
            raise self._too_large()
        pieces, size, content = [], 0, request.content
        try:
            if "expect" in request.headers:
                await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                request.writer.output_size = 0
            while not content.at_eof():
                pieces.append(piece := await content.readany())
                size += len(piece)
                if size > self._limit:
                    raise self._too_large()
        except ConnectionError:
            raise ClientGone from None
        except (web.RequestPayloadError, HttpProcessingError):
            message = "The request's body is not in the Content-Encoding or Transfer-Encoding that it names."
            raise Refusal(400, "invalid_body", message, headers={"Connection": "close"}) from None
        return b"".join(pieces)

    async def send(self, status: int, headers: CIMultiDict[str], body: bytes) -> None:
        self.response = web.Response(status=status, headers=headers, body=body)
        try:
            await self.response.prepare(self._request)
            await self.response.write_eof()
        except ConnectionError:
            raise ClientGone from None

    async def start(self, status: int, headers: CIMultiDict[str]) -> None:
        self.response = web.StreamResponse(status=status, headers=headers)
        try:
            await self.response.prepare(self._request)
        except ConnectionError:
            raise ClientGone from None

    async def write(self, data: bytes) -> None:
        try:
            await self._writer.write(data)
        except ConnectionError:
            raise ClientGone from None

    async def end(self) -> None:
        try:
            await self.response.write_eof()
        except ConnectionError:
            raise ClientGone from None

    def break_off(self) -> None:
        # Closing sends what is buffered, and leaves the chunked body without its end.
        if transport := self._request.transport:
            transport.close()

    def _too_large(self) -> Refusal:
        message = f"The request is larger than the {self._limit} bytes that Tallygate takes; see limits.body_bytes."
        return Refusal(413, "request_too_large", message)


class _WithoutCallersBytes(logging.Filter):
    """aiohttp logs a malformed request with the line that broke it, which may hold a key."""

    def filter(self, record: logging.LogRecord) -> bool:
        error = record.exc_info[1] if record.exc_info else None
        return not isinstance(error, HttpProcessingError | web.RequestPayloadError)


log.addFilter(_WithoutCallersBytes())


def http_server(handler: Handler) -> web.Server:
    return web.Server(
        handler,
        handler_cancellation=True,
        access_log=None,
        logger=log,
        keepalive_timeout=_KEEP_ALIVE_SECONDS,
        max_line_size=HEADER_LINE_BYTES,
        max_field_size=HEADER_LINE_BYTES,
    )


class Server:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self.own_routes: dict[str, Handler] = {}
        """By the first segment of the path."""
        self._body_limit = pipeline.limits.body_bytes
        self._open_calls: set[asyncio.Task[object] | None] = set()
        self._http = http_server(self._handle)

    @property
    def open_calls(self) -> int:
        return len(self._open_calls)

    async def start(self, listener: socket.socket) -> None:
        self._listening = await asyncio.get_running_loop().create_server(self._http, sock=listener, backlog=4096)

    async def stop(self, grace: float) -> None:
        """Lets open calls finish. Those still open after `grace` seconds are cut, and booked as interrupted."""
        self._listening.close()
        self._http.pre_shutdown()
        deadline = asyncio.get_running_loop().time() + grace
        while self._open_calls and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.02)
        self._pipeline.is_stopping = True
        if cut := [task for task in self._open_calls if task]:
            for task in cut:
                task.cancel()
            await asyncio.wait(cut, timeout=3)
        await self._http.shutdown(0.5)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        url = request.rel_url
        route = find_route(request.method, url.raw_path)
        if route is None:
            own = self.own_routes.get(url.raw_path[1:].partition("/")[0], _not_found)
            return await own(request)
        client = _HttpClient(request, self._body_limit)
        self._open_calls.add(task := asyncio.current_task())
        try:
            query = request.raw_path.partition("?")[2]
            await self._pipeline.handle(Exchange(Incoming(request.method, route, query, request.headers), client))
        finally:
            self._open_calls.discard(task)
        return client.response if hasattr(client, "response") else web.Response(status=499)


def refuse(refusal: Refusal) -> web.Response:
    return web.json_response(OTHER.word_error(refusal), status=refusal.status, headers=refusal.headers)


async def _not_found(request: web.BaseRequest) -> web.StreamResponse:
    message = f"Tallygate has nothing at this path. Set your client's base URL to {request.scheme}://{request.host}/v1"
    message += " (the dashboard is at /ui)."
    return refuse(Refusal(404, "unknown_path", message))
