"""OpenAI Responses over a WebSocket. Its events are those of a stream, in lanes that a `stream_id` names."""

from tallygate.accounting.storable import label
from tallygate.proxy.dialects.responses import CLOSING_EVENTS, Responses
from tallygate.proxy.dialects.sockets.base import Channel, Head, Notice
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.wire_json import Json, as_object, as_text


class ResponsesChannel(Channel):
    dialect = Responses()
    requests_are_whole = True

    def __init__(self, query: str) -> None:
        self._running: dict[str | None, str | None] = {}
        """The id of each lane's response, which most of its events do not repeat."""

    def notice(self, event: Json) -> Notice | None:
        kind, lane = as_text(event.get("type")), as_text(event.get("stream_id")) or None
        response = as_object(event.get("response"))
        response_id = label(response.get("id")) or self._running.get(lane)
        if kind == "response.created":
            self._running[lane] = response_id
            return Notice("begins", response_id, self.dialect, label(response.get("model")), Head(stream_id=lane))
        if kind in CLOSING_EVENTS:
            self._running.pop(lane, None)
            return Notice("ends", response_id, self.dialect, label(response.get("model")), Head(stream_id=lane))
        if kind == "error":
            if as_object(as_object(event.get("error")).get("details")).get("buffer_id"):
                return None  # it is about an upload
            # Only the refusal of a request has a status. Any other error is part of a running response.
            refuses = response_id is None or event.get("status")
            if not refuses:
                self._running.pop(lane, None)  # no closing event need follow
            return Notice("fails", response_id, self.dialect, answers=Head(stream_id=lane) if refuses else None)
        return Notice("goes_on", response_id, self.dialect)

    def pairs(self, request: Head, notice: Notice) -> bool:
        return notice.answers is not None and notice.answers.stream_id == (request.stream_id or None)

    def word_error(self, refusal: Refusal, request: Head) -> Json:
        event: Json = {"type": "error", "status": refusal.status, **self.dialect.word_error(refusal)}
        if refusal.headers:
            event["error"]["headers"] = {name.lower(): value for name, value in refusal.headers.items()}
        if request.stream_id:
            event["stream_id"] = request.stream_id
        return event
