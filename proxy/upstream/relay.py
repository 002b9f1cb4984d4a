"""Carries out one attempt: sends it, passes the reply on to the client, and says how it ended."""

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Literal

import aiohttp
from aiohttp import hdrs
from multidict import CIMultiDict

from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.exchange import Client, ClientGone
from tallygate.proxy.faults import Guard, drop_frames
from tallygate.proxy.heavy_work import HUGE_BYTES, PIECE_BYTES, joined, let_others_run, off_loop_to_the_end
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.settings import Limits
from tallygate.proxy.upstream import headers, outgoing
from tallygate.proxy.upstream.attempt import Attempt, Ending, How
from tallygate.proxy.upstream.client import Response, hang_up
from tallygate.proxy.upstream.failures import UPSTREAM_FAILURES, explain
from tallygate.proxy.upstream.meter import StreamMeter, meter_whole, opens_with_failure, read_ids
from tallygate.proxy.upstream.upstreams import Upstream
from tallygate.proxy.upstream.watchdog import Watchdog

_USAGE_WAIT_SECONDS = 1
_MOST_MODELS_REMEMBERED = 1000
log = logging.getLogger(__name__)


class Relay:
    """`run` holds back the reply's last bytes, and `finish` sends them. In between, the call is booked.

    So a client that has its whole answer is on the books. Call `close` whatever happens.
    """

    has_started = False
    """The client has had the start of a reply."""
    _response: Response | None = None
    _meter: StreamMeter | None = None
    _may_be_accepted = False
    _got_usage_after_hang_up = False
    _model_list = b""
    _held = b""
    _then: Literal["send_whole", "send_unread", "send_failed_stream", "end", "relay_rest", "break_off"] = "end"

    def __init__(self, attempt: Attempt, upstream: Upstream, client: Client, limits: Limits) -> None:
        self._attempt = attempt
        self._upstream = upstream
        self._client = client
        self._limits = limits
        self._reply = Reply()
        self._timeouts = upstream.settings.timeouts
        self._watchdog = Watchdog(self._timeouts.first_byte, self._timeouts.idle)
        self._usage_option = outgoing.usage_option_for(attempt, upstream)

    async def run(self) -> Ending:
        try:
            with self._watchdog:
                response = await self._exchange()
        except UPSTREAM_FAILURES as error:
            drop_frames(error)
            return self._failed(explain(error, self._upstream))
        return self.ending("answered" if response.status < 400 else "refused")

    async def finish(self, more_headers: Mapping[str, str]) -> None:
        """`more_headers` reach the client only with a whole reply: any other has sent its head by now."""
        response, client = self._response, self._client
        if response and self._then == "send_whole":
            await self._send_whole(response, more_headers)
            return
        if response and self._then == "send_unread":
            await self._start(response.status, self._unread_headers(response))
        if response and self._meter and self._then == "send_failed_stream":
            await self._start(response.status, self._reply_headers(response))
            self._then = "end" if self._meter.ended_properly and self._held else "break_off"
        if self._held:
            await client.write(self._held)
        if response and self._meter and self._then == "relay_rest":
            await self._relay_rest(response, self._meter)
        if self._then == "break_off":
            client.break_off()
        else:
            await client.end()

    @property
    def upstream_headers(self) -> Mapping[str, str]:
        return self._response.headers if self._response else {}

    def close(self) -> None:
        # This is what stops the provider's work when the client has left.
        if self._response:
            hang_up(self._response.connection)

    def ending(self, how: How, failure: Refusal | None = None) -> Ending:
        """All that is known of the attempt, if it ends now in this way."""
        refusal = None if self.has_started else failure
        answer = refusal or self._response
        return Ending(
            "answered" if self._got_usage_after_hang_up else how,
            self._attempt.stopwatch.micros(),
            self._reply,
            status=answer.status if answer else None,
            error_code=failure.code if failure else None,
            refusal=refusal,
            may_be_accepted=self._may_be_accepted,
            was_streamed=self._meter is not None,
            first_token_after=self._meter.first_token_after if self._meter else None,
            error_message=failure.message if failure else None,
            provider_request_id=headers.request_id(self._response.headers) if self._response else None,
            model_list=self._model_list,
        )

    def _failed(self, failure: Refusal) -> Ending:
        if self._attempt.request.incoming.kind != "eval":  # a run says so itself, once
            log.warning("%s", failure.message)
        self._then = "break_off"
        if failure.code == "proxy_overloaded":
            return self.ending("rejected", failure)
        return self.ending("silent" if failure.status == 504 else "cut", failure)

    async def _exchange(self) -> Response:
        request = self._attempt.request
        response = await self._send()
        if self._usage_option and response.status in (400, 422):
            error = await self._read(response)
            if not (response.content.at_eof() and request.dialect.refuses_usage_option(error, request.body.json or {})):
                await self._take_whole(response, error)
                return response
            self._usage_option = None
            response = await self._send()
            if response.status < 400 and len(self._upstream.refuses_usage_option) < _MOST_MODELS_REMEMBERED:
                self._upstream.refuses_usage_option.add(self._attempt.model)
        await self._take(response)
        return response

    async def _send(self) -> Response:
        self._response = None
        prepared = outgoing.build(self._attempt, self._upstream, self._usage_option)
        self._watchdog.deadline = time.monotonic() + self._timeouts.first_byte
        if self._upstream.signer:
            await self._upstream.signer.sign(prepared, self._upstream.client.url_of(prepared))
        connection = await self._upstream.client.connect()
        self._may_be_accepted = True
        self._response = await self._upstream.client.request(connection, prepared)
        self._may_be_accepted = self._response.status < 300
        return self._response

    async def _take(self, response: Response) -> None:
        """Takes the reply in one of three ways: whole, as a stream of events, or as bytes that we do not read."""
        request = self._attempt.request
        dialect, method, path = request.dialect, request.incoming.method, request.incoming.route.path
        content_type = response.headers.get(hdrs.CONTENT_TYPE, "")
        is_worth_reading = method == "POST" or path.reads_result or path.lists_models or path.shows_ids
        if dialect.is_native:
            with Guard(self._attempt.faults, "metering"):
                dialect.read_headers(response.headers, self._reply)
        if method == "HEAD" or response.status in (204, 304):
            await self._pass_through(response)
        elif response.status >= 400:
            await self._take_whole(response, await self._read(response))
        elif dialect.framing.is_named_by(content_type):
            await self._take_stream(response)
        elif request.body.streams and dialect.generates:
            first = await response.content.readany()
            is_web_page = first.lstrip().startswith(b"<")
            if dialect.framing.opens(first, content_type) and not is_web_page:
                await self._take_stream(response, first)
            else:
                await self._take_whole(response, await self._read(response, first))
        elif dialect.prompt_field or (is_worth_reading and "json" in content_type):
            await self._take_whole(response, await self._read(response))
        else:
            await self._pass_through(response)

    async def _read(self, response: Response, first: bytes = b"") -> bytes:
        """The whole body, or else a little more of it than the limit allows."""
        pieces = [first] if first else []
        size = len(first)
        with_room = 0
        while size <= self._limits.body_bytes:
            piece = await response.content.readany()
            pieces.append(piece)
            size += len(piece)
            if size > PIECE_BYTES:
                self._watchdog.deadline = None
                await self._client.make_room(size - with_room)
                with_room = size
                await let_others_run(is_inflating=hdrs.CONTENT_ENCODING in response.headers)
            self._watchdog.deadline = time.monotonic() + self._timeouts.idle
            if response.content.at_eof():
                break
        return await joined(pieces) if size > HUGE_BYTES else b"".join(pieces)

    async def _take_whole(self, response: Response, body: bytes) -> None:
        if len(body) > self._limits.body_bytes:
            self._reply.unread_because = "reply_too_large"
            await self._pass_through(response, body)
            return
        self._held = body
        self._then = "send_whole"
        path = self._attempt.request.incoming.route.path
        if response.status == 200 and path.lists_models:
            self._model_list = body
        elif len(body) <= PIECE_BYTES:
            self._meter_whole(response.status, body)
        else:
            self._watchdog.deadline = None
            await off_loop_to_the_end(len(body), partial(self._meter_whole, response.status, body))

    def _meter_whole(self, status: int, body: bytes) -> None:
        if status < 400 and self._attempt.request.incoming.route.path.shows_ids:
            read_ids(self._attempt, self._reply, body)
        else:
            meter_whole(self._attempt, self._reply, status, body)

    async def _send_whole(self, response: Response, more_headers: Mapping[str, str]) -> None:
        reply_headers = self._reply_headers(response)
        reply_headers.update(more_headers)
        if self._attempt.request.body.streams and self._reply.error_code and response.status < 300:
            # To an SDK that waits for events, an error with a 200 would look like an empty answer.
            await self._start(response.status, reply_headers)
            await self._client.write(self._held)
            self._client.break_off()
        else:
            self.has_started = True
            await self._client.send(response.status, reply_headers, self._held)

    async def _pass_through(self, response: Response, first: bytes = b"") -> None:
        content, watchdog = response.content, self._watchdog
        piece = first or await content.readany()
        if content.at_eof():
            self._held = piece
            self._then = "send_unread"
            return
        await self._start(response.status, self._unread_headers(response))
        while not content.at_eof():
            watchdog.deadline = None
            await self._client.write(piece)
            watchdog.deadline = time.monotonic() + self._timeouts.idle
            piece = await content.readany()
        self._held = piece

    async def _take_stream(self, response: Response, first: bytes = b"") -> None:
        hides_usage = self._usage_option is not None
        self._meter = meter = StreamMeter(self._attempt, self._reply, self._limits.event_bytes, hides_usage)
        if self._attempt.is_counted:
            # Once the head has gone to the client no other attempt can follow, so it waits for the first bytes.
            first = first or await response.content.readany()
            if opens_with_failure(self._attempt, first, self._limits.event_bytes):
                self._held = meter.feed(first) + meter.flush()
                self._reply.error_code = self._reply.error_code or "incomplete_stream"
                self._then = "send_failed_stream"
                return
        await self._start(response.status, self._reply_headers(response))
        try:
            await self._pump(response, meter, first)
        except (asyncio.CancelledError, ClientGone):
            await self._wait_for_usage(response, meter)
            raise
        if self._reply.closed:
            self._then = "relay_rest"
            return
        self._held = meter.flush()
        if not meter.ended_properly:
            self._reply.error_code = self._reply.error_code or "incomplete_stream"
            self._then = "break_off"

    async def _pump(self, response: Response, meter: StreamMeter, first: bytes) -> None:
        """Passes events on until the closing one, which it holds back."""
        reply, watchdog, idle = self._reply, self._watchdog, self._timeouts.idle
        write_at_once, feed, now = self._client.write_at_once, meter.feed, time.monotonic

        def pass_on(chunk: bytes) -> bool:
            """Runs for every token. Returns False if it leaves bytes held, which only a task can wait to write."""
            if not chunk:
                return True
            passed = feed(chunk)
            watchdog.deadline = now() + idle
            if not reply.closed and (not passed or write_at_once(passed)):
                return True
            self._held = passed
            return False

        chunk = first or await response.content.readany()
        while chunk:
            if pass_on(chunk):
                await response.reader.follow(response.content, pass_on)
            if reply.closed:
                return
            if self._held:
                passed, self._held, watchdog.deadline = self._held, b"", None
                await self._client.write(passed)
                watchdog.deadline = now() + idle
            chunk = await response.content.readany()

    async def _relay_rest(self, response: Response, meter: StreamMeter) -> None:
        """Whatever follows the closing event. The answer is whole, so a failure from here on is none."""
        if not response.content.at_eof():
            with suppress(*UPSTREAM_FAILURES), self._watchdog:
                while not response.content.at_eof():
                    self._watchdog.deadline = time.monotonic() + self._timeouts.idle
                    passed = meter.feed(await response.content.readany())
                    self._watchdog.deadline = None
                    await self._client.write(passed)
        await self._client.write(meter.flush())

    async def _wait_for_usage(self, response: Response, meter: StreamMeter) -> None:
        """Some clients hang up at the finish reason. The exact usage is then one chunk away."""
        reply = self._reply
        if not reply.is_finished or self._watchdog.has_fired:
            return
        self._watchdog.deadline = None
        with suppress(TimeoutError, aiohttp.ClientError):
            async with asyncio.timeout(_USAGE_WAIT_SECONDS):
                while not (reply.usage_is_final or reply.closed or response.content.at_eof()):
                    meter.feed(await response.content.readany())
        self._got_usage_after_hang_up = reply.usage_is_final or reply.closed

    async def _start(self, status: int, reply_headers: CIMultiDict[str]) -> None:
        self.has_started = True
        await self._client.start(status, reply_headers)

    def _unread_headers(self, response: Response) -> CIMultiDict[str]:
        """A body that passes unread keeps its length, unless it was compressed."""
        reply_headers = self._reply_headers(response)
        if "content-length" in response.headers and "content-encoding" not in response.headers:
            reply_headers["Content-Length"] = response.headers["content-length"]
        return reply_headers

    def _reply_headers(self, response: Response) -> CIMultiDict[str]:
        reply_headers = headers.for_client(response.headers)
        reply_headers.extend(self._attempt.reply_headers)  # any of the provider's with these names are gone by now
        self._attempt.request.show_allowances(reply_headers)
        return reply_headers
