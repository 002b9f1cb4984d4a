"""OpenAI Realtime. The provider holds the conversation, and may start a response when the user falls silent."""

import secrets
from urllib.parse import parse_qsl

from tallygate.accounting.call import Usage
from tallygate.accounting.storable import label
from tallygate.proxy.dialects.base import Dialect
from tallygate.proxy.dialects.paths import PathFacts
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.dialects.sockets.base import Channel, Head, Notice
from tallygate.proxy.dialects.usage import media
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.wire_json import Json, as_count, as_object, as_objects, as_text

_TRANSCRIPTION = "conversation.item.input_audio_transcription."
_SESSION_EVENTS = (
    "session.created",
    "session.updated",
    "transcription_session.created",
    "transcription_session.updated",
)
_SOUND_DELTAS = ("response.output_audio.delta", "response.audio.delta")
_FREE_ITEMS = frozenset(
    {"", "message", "reasoning", "function_call", "mcp_call", "mcp_list_tools", "mcp_approval_request"}
)


class Realtime(Dialect):
    """One response. Its prompt is mostly sound that we never see whole, so it is neither counted nor estimated."""

    name = "realtime"
    path_end = "/realtime"
    operation = "chat"

    def match(self, method: str, path: str) -> PathFacts | None:
        return None  # no HTTP call is one of these

    def output_cap(self, body: Json) -> int | None:
        return as_count(as_object(body.get("response")).get("max_output_tokens"))

    def most_output(self, body: Json, assumed: int) -> int:
        return self.output_cap(body) or assumed

    def read_event(self, event: Json, reply: Reply) -> bool:
        kind = as_text(event.get("type"))
        if kind in _SOUND_DELTAS:
            reply.has_output = True
        elif kind.endswith(".delta"):
            reply.add(event.get("delta"), reply.other_output)
        elif kind == "response.done":
            self.read_reply(as_object(event.get("response")), reply)
        elif kind == "error":
            reply.fail(event.get("error"))
        else:
            reply.identify(as_object(event.get("response")))
        return False

    def read_reply(self, body: Json, reply: Reply) -> None:
        super().read_reply(body, reply)
        details = as_object(body.get("status_details"))
        reply.finish_reason = label(details.get("reason")) or label(body.get("status"))
        if body.get("status") == "failed":
            reply.fail(details.get("error"))
        for place, item in enumerate(as_objects(body.get("output"))):
            kind = as_text(item.get("type"))
            if kind == "function_call":
                reply.add_tool_call(place, item.get("name"), item.get("call_id"), item.get("arguments"))
            elif kind not in _FREE_ITEMS:
                reply.saw(kind.removesuffix("_call"))
            for part in as_objects(item.get("content")):
                reply.add(part.get("text") or part.get("transcript"), reply.answer)


class Transcription(Realtime):
    """The text of one piece of the user's speech, which another model makes at its own price."""

    operation = "other"
    generates = False

    def most_output(self, body: Json, assumed: int) -> int:
        return 0

    def read_event(self, event: Json, reply: Reply) -> bool:
        reply.response_id = label(event.get("item_id")) or reply.response_id
        reply.set_usage(event.get("usage"))
        if error := event.get("error"):
            reply.fail(error)
        return False

    def read_usage(self, native: Json) -> Usage | None:
        return media.by_endpoint(media.media_usage(native), native, "/transcriptions", {})


class RealtimeChannel(Channel):
    dialect = Realtime()
    requests_are_whole = False
    _transcription = Transcription()

    def __init__(self, query: str) -> None:
        fields = dict(parse_qsl(query))
        self.model = label(fields.get("model") or fields.get("deployment"))  # Azure's preview has the second
        self._serving_model: str | None = None
        self._transcriber: str | None = None
        self._transcribes = False

    def may_name_models(self, head: Head) -> bool:
        return head.type.endswith("session.update")

    def models_named(self, message: Json) -> list[str]:
        session = as_object(message.get("session"))
        return list(filter(None, (label(session.get("model")), _transcriber_in(session))))

    def notice(self, event: Json) -> Notice | None:
        kind = as_text(event.get("type"))
        if kind in ("response.created", "response.done"):
            response_id = label(as_object(event.get("response")).get("id"))
            begins = Notice("begins", response_id, self.dialect, self._serving_model, Head())
            return begins if kind == "response.created" else begins._replace(step="ends")
        if kind.startswith("response."):
            return Notice("goes_on", label(event.get("response_id")), self.dialect)
        if kind == "error":
            cause = as_text(as_object(event.get("error")).get("event_id")) or None
            return Notice("fails", None, self.dialect, answers=Head(event_id=cause))
        if kind == "input_audio_buffer.committed" and self._transcribes:
            return Notice("begins", label(event.get("item_id")), self._transcription, self._transcriber)
        if kind in (f"{_TRANSCRIPTION}completed", f"{_TRANSCRIPTION}failed"):
            return Notice("ends", label(event.get("item_id")), self._transcription, self._transcriber)
        if kind in _SESSION_EVENTS:
            self._read_session(as_object(event.get("session")))
        return None

    def pairs(self, request: Head, notice: Notice) -> bool:
        if notice.answers is None:
            return False
        return notice.step != "fails" or notice.answers.event_id == (request.event_id or None)

    def cancellation(self, notice: Notice) -> Json | None:
        return {"type": "response.cancel", "response_id": notice.id} if notice.dialect is self.dialect else None

    def word_error(self, refusal: Refusal, request: Head) -> Json:
        error = self.dialect.word_error(refusal)["error"] | {"event_id": request.event_id}
        return {"type": "error", "event_id": f"event_{secrets.token_hex(10)}", "error": error}

    def _read_session(self, session: Json) -> None:
        self.session_id = label(session.get("id")) or self.session_id
        self._serving_model = label(session.get("model")) or self._serving_model
        self.model = self.model or self._serving_model
        transcriber = _transcriber_in(session)
        self._transcribes = transcriber is not None
        # What was said before transcription was turned off is still that model's to finish.
        self._transcriber = transcriber or self._transcriber


def _transcriber_in(session: Json) -> str | None:
    current = as_object(as_object(session.get("audio")).get("input")).get("transcription")
    return label(as_object(current or session.get("input_audio_transcription")).get("model"))
