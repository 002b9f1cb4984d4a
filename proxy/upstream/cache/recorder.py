"""Copies a reply on its way to the client, and plays a kept one to another."""

from collections.abc import Callable, Mapping

from multidict import CIMultiDict

from tallygate.accounting.call import Call
from tallygate.proxy.exchange import Client, PassingOn
from tallygate.proxy.upstream.attempt import Finished
from tallygate.proxy.upstream.cache.store import PIECE_OVERHEAD, Answer, AnswerStore

# The others are about the first call alone: its cookies, its id at the provider, what was left of a rate limit.
_KEPT_HEADERS = ("content-type", "x-tallygate-context")


class Recorder(PassingOn):
    """Stands in for the client. A call is booked before its last bytes go out, so those find it `finished`.

    The answer is kept before they are passed on, as the client may ask again the moment that it has them.
    """

    def __init__(self, client: Client, store: AnswerStore, key: bytes, finished: Callable[[], Finished | None]) -> None:
        super().__init__(client)
        self._store = store
        self._key = key
        self._finished = finished
        self._headers: Mapping[str, str] = {}
        self._pieces: list[bytes] = []
        self._size = 0

    async def send(self, status: int, headers: CIMultiDict[str], body: bytes) -> None:
        self._headers = headers
        self._note(body, is_stream=False)
        await self._client.send(status, headers, body)

    async def start(self, status: int, headers: CIMultiDict[str]) -> None:
        self._headers = headers
        await self._client.start(status, headers)

    async def write(self, data: bytes) -> None:
        if data:
            self._note(data, is_stream=True)
        await self._client.write(data)

    async def end(self) -> None:
        self._note(b"", is_stream=True)
        await self._client.end()

    def _note(self, data: bytes, is_stream: bool) -> None:
        self._size += len(data) + PIECE_OVERHEAD
        if self._size > self._store.largest_answer:
            self._pieces = []
            return
        if data:
            self._pieces.append(data)
        finished = self._finished()
        if finished and _is_worth_keeping(finished):
            headers = {name: self._headers[name] for name in _KEPT_HEADERS if name in self._headers}
            said = finished.ending.reply.said()
            self._store.keep(self._key, Answer(headers, tuple(self._pieces), is_stream, _gist(finished.call), said))


async def replay(answer: Answer, client: Client, own_headers: Mapping[str, str]) -> None:
    headers = CIMultiDict({**answer.headers, **own_headers, "x-tallygate-cache": "hit", "Age": str(int(answer.age))})
    if not answer.is_stream:
        await client.send(200, headers, answer.pieces[0])
        return
    await client.start(200, headers)
    for piece in answer.pieces:
        await client.write(piece)
    await client.end()


def _is_worth_keeping(finished: Finished) -> bool:
    """Whole, from the model that was asked, and made with no tool that acts at the provider or leaves files there."""
    attempt, ending, call = finished
    reply = ending.reply
    is_success = call.outcome == "ok" and call.status == 200 and not call.error_code and not attempt.faults
    has_ended = reply.is_finished if attempt.request.dialect.generates else call.usage_source != "none"
    is_stateless = not (reply.seen_units or reply.held_ids)
    return is_success and has_ended and is_stateless and not reply.unread_because and not attempt.is_fallback


def _gist(call: Call) -> Call:
    """Who it was for, and all that a hit's row takes over."""
    taken = ("user", "session", "model", "finish_reason", "cost", "currency")
    return Call(call.id, call.started_at, **{name: getattr(call, name) for name in taken})
