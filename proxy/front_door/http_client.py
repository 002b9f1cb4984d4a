"""The app's end of a call, as an HTTP connection.

Replies go straight to the connection. aiohttp's response objects would change header bytes, and cost more than the rest
of the relay.
"""

from http import HTTPStatus
from typing import cast

from aiohttp import hdrs, web
from aiohttp.helpers import rfc822_formatted_time
from aiohttp.http import HttpProcessingError, HttpVersion11
from multidict import CIMultiDict

from tallygate.proxy.exchange import ClientGone, Interruption
from tallygate.proxy.front_door.connections import CLOSE, STAY_OPEN, Connection, has_packed_body_left
from tallygate.proxy.front_door.in_flight import InFlight
from tallygate.proxy.heavy_work import HUGE_BYTES, PIECE_BYTES, joined, let_others_run
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.wire_head import encode_head

_PHRASES = {status.value: status.phrase for status in HTTPStatus}
_THEN_CLOSE = {"Connection": "close"}
_STATUSES_WITHOUT_BODY = (204, 304)
# More than this is written at once, so that a slow client shows before the next piece is read.
_GATHERED_BYTES = 16 << 10


class HttpClient:
    is_cut_by_shutdown = False
    is_last = False
    """Whether the reply is to say that the connection closes after it."""
    response: web.StreamResponse = CLOSE
    """What to hand back to aiohttp when the call is over."""
    turned_away: Refusal | None = None
    """Set by a server that has no room for the call."""
    is_large = False
    """Some of its bytes count as in flight, and must be released."""
    _is_chunked = False
    _has_body = True
    _stays_open = False

    def __init__(self, request: web.BaseRequest, in_flight: InFlight) -> None:
        self._in_flight = in_flight
        self._request = request
        self._protocol = cast(Connection, request.protocol)
        self._outbox = self._protocol.outbox

    async def read(self, limit: int) -> bytes:
        request = self._request
        declared = request.content_length or 0
        if declared > limit:
            raise _too_large(limit)
        if self.turned_away:
            raise self.turned_away
        if declared > PIECE_BYTES:
            self._in_flight.check_request(self, declared)
        try:
            if "expect" in request.headers:
                self._put(b"HTTP/1.1 100 Continue\r\n\r\n")
            pieces = []
            size = 0
            while not request.content.at_eof():
                piece = await request.content.readany()
                pieces.append(piece)
                size += len(piece)
                if size > limit:
                    raise _too_large(limit)
                if size > PIECE_BYTES:
                    await self._hold_request(len(piece) if self.is_large else size)
        except ConnectionError:
            raise ClientGone from None
        except web.HTTPRequestTimeout:
            message = "The request's body stopped coming, or came too slowly; see limits.body_seconds."
            raise Refusal(408, "request_timeout", message, headers=_THEN_CLOSE) from None
        except (web.RequestPayloadError, HttpProcessingError):
            message = "The request's body is not in the Content-Encoding or Transfer-Encoding that it names."
            raise Refusal(400, "invalid_body", message, headers=_THEN_CLOSE) from None
        return await joined(pieces) if size > HUGE_BYTES else b"".join(pieces)

    async def _hold_request(self, size: int) -> None:
        self._in_flight.check_request(self, size)
        self._in_flight.hold(self, size)
        self.is_large = True
        await let_others_run(is_inflating=hdrs.CONTENT_ENCODING in self._request.headers)

    async def make_room(self, size: int) -> None:
        self.is_large = True
        await self._in_flight.hold_reply(self, size)

    async def send(self, status: int, headers: CIMultiDict[str], body: bytes) -> None:
        if status not in _STATUSES_WITHOUT_BODY:
            headers[hdrs.CONTENT_LENGTH] = str(len(body))
        head = self._head(status, headers)
        if len(body) > PIECE_BYTES:
            self._put(head)
            await self.write(body)
        else:
            self._put(head + body if self._has_body else head)
        if self._protocol.writing_paused:
            await self._wait_until_read()
        self.response = STAY_OPEN if self._stays_open else CLOSE

    async def start(self, status: int, headers: CIMultiDict[str]) -> None:
        self._put(self._head(status, headers))

    async def write(self, data: bytes) -> None:
        if len(data) > PIECE_BYTES:
            for start in range(0, len(data), PIECE_BYTES):
                await self.write(data[start : start + PIECE_BYTES])
                await let_others_run(is_inflating=False)
        elif data and self._has_body:
            self._put(b"%x\r\n%b\r\n" % (len(data), data) if self._is_chunked else data)
            if self._protocol.writing_paused:
                await self._wait_until_read()

    def write_at_once(self, data: bytes) -> bool:
        transport = self._protocol.transport
        if transport is None or self._protocol.writing_paused or not self._is_chunked or len(data) > _GATHERED_BYTES:
            return False
        self._outbox.put(transport, b"%x\r\n%b\r\n" % (len(data), data))
        return True

    async def end(self) -> None:
        if self._is_chunked:
            self._put(b"0\r\n\r\n")
        self.response = STAY_OPEN if self._stays_open else CLOSE

    def break_off(self) -> None:
        # Closing sends what is buffered, and leaves the chunked body without its end.
        if transport := self._request.transport:
            self._outbox.flush()
            transport.close()

    def why_cancelled(self) -> Interruption:
        return "stopped" if self.is_cut_by_shutdown else "client_left"

    def _head(self, status: int, headers: CIMultiDict[str]) -> bytes:
        """Also settles how the body is framed, and whether the connection can take another call."""
        request = self._request
        is_modern = request.version >= HttpVersion11
        self._has_body = request.method != "HEAD" and status not in _STATUSES_WITHOUT_BODY
        self._stays_open = is_modern and request.keep_alive and not self.is_last and hdrs.CONNECTION not in headers
        if has_packed_body_left(request):
            self._stays_open = False
        if self._has_body and is_modern and hdrs.CONTENT_LENGTH not in headers:
            self._is_chunked = True
            headers[hdrs.TRANSFER_ENCODING] = "chunked"
        if not self._stays_open:
            headers[hdrs.CONNECTION] = "close"
        if hdrs.DATE not in headers:
            headers[hdrs.DATE] = rfc822_formatted_time()
        return encode_head(f"HTTP/1.{int(is_modern)} {status} {_PHRASES.get(status, '')}", headers)

    def _put(self, data: bytes) -> None:
        transport = self._protocol.transport
        if transport is None or transport.is_closing():
            raise ClientGone
        if len(data) <= _GATHERED_BYTES and self._stays_open:
            self._outbox.put(transport, data)
        else:
            self._outbox.flush()
            transport.write(data)

    async def _wait_until_read(self) -> None:
        """A slow client holds the upstream back, so that its reply does not pile up here."""
        try:
            await self._request.writer.drain()
        except ConnectionError:
            raise ClientGone from None


def _too_large(limit: int) -> Refusal:
    message = f"The request is larger than the {limit} bytes that Tallygate takes; see limits.body_bytes."
    return Refusal(413, "request_too_large", message, headers=_THEN_CLOSE)
