"""Reads the replies on one connection to an upstream."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import HttpProcessingError

from tallygate.proxy.wire_head import HEADER_LINE_BYTES

# A shorter one could also be read as the end of one chunk and the start of the next.
_SHORTEST_LONE_CHUNK = 16

# Less than one read from the socket, so that a large reply takes no more than that from each turn of the event loop.
_BUFFERED_BYTES = 64 << 10


class _Following(NamedTuple):
    stopped: asyncio.Future[None]
    receive: Callable[[bytes], None]


class ReplyReader(ResponseHandler):
    _has_paused = False
    _following: _Following | None = None

    def expect_reply(self, has_body: bool) -> None:
        self.set_response_params(
            skip_payload=not has_body,
            read_until_eof=True,
            read_bufsize=_BUFFERED_BYTES,
            max_line_size=HEADER_LINE_BYTES,
            max_field_size=HEADER_LINE_BYTES,
        )

    async def follow(self, body: aiohttp.StreamReader, take: Callable[[bytes], bool]) -> None:
        """Gives `take` each piece of the body as it comes, which costs far less than waking a task for it.

        Returns when `take` says False, or as soon as there is more to it than a next piece: read on as usual then.
        """
        if self._has_paused or body.is_eof() or body.exception() or not self.is_connected():
            return
        stopped = self._loop.create_future()
        is_between_chunks = False

        def receive(data: bytes) -> None:
            nonlocal is_between_chunks
            piece = chunk = _lone_chunk(data)
            try:
                if not (is_between_chunks and chunk):
                    piece = self._parse(data, body)
                    # The parser has found the same chunk in it, so the next can go past the parser.
                    is_between_chunks = piece == chunk
                if piece is None or not take(piece):
                    stopped.set_result(None)
            except Exception as error:
                stopped.set_exception(error)

        self._following = following = _Following(stopped, receive)
        try:
            receive(b"")
            await stopped
        finally:
            # At its body's end the connection goes back to the pool, and may be another call's by now.
            if self._following is following:
                self._following = None

    def data_received(self, data: bytes) -> None:
        if self._following and data and not self._following.stopped.done():
            self._following.receive(data)
        else:
            super().data_received(data)

    def _parse(self, data: bytes, body: aiohttp.StreamReader) -> bytes | None:
        """What there is of the body now. None if it has ended or failed, or is being held back."""
        super().data_received(data)
        return None if self._has_paused or body.is_eof() else body.read_nowait()

    def connection_lost(self, exc: BaseException | None) -> None:
        # On a malformed chunk aiohttp closes the connection, and leaves the body's reader waiting.
        body, is_malformed = self._payload, isinstance(self.exception(), HttpProcessingError)
        super().connection_lost(exc)
        if is_malformed and body and not (body.is_eof() or body.exception()):
            body.set_exception(aiohttp.ClientPayloadError("malformed body"))
        if self._following and not self._following.stopped.done():
            self._following.stopped.set_result(None)

    def pause_reading(self) -> None:
        self._has_paused = True
        super().pause_reading()

    def resume_reading(self, resume_parser: bool = True) -> None:
        """aiohttp calls this after every read, and runs the parser again even if nothing was held back."""
        if self._has_paused:
            super().resume_reading(resume_parser)


def _lone_chunk(data: bytes) -> bytes | None:
    """The content, if the data is exactly one chunk of HTTP's chunked coding, as each token's usually is."""
    size, _, rest = data.partition(b"\r\n")
    content = rest[:-2]
    is_one = len(content) >= _SHORTEST_LONE_CHUNK and size.lower() == b"%x" % len(content) and rest.endswith(b"\r\n")
    return content if is_one else None
