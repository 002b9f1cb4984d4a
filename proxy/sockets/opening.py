"""A WebSocket's handshake. Nobody bills one, so it has a row only if it fails."""

from collections.abc import Mapping

from aiohttp import hdrs
from multidict import CIMultiDict

from tallygate.proxy import closing
from tallygate.proxy.access.admission import check_models
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.dialects.sockets import SOCKET_PATHS
from tallygate.proxy.dialects.sockets.base import KEY_SUBPROTOCOL, Channel
from tallygate.proxy.exchange import Body, Caller, Incoming
from tallygate.proxy.faults import Guard
from tallygate.proxy.front_door import attribution
from tallygate.proxy.front_door.socket_client import SocketClient
from tallygate.proxy.pipeline import Journey, Pipeline
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.upstream import headers, key_guard, outgoing, routing
from tallygate.proxy.upstream.attempt import Ending
from tallygate.proxy.upstream.client import Outgoing
from tallygate.proxy.upstream.dialling import Declined, Line, dial
from tallygate.proxy.upstream.failures import UPSTREAM_FAILURES, explain
from tallygate.proxy.upstream.meter import meter_whole
from tallygate.proxy.upstream.upstreams import Upstream


class Offer:
    """A handshake's headers, with a key that came as a subprotocol moved to where all the checks on keys look."""

    def __init__(self, received: Mapping[str, str]) -> None:
        self.headers = CIMultiDict(received)
        lines = self.headers.popall(hdrs.SEC_WEBSOCKET_PROTOCOL, [])
        self._as_offered = [name.strip() for line in lines for name in line.split(",")]
        self.subprotocols = [name for name in self._as_offered if not name.startswith(KEY_SUBPROTOCOL)]
        keys = [name.removeprefix(KEY_SUBPROTOCOL) for name in self._as_offered if name.startswith(KEY_SUBPROTOCOL)]
        self._moved_key = keys[0] if keys and hdrs.AUTHORIZATION not in self.headers else None
        if self._moved_key:
            self.headers[hdrs.AUTHORIZATION] = f"Bearer {self._moved_key}"

    def restore(self, sent: CIMultiDict[str]) -> None:
        """Puts the subprotocols back. The key is among them again only if it was let through."""
        offered = self.subprotocols
        if self._moved_key and sent.get(hdrs.AUTHORIZATION) == f"Bearer {self._moved_key}":
            del sent[hdrs.AUTHORIZATION]
            allowed = (*offered, KEY_SUBPROTOCOL + self._moved_key)
            offered = [name for name in self._as_offered if name in allowed]
        if offered:
            sent[hdrs.SEC_WEBSOCKET_PROTOCOL] = ", ".join(offered)


class Opening(Journey):
    """Admits the caller and opens the line to its upstream. A failure is answered over HTTP."""

    is_admitted = False
    line: Line | None = None
    """None for an admitted caller whose upstream only its first message can tell."""

    def __init__(
        self, pipeline: Pipeline, incoming: Incoming, client: SocketClient, offer: Offer, channel: Channel | None
    ) -> None:
        super().__init__(pipeline, incoming, client)
        self._socket_client = client
        self._offer = offer
        self._channel = channel

    @property
    def caller(self) -> Caller | None:
        return self._request.caller

    async def _serve(self, upstream: Upstream | None) -> None:
        try:
            await self._admit()
            await self._read()
            if self._waits_for_model():
                self.is_admitted = True
                return
            upstream = await routing.choose(self._request, self._stages.upstreams, self._stages.homes)
            await self._check(upstream)
        except Refusal as refusal:
            await self._refuse(self._ending("rejected", refusal), refusal)
            return
        await self._dial(upstream)

    async def _read(self) -> None:
        request, incoming = self._request, self._request.incoming
        request.attribution = attribution.from_head(incoming, self._stages.limits)
        request.body = Body(model=incoming.route.path.model)
        if self._channel is None:
            paths = " and ".join(f"/v1{path}" for path in SOCKET_PATHS)
            message = f"Tallygate relays WebSockets only at {paths}, whose usage it can book."
            raise Refusal(400, "websocket_not_supported", message)
        self._socket_client.check_handshake()
        if self._socket_client.turned_away:
            raise self._socket_client.turned_away
        if request.caller and request.body.model:
            check_models(request.caller, request)

    def _waits_for_model(self) -> bool:
        has_choice = len(self._stages.upstreams.by_name) > 1 and self._request.incoming.route.upstream is None
        return has_choice and self._channel is not None and self._channel.requests_are_whole

    async def _check(self, upstream: Upstream) -> None:
        attempt, caps = self._attempt, self._stages.caps
        attempt.upstream, attempt.model = upstream, self._request.body.model
        key_guard.check(self._request, upstream)
        # Where the provider starts responses by itself, this is the last moment to refuse the first.
        if caps and self._channel and not self._channel.requests_are_whole:
            with Guard(attempt.faults, "cap_check"):
                await caps.refuse_if_full(closing.open_call(attempt))

    async def _dial(self, upstream: Upstream) -> None:
        try:
            answer = await dial(upstream, self._outgoing(upstream), self._stages.limits.body_bytes)
        except UPSTREAM_FAILURES as error:
            failure = explain(error, upstream)
            await self._refuse(self._ending("silent" if failure.status == 504 else "cut", failure), failure)
            return
        if isinstance(answer, Line):
            self.is_admitted, self.line = True, answer
        elif answer.status < 400:
            message = f"The upstream {upstream.name!r} answered {answer.status}, and did not open a WebSocket."
            failure = Refusal(502, "upstream_disconnected", message)
            await self._refuse(self._ending("cut", failure), failure)
        else:
            reply = Reply()
            meter_whole(self._attempt, reply, answer.status, answer.body)
            ended_after, request_id = self._attempt.stopwatch.micros(), headers.request_id(answer.headers)
            await self._book(Ending("refused", ended_after, reply, answer.status, provider_request_id=request_id))
            await self._pass_on(answer, reply)

    def _outgoing(self, upstream: Upstream) -> Outgoing:
        prepared = outgoing.build(self._attempt, upstream, None)
        self._offer.restore(prepared.headers)
        return prepared

    async def _pass_on(self, declined: Declined, reply: Reply) -> None:
        declined.headers.extend(self._attempt.reply_headers)
        await self._client.send(*declined)


class LateOpening(Opening):
    """Opens the line for a client that has been accepted already, and so can hear of a failure only as an event."""

    refusal: Refusal | None = None

    def _waits_for_model(self) -> bool:
        return False

    async def _refuse(self, ending: Ending, refusal: Refusal) -> None:
        await self._book(ending)
        self.refusal = refusal

    async def _pass_on(self, declined: Declined, reply: Reply) -> None:
        message = reply.error_message or "The upstream did not open a WebSocket."
        self.refusal = Refusal(declined.status, reply.error_code or "error", message)
