"""Relays one WebSocket: passes messages both ways, and makes a turn of each response."""

import asyncio
import dataclasses
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, NamedTuple

from aiohttp import WSCloseCode, WSMsgType, hdrs
from multidict import CIMultiDict

from tallygate.accounting.storable import to_json
from tallygate.proxy import wire_json
from tallygate.proxy.access.admission import model_refusal
from tallygate.proxy.dialects.base import Dialect
from tallygate.proxy.dialects.paths import PathFacts
from tallygate.proxy.dialects.sockets import channel_at
from tallygate.proxy.dialects.sockets.base import Channel, Head, Notice, head_of
from tallygate.proxy.exchange import Caller, ClientGone, Incoming
from tallygate.proxy.faults import Guard, log_once
from tallygate.proxy.front_door.socket_client import SocketClient
from tallygate.proxy.heavy_work import HUGE_BYTES, PIECE_BYTES, off_loop
from tallygate.proxy.pipeline import Pipeline
from tallygate.proxy.refusal import Refusal, overloaded
from tallygate.proxy.sockets.opening import LateOpening, Offer, Opening
from tallygate.proxy.sockets.turn import Turn
from tallygate.proxy.upstream.attempt import How
from tallygate.proxy.upstream.dialling import Line
from tallygate.proxy.websocket import Message, Socket, close_message, text

_MOST_OPEN_TURNS = 256
# Within the time that a stopping server gives the calls that it has cut.
_SECONDS_FOR_LAST_USAGE = 1.5
_ENDS_THE_CONNECTION = ("invalid_api_key", "unknown_upstream")
_GOING_AWAY = close_message(WSCloseCode.GOING_AWAY, "Tallygate is stopping")


class _Parting(NamedTuple):
    """Why the connection ends, and the close that both ends get. With none, they see it break."""

    how: How
    message: Message | None


async def relay_socket(current: Callable[[], Pipeline], incoming: Incoming, client: SocketClient) -> None:
    """`current` gives the pipeline of the config that holds at the moment."""
    offer, channel = Offer(incoming.headers), channel_at(incoming.route.path, incoming.query)
    incoming = dataclasses.replace(incoming, headers=offer.headers)
    if channel:
        incoming = _as_call(incoming, channel.dialect, channel.model)
    opening = Opening(current(), incoming, client, offer, channel)
    await opening.run(None)
    if not (opening.is_admitted and channel):
        return
    headers = opening.line.headers.copy() if opening.line else CIMultiDict[str]()
    if offer.subprotocols:  # a browser gives up if none is chosen
        headers.setdefault(hdrs.SEC_WEBSOCKET_PROTOCOL, offer.subprotocols[0])
    try:
        app = client.accept(headers, current().limits.body_bytes)
    except ClientGone:
        if opening.line:
            opening.line.connection.close()
        return
    await _Session(current, incoming, client, app, offer, channel, opening).run()


def _as_call(incoming: Incoming, dialect: Dialect, model: str | None, method: str = "GET") -> Incoming:
    route = incoming.route
    path = PathFacts(route.path.rest, model=model, key_header=route.path.key_header)
    route = route._replace(dialect=dialect, path=path, endpoint=f"WS {dialect.path_end}", is_socket=True)
    return dataclasses.replace(incoming, method=method, route=route)


class _Session:
    def __init__(
        self,
        current: Callable[[], Pipeline],
        incoming: Incoming,
        client: SocketClient,
        app: Socket,
        offer: Offer,
        channel: Channel,
        opening: Opening,
    ) -> None:
        self._current = current
        self._incoming = incoming
        self._client = client
        self._app = app
        self._offer = offer
        self._channel = channel
        self._caller: Caller | None = opening.caller
        self._line: Line | None = opening.line
        self._turns: dict[Turn, asyncio.Task[None]] = {}
        """Those not yet booked, oldest first."""
        self._by_id: dict[str | None, Turn] = {}
        self._booked_ids: deque[str] = deque(maxlen=_MOST_OPEN_TURNS)
        self._cancelled: set[Turn] = set()
        self._last_cost = 0
        self._holds_last_event = False
        self._is_idle = asyncio.Event()
        self._is_idle.set()
        self._jobs: list[asyncio.Task[None]] = []
        self._parting: asyncio.Future[_Parting] = asyncio.get_running_loop().create_future()

    async def run(self) -> None:
        """The server cancels this when the client is lost, or the grace is over. The turns must still be booked."""
        living = asyncio.create_task(self._live())
        while not living.done():
            try:
                await asyncio.shield(living)
            except asyncio.CancelledError:
                how = self._client.why_cancelled()
                self._part(how, _GOING_AWAY if how == "stopped" else None)

    async def _live(self) -> None:
        self._start(self._listen_to_app())
        self._start(self._leave_when_stopping())
        if self._line:
            self._start(self._listen_to_provider(self._line))
        how, message = await self._parting
        if how == "client_left":
            self._app.close(message)
        if how in ("client_left", "stopped") and (self._holds_last_event or not self._channel.requests_are_whole):
            await self._wait_for_last_usage()
        for job in self._jobs:
            job.cancel()
        await asyncio.wait(self._jobs)
        for turn in self._turns:
            turn.end(how)
        if self._turns:
            await asyncio.wait(self._turns.values())
        self._app.close(message)
        if self._line:
            self._line.socket.close(message)
            self._line.connection.close()

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        def own_up(job: asyncio.Task[None]) -> None:
            fault = None if job.cancelled() else job.exception()
            if isinstance(fault, Exception):
                log_once("a WebSocket", fault)
                self._part("stopped", close_message(WSCloseCode.INTERNAL_ERROR, "Tallygate met a fault of its own"))

        self._jobs.append(asyncio.create_task(work))
        self._jobs[-1].add_done_callback(own_up)

    def _part(self, how: How, message: Message | None) -> None:
        """The first reason counts."""
        if not self._parting.done():
            self._parting.set_result(_Parting(how, message))

    def _note_if_idle(self) -> None:
        if not (self._turns or self._holds_last_event):
            self._is_idle.set()

    async def _leave_when_stopping(self) -> None:
        await self._client.stopping.wait()
        await self._is_idle.wait()
        self._part("stopped", _GOING_AWAY)

    async def _wait_for_last_usage(self) -> None:
        """Sound cannot be estimated, but a response that is cancelled still reports what it has used."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_FOR_LAST_USAGE):
                for turn in list(self._turns):
                    await self._cancel(turn)
                await self._is_idle.wait()

    async def _cancel(self, turn: Turn) -> None:
        if self._line and turn.notice and not turn.has_ended and turn not in self._cancelled:
            cancellation = self._channel.cancellation(turn.notice)
            if cancellation:
                self._cancelled.add(turn)
                await self._line.socket.send(text(to_json(cancellation)))

    # From the app

    async def _listen_to_app(self) -> None:
        while (message := await self._app.receive()) and message.kind is not WSMsgType.CLOSE:
            if self._parting.done():
                continue
            if not message.is_control:
                await self._take_from_app(message)
            elif self._line:
                await self._line.socket.send(message)
            elif message.kind is WSMsgType.PING:
                await self._app.send(Message(WSMsgType.PONG, message.data))
        self._part("client_left", message)

    async def _take_from_app(self, message: Message) -> None:
        data = message.data
        head = head_of(data) if len(data) <= PIECE_BYTES else await off_loop(len(data), lambda: head_of(data))
        line = self._line or await self._open_line(head)
        if line is None:
            return
        if self._channel.asks_for_response(head):
            await self._ask(line, head, message)
        elif refusal := self._objection_to(head, data):
            await self._tell(refusal, head)
        else:
            await line.socket.send(message)

    async def _open_line(self, head: Head) -> Line | None:
        incoming = _as_call(self._incoming, self._channel.dialect, head.model)
        opening = LateOpening(self._current(), incoming, self._client, self._offer, self._channel)
        await opening.run(None)
        if opening.line:
            self._line = opening.line
            self._start(self._listen_to_provider(opening.line))
        elif opening.refusal:
            await self._tell(opening.refusal, head)
        return opening.line

    async def _ask(self, line: Line, head: Head, message: Message) -> None:
        if len(self._turns) >= _MOST_OPEN_TURNS:
            await self._tell(overloaded(f"this connection has {_MOST_OPEN_TURNS} responses open"), head)
            return
        turn = self._begin_turn(line, self._channel.dialect, self._channel.model, head)
        turn.message = message.data
        await turn.checked.wait()
        if turn.refusal:
            await self._tell(turn.refusal, head)
        elif self._parting.done():
            turn.end(self._parting.result().how)
        else:
            turn.is_sent = True
            await line.socket.send(Message(message.kind, turn.message))

    def _objection_to(self, head: Head, data: bytes) -> Refusal | None:
        """A model that gets past this, in a huge message, is still objected to when the provider first runs it."""
        caller = self._caller
        if not (caller and caller.models and self._channel.may_name_models(head)) or len(data) > HUGE_BYTES:
            return None
        models = self._channel.models_named(wire_json.parse_reply(data) or {})
        return None if all(map(caller.may_use, models)) else model_refusal(caller)

    async def _tell(self, refusal: Refusal, request: Head) -> None:
        await self._app.send(text(to_json(self._channel.word_error(refusal, request))))
        if refusal.code in _ENDS_THE_CONNECTION:
            self._part("stopped", close_message(WSCloseCode.POLICY_VIOLATION, refusal.code))

    # From the provider

    async def _listen_to_provider(self, line: Line) -> None:
        while (message := await line.socket.receive()) and message.kind is not WSMsgType.CLOSE:
            turn = None
            if not message.is_control:
                with Guard([], "metering"):
                    turn = self._show_to_turn(line, await _parsed(message.data))
            if turn and turn.has_ended and turn in self._turns:
                # So a client that has its whole answer is on the books.
                self._holds_last_event = True
                await asyncio.wait([self._turns[turn]])
            await self._app.send(message)
            self._holds_last_event = False
            if turn and self._parting.done():
                await self._cancel(turn)
            self._note_if_idle()
        self._part("cut", message)

    def _show_to_turn(self, line: Line, event: wire_json.Json) -> Turn | None:
        notice = self._channel.notice(event)
        turn = self._turn_for(line, notice) if notice else None
        if turn is None or notice is None:
            return None
        turn.hear(event, notice)
        if notice.step == "ends":
            turn.end(self._parting.result().how if turn in self._cancelled else "answered")
        return turn

    def _turn_for(self, line: Line, notice: Notice) -> Turn | None:
        known = self._by_id.get(notice.id)
        if notice.step == "goes_on" or (known and notice.step != "fails"):
            return known
        unanswered = (turn for turn in self._turns if turn.is_sent and not (turn.notice or turn.has_ended))
        turn = next((each for each in unanswered if each.head and self._channel.pairs(each.head, notice)), None)
        if notice.step == "fails":
            return turn or (known if notice.id else None)
        if turn is None and notice.step == "ends" and notice.id in self._booked_ids:
            return None
        if turn is None:
            is_response = notice.dialect is self._channel.dialect
            model = (self._channel.model if is_response else None) or notice.model
            turn = self._begin_turn(line, notice.dialect, model, None)
        self._by_id[notice.id] = turn
        return turn

    # Turns

    def _begin_turn(self, line: Line, dialect: Dialect, model: str | None, head: Head | None) -> Turn:
        pipeline = self._current()
        if head is None or not self._channel.requests_are_whole:  # with no prompt, there is nothing to judge
            pipeline = dataclasses.replace(pipeline, sampler=None)
        incoming = _as_call(self._incoming, dialect, model, "POST")
        turn = Turn(pipeline, incoming, self._client, line, self._channel, head)
        is_part_of_conversation = dialect is self._channel.dialect and not self._channel.requests_are_whole
        if is_part_of_conversation:
            # Each response reads the whole conversation again, so it will hardly cost less than the last.
            turn.hold_at_least(self._last_cost)
        self._is_idle.clear()
        self._turns[turn] = asyncio.create_task(self._see_through(turn, is_part_of_conversation))
        return turn

    async def _see_through(self, turn: Turn, is_part_of_conversation: bool) -> None:
        try:
            await asyncio.gather(turn.run(), self._end_if_not_allowed(turn))
        finally:
            del self._turns[turn]
            self._cancelled.discard(turn)
            if turn.notice and self._by_id.get(turn.notice.id) is turn:
                del self._by_id[turn.notice.id]
                self._booked_ids.extend(filter(None, [turn.notice.id]))
            self._note_if_idle()
        if is_part_of_conversation:
            self._last_cost = turn.cost_in_picos or self._last_cost
        if turn.is_silent:
            self._part("silent", close_message(WSCloseCode.INTERNAL_ERROR, "the upstream went silent"))

    async def _end_if_not_allowed(self, turn: Turn) -> None:
        """The provider began it, and would begin more, so only the connection's end stops the spending."""
        await turn.checked.wait()
        if turn.head is None and turn.refusal and not self._parting.done():
            await self._tell(turn.refusal, Head())
            self._part("stopped", close_message(WSCloseCode.POLICY_VIOLATION, turn.refusal.code))


async def _parsed(data: bytes) -> wire_json.Json:
    if len(data) <= PIECE_BYTES:
        return wire_json.parse_reply(data) or {}
    return await off_loop(len(data), lambda: wire_json.parse_reply(data)) or {}
