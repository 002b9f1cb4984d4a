"""Reads the replies on one connection to an upstream."""

from collections.abc import Callable

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import HttpProcessingError

from tallygate.proxy.wire_head import HEADER_LINE_BYTES

# Less than one read from the socket, so that a large reply takes no more than that from each turn of the event loop.
_BUFFERED_BYTES = 64 << 10


class ReplyReader(ResponseHandler):
    _has_paused = False
    _on_news: Callable[[], None] | None = None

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

        def on_news() -> None:
            if stopped.done():
                return
            try:
                is_plain = self.transport is not None and not (self._has_paused or body.is_eof())
                if not (is_plain and take(body.read_nowait())):
                    stopped.set_result(None)
            except Exception as error:
                stopped.set_exception(error)

        self._on_news = on_news
        try:
            on_news()
            await stopped
        finally:
            # At its body's end the connection goes back to the pool, and may be another call's by now.
            if self._on_news is on_news:
                self._on_news = None

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._on_news and data:
            self._on_news()

    def connection_lost(self, exc: BaseException | None) -> None:
        # On a malformed chunk aiohttp closes the connection, and leaves the body's reader waiting.
        body, is_malformed = self._payload, isinstance(self.exception(), HttpProcessingError)
        super().connection_lost(exc)
        if is_malformed and body and not (body.is_eof() or body.exception()):
            body.set_exception(aiohttp.ClientPayloadError("malformed body"))
        if self._on_news:
            self._on_news()

    def pause_reading(self) -> None:
        self._has_paused = True
        super().pause_reading()

    def resume_reading(self, resume_parser: bool = True) -> None:
        """aiohttp calls this after every read, and runs the parser again even if nothing was held back."""
        if self._has_paused:
            super().resume_reading(resume_parser)
