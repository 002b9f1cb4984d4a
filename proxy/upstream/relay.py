"""Sends a request to its upstream, and the reply to the client."""

import asyncio
import logging
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import aiohttp
from aiohttp import hdrs
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict

from tallygate.accounting.call import Outcome
from tallygate.proxy import wire_json
from tallygate.proxy.exchange import ClientGone, Exchange
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.settings import Limits
from tallygate.proxy.upstream import headers
from tallygate.proxy.upstream.client import Response, hang_up, why_unreachable
from tallygate.proxy.upstream.meter import StreamMeter, give_up, meter_whole
from tallygate.proxy.upstream.watchdog import UpstreamSilent, Watchdog

_REFUSES_OPTION = re.compile(
    rb"stream.?options|include.?usage|extra.(forbidden|input|param|field)|additional.propert"
    rb"|(unknown|unrecogni[sz]ed|unexpected).(request.)?(param|field|arg|key|propert)",
    re.IGNORECASE,
)
_USAGE_WAIT_SECONDS = 1
_NOT_CONNECTED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)
log = logging.getLogger(__name__)


class Relay:
    """`book` is awaited before the client gets the last bytes of a reply."""

    def __init__(self, exchange: Exchange, limits: Limits, book: Callable[[Exchange], Awaitable[None]]) -> None:
        self._exchange = exchange
        self._limits = limits
        self._book = book
        self._timeouts = exchange.upstream.settings.timeouts
        self._watchdog = Watchdog(self._timeouts.first_byte, self._timeouts.idle)
        self._has_started = False

    async def run(self, request_headers: CIMultiDict[str]) -> None:
        try:
            with self._watchdog:
                await self._forward(request_headers)
        except (aiohttp.ClientError, HttpProcessingError, UpstreamSilent) as error:
            await self._upstream_failed(error)

    async def _forward(self, request_headers: CIMultiDict[str]) -> None:
        exchange = self._exchange
        exchange.added_usage_option = _should_ask_for_usage(exchange)
        response = await self._send(request_headers)
        try:
            if exchange.added_usage_option and response.status in (400, 422):
                pieces, is_complete = await self._read(response)
                if not (is_complete and _REFUSES_OPTION.search(b"".join(pieces))):
                    return await self._whole(response, pieces, is_complete)
                exchange.added_usage_option = False
                response = await self._send(request_headers)
                if response.status < 400 and len(exchange.upstream.refuses_usage_option) < 1000:
                    exchange.upstream.refuses_usage_option.add(exchange.call.request_model)
            await self._answer(response)
        finally:
            # This is what stops the provider's work when the client has left.
            hang_up(response.connection)

    async def _send(self, request_headers: CIMultiDict[str]) -> Response:
        exchange, incoming = self._exchange, self._exchange.incoming
        body, edits = exchange.raw_body, exchange.edits
        if exchange.body is not None:
            if exchange.added_usage_option:
                options = wire_json.as_object(exchange.body.get("stream_options"))
                edits = {**edits, "stream_options": {**options, "include_usage": True}}
            if edits:
                body = wire_json.edit(body, exchange.body, edits)
        self._watchdog.deadline = time.monotonic() + self._timeouts.first_byte
        client, route = exchange.upstream.client, incoming.route
        connection = await client.connect()
        exchange.may_be_accepted = True
        response = await client.request(connection, incoming.method, route.rest, incoming.query, request_headers, body)
        exchange.may_be_accepted = response.status < 300
        return response

    async def _answer(self, response: Response) -> None:
        exchange, route = self._exchange, self._exchange.incoming.route
        status = exchange.call.status = response.status
        content_type = response.headers.get(hdrs.CONTENT_TYPE, "")
        is_json = "json" in content_type
        is_worth_reading = exchange.incoming.method == "POST" or route.reads_response or route.lists_models
        if exchange.incoming.method == "HEAD" or status in (204, 304):
            await self._pass_through(response, [])
        elif status >= 400:
            await self._whole(response, *await self._read(response))
        elif "event-stream" in content_type:
            await self._stream(response)
        elif exchange.call.stream and exchange.dialect.generates:
            # Some servers mislabel a stream, and some answer a request for one with a whole reply.
            first = await response.content.readany()
            if first.lstrip().startswith((b"data:", b"event:", b":")) or not (
                is_json or first.lstrip().startswith(b"{")
            ):
                await self._stream(response, first)
            else:
                await self._whole(response, *await self._read(response, first))
        elif exchange.dialect.prompt_field or (is_json and is_worth_reading):
            await self._whole(response, *await self._read(response))
        else:
            await self._pass_through(response, [])

    async def _read(self, response: Response, first: bytes = b"") -> tuple[list[bytes], bool]:
        """The pieces of a body, up to the limit, and whether they are all of it."""
        content, pieces, size = response.content, [first] if first else [], len(first)
        while size <= self._limits.body_bytes:
            piece = await content.readany()
            self._watchdog.deadline = time.monotonic() + self._timeouts.idle
            pieces.append(piece)
            size += len(piece)
            if content.at_eof():
                return pieces, size <= self._limits.body_bytes
        return pieces, False

    async def _whole(self, response: Response, pieces: list[bytes], is_complete: bool) -> None:
        exchange, call = self._exchange, self._exchange.call
        call.status = response.status
        if not is_complete:
            give_up(exchange, "reply_too_large")
            return await self._pass_through(response, pieces)
        self._watchdog.deadline = None
        body = b"".join(pieces)
        exchange.mark_complete()
        meter_whole(exchange, response.status, body)
        await self._finish("ok")
        reply_headers = self._reply_headers(response)
        if call.currency:
            reply_headers["x-tallygate-cost"] = f"{call.cost} {call.currency}"
        if call.stream and call.error_code and response.status < 300:
            # To an SDK that waits for events, an error with a 200 would look like an empty answer.
            await self._start(response.status, reply_headers)
            await exchange.client.write(body)
            exchange.client.break_off()
        else:
            await exchange.client.send(response.status, reply_headers, body)
        return None

    async def _pass_through(self, response: Response, pieces: list[bytes]) -> None:
        client, content, watchdog = self._exchange.client, response.content, self._watchdog
        reply_headers = self._reply_headers(response)
        if "content-length" in response.headers and "content-encoding" not in response.headers:
            reply_headers["Content-Length"] = response.headers["content-length"]
        piece = b"".join(pieces) or await content.readany()
        if content.at_eof():
            watchdog.deadline = None
            await self._finish("ok")
        await self._start(response.status, reply_headers)
        while not content.at_eof():
            watchdog.deadline = None
            await client.write(piece)
            watchdog.deadline = time.monotonic() + self._timeouts.idle
            piece = await content.readany()
        watchdog.deadline = None
        await self._finish("ok")
        await client.write(piece)
        await client.end()

    async def _stream(self, response: Response, first: bytes = b"") -> None:
        exchange = self._exchange
        meter = StreamMeter(exchange, self._limits.event_bytes)
        exchange.call.stream = True
        await self._start(response.status, self._reply_headers(response))
        try:
            await self._pump(response, meter, first)
        except (asyncio.CancelledError, ClientGone):
            await self._wait_for_usage(response, meter)
            raise
        rest = meter.flush()
        if not (ended_properly := meter.ended_properly):
            exchange.reply.error_code = exchange.reply.error_code or "incomplete_stream"
        await self._finish("ok")
        await exchange.client.write(rest)
        if ended_properly:
            await exchange.client.end()
        else:
            exchange.client.break_off()

    async def _pump(self, response: Response, meter: StreamMeter, first: bytes) -> None:
        reply, watchdog, idle = self._exchange.reply, self._watchdog, self._timeouts.idle
        read, write, feed, now = response.content.readany, self._exchange.client.write, meter.feed, time.monotonic
        chunk = first or await read()
        while chunk:
            watchdog.deadline = None
            passed = feed(chunk)
            if reply.closed:
                await self._finish("ok")
            if passed:
                await write(passed)
            watchdog.deadline = now() + idle
            chunk = await read()
        watchdog.deadline = None

    async def _wait_for_usage(self, response: Response, meter: StreamMeter) -> None:
        """Some clients hang up at the finish reason. The exact usage is then one chunk away."""
        exchange, reply = self._exchange, self._exchange.reply
        if exchange.is_booked or reply.finish_reason is None or self._watchdog.has_fired:
            return
        self._watchdog.deadline = None
        with suppress(TimeoutError, aiohttp.ClientError):
            async with asyncio.timeout(_USAGE_WAIT_SECONDS):
                while not (reply.usage_is_final or reply.closed) and (chunk := await response.content.readany()):
                    meter.feed(chunk)
        if reply.usage_is_final or reply.closed:
            await self._finish("ok")

    async def _start(self, status: int, reply_headers: CIMultiDict[str]) -> None:
        self._has_started = True
        await self._exchange.client.start(status, reply_headers)

    async def _finish(self, outcome: Outcome) -> None:
        if not self._exchange.is_booked:
            self._exchange.call.outcome = outcome
            await self._book(self._exchange)

    def _reply_headers(self, response: Response) -> CIMultiDict[str]:
        reply_headers = headers.for_client(response.headers)
        reply_headers.update(self._exchange.added_headers)
        return reply_headers

    async def _upstream_failed(self, error: Exception) -> None:
        exchange = self._exchange
        refusal = _explain(error, exchange)
        if not exchange.is_booked:
            if exchange.call.kind != "eval":  # a run says so itself, once
                log.warning("%s", refusal.message)
            exchange.call.error_code = refusal.code
        outcome: Outcome = "timeout" if refusal.status == 504 else "upstream_error"
        if not self._has_started:
            exchange.call.outcome = outcome
            raise refusal from None
        await self._finish(outcome)
        if exchange.reply.closed:
            await exchange.client.end()
        else:
            exchange.client.break_off()


def _should_ask_for_usage(exchange: Exchange) -> bool:
    if not (exchange.call.stream and exchange.dialect.takes_usage_option and exchange.body):
        return False
    upstream, options = exchange.upstream, exchange.body.get("stream_options")
    if not upstream.settings.request_usage or exchange.call.request_model in upstream.refuses_usage_option:
        return False
    return options is None or (type(options) is dict and not options.get("include_usage"))


def _explain(error: Exception, exchange: Exchange) -> Refusal:
    upstream = exchange.upstream
    who = f"upstream {upstream.name!r} at {upstream.base_url.origin()}"
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return Refusal(504, "upstream_timeout", f"Tallygate could not connect to {who} in time; check its base_url.")
    if isinstance(error, UpstreamSilent):
        return Refusal(504, "upstream_timeout", f"The {who} went silent; if it is only slow, raise its timeouts.")
    if isinstance(error, _NOT_CONNECTED):
        return Refusal(502, "upstream_unreachable", f"Tallygate cannot reach {who}: {why_unreachable(error)}.")
    return Refusal(502, "upstream_disconnected", f"The {who} broke off its reply, or sent one that cannot be decoded.")
