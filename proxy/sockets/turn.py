"""One response on a WebSocket, or one transcription: a call with its own checks, hold, span and row."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from decimal import Decimal

from msgspec.structs import replace

from tallygate.accounting import money
from tallygate.proxy import wire_json
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.dialects.sockets.base import Channel, Head, Notice
from tallygate.proxy.exchange import Client, Incoming
from tallygate.proxy.faults import Guard, drop_frames
from tallygate.proxy.pipeline import Journey, Pipeline, Step
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.upstream import headers, routing
from tallygate.proxy.upstream.attempt import Ending, How
from tallygate.proxy.upstream.dialling import Line
from tallygate.proxy.upstream.itinerary import Stop
from tallygate.proxy.upstream.upstreams import Upstream
from tallygate.proxy.wire_json import Json, as_count

# An error may be a response's last event, or be followed at once by a closing one that has the usage.
_SECONDS_AFTER_ERROR = 1


class Turn(Journey):
    """The session shows it the provider's events, and says when it has ended.

    One that the app asks for is checked before it is sent. One that the provider began is on the bill whatever we
    think of it, so it is booked even if a check objects.
    """

    refusal: Refusal | None = None
    is_sent = False
    notice: Notice | None = None
    """The provider's first word of it."""
    is_silent = False

    def __init__(
        self, pipeline: Pipeline, incoming: Incoming, client: Client, line: Line, channel: Channel, head: Head | None
    ) -> None:
        """`head` is that of the app's request, if it made one."""
        super().__init__(pipeline, incoming, client)
        self.head = head
        self.is_sent = head is None
        self.message = b"{}"
        """The app's request; once it is checked, with our edits."""
        self.checked = asyncio.Event()
        self._line = line
        self._channel = channel
        self._reply = Reply()
        self._how: How | None = None
        self._status = 200
        self._heard_at = time.monotonic()
        self._first_token_after: int | None = None
        self._ended_after: int | None = None
        self._changed = asyncio.Event()

    @property
    def has_ended(self) -> bool:
        return self._how is not None

    @property
    def cost_in_picos(self) -> int:
        cost = self._finished.call.cost if self._finished else None
        return money.to_picos(Decimal(cost or 0))

    def hold_at_least(self, picos: int) -> None:
        self._attempt.least_hold = picos

    def hear(self, event: Json, notice: Notice) -> None:
        reply, is_first = self._reply, self.notice is None
        self._heard_at = time.monotonic()
        if is_first:
            self.notice = notice
            reply.model = notice.model
        with Guard(self._attempt.faults, "metering"):
            self._request.dialect.read_event(event, reply)
        if self._first_token_after is None and reply.has_output:
            self._first_token_after = self._attempt.stopwatch.micros()
        if notice.step == "fails" and is_first:
            self._status = as_count(event.get("status")) or 400
            self.end("refused")
        if is_first or notice.step == "fails":
            self._changed.set()

    def end(self, how: How) -> None:
        if self._how is None:
            self._how, self._ended_after = how, self._attempt.stopwatch.micros()
            self._changed.set()

    async def run(self, upstream: Upstream | None = None) -> None:
        try:
            await super().run(upstream)
        finally:
            self.checked.set()

    async def _serve(self, upstream: Upstream | None) -> None:
        self._chosen = self._attempt.upstream = self._line.upstream
        checks: list[Callable[[], Awaitable[None]]] = [self._admit, self._read, self._check_route, self._check_limits]
        for check in checks:
            try:
                await check()
            except Refusal as refusal:
                if self.head is not None:
                    await self._refuse(self._ending("rejected", refusal), refusal)
                    return
                drop_frames(refusal)
                self.refusal = self.refusal or refusal
        if self.refusal:
            self._attempt.faults.append("not_allowed")
        self.checked.set()
        await self._wait_for_end()
        await self._book(self._ending(self._how or "silent"))

    async def _receive(self) -> bytes:
        return self.message

    async def _read(self) -> None:
        request = self._request
        try:
            await super()._read()
        finally:
            request.body = replace(request.body, streams=True)
        if request.attribution.session is None:
            request.attribution = replace(request.attribution, session=self._channel.session_id)
        if not self._channel.requests_are_whole:
            request.body = replace(request.body, model=request.incoming.route.path.model)

    async def _check_route(self) -> None:
        """A reload may have removed the connection's upstream, and a request may name a model that is another's."""
        upstreams, name = self._stages.upstreams, self._line.upstream.name
        upstreams.choose(name, None)
        if self.head is None or not self._channel.requests_are_whole or self._request.body.model is None:
            return
        chosen = await routing.choose(self._request, upstreams, self._stages.homes)
        if chosen.name != name:
            message = (
                f"This connection goes to the upstream {name!r}, and the model {self._request.body.model!r} is "
                f"served by {chosen.name!r}. Open another connection for it."
            )
            raise Refusal(400, "wrong_upstream", message, param="model")

    async def _check_limits(self) -> None:
        request = self._request
        stop = Stop(self._line.upstream, request.body.model)
        await self._prepare(Step(stop, await self._check_context(stop)))
        json = request.body.json
        if json is None:
            return
        if edits := self._attempt.edits:
            self.message = wire_json.edit(self.message, json, edits)
        # What is kept of the request must be fit to replay over HTTP.
        bare = {name: value for name, value in json.items() if name not in self._channel.envelope}
        request.body = replace(request.body, json=bare)

    async def _wait_for_end(self) -> None:
        timeouts = self._line.upstream.settings.timeouts
        while self._how is None:
            patience = timeouts.idle if self._reply.has_output else timeouts.first_byte
            if self._reply.error_code:
                patience = _SECONDS_AFTER_ERROR
            left = self._heard_at + patience - time.monotonic()
            if left <= 0:
                self.is_silent = not self._reply.error_code
                self.end("silent" if self.is_silent else "answered")
                return
            self._changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(min(left, timeouts.idle)):
                    await self._changed.wait()

    async def _refuse(self, ending: Ending, refusal: Refusal) -> None:
        self.refusal = refusal
        self.end("rejected")
        self._begin_span()
        await self._book(ending)

    def _ending(self, how: How, refusal: Refusal | None = None) -> Ending:
        if not self.is_sent:
            return super()._ending(how, refusal)
        own_codes = {"cut": "upstream_disconnected", "silent": "upstream_timeout"}
        return Ending(
            how,
            self._ended_after or self._attempt.stopwatch.micros(),
            self._reply,
            self._status if self.notice else None,
            own_codes.get(how),
            may_be_accepted=how != "refused",
            was_streamed=True,
            first_token_after=self._first_token_after,
            provider_request_id=headers.request_id(self._line.headers),
        )
