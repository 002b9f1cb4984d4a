"""The app's end of a call, as an HTTP connection."""

from aiohttp import web
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict

from tallygate.proxy.exchange import ClientGone, Interruption
from tallygate.proxy.refusal import Refusal


class HttpClient:
    __slots__ = ("_request", "_writer", "is_cut_by_shutdown", "response")

    def __init__(self, request: web.BaseRequest) -> None:
        self._request = request
        self._writer = request.writer
        self.is_cut_by_shutdown = False
        self.response: web.StreamResponse

    async def read(self, limit: int) -> bytes:
        request = self._request
        if (request.content_length or 0) > limit:
            raise _too_large(limit)
        pieces = []
        size = 0
        try:
            if "expect" in request.headers:
                await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                request.writer.output_size = 0
            while not request.content.at_eof():
                piece = await request.content.readany()
                pieces.append(piece)
                size += len(piece)
                if size > limit:
                    raise _too_large(limit)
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

    def why_cancelled(self) -> Interruption:
        return "stopped" if self.is_cut_by_shutdown else "client_left"


def _too_large(limit: int) -> Refusal:
    message = f"The request is larger than the {limit} bytes that Tallygate takes; see limits.body_bytes."
    return Refusal(413, "request_too_large", message)
