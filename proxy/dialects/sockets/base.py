"""What every WebSocket API offers."""

from typing import ClassVar, Literal, NamedTuple

import msgspec

from tallygate.proxy.dialects.base import Dialect
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.wire_json import Json

KEY_SUBPROTOCOL = "openai-insecure-api-key."
"""A browser cannot set headers, so it offers its key as a subprotocol that starts so."""


class Head(msgspec.Struct, frozen=True, gc=False):
    """The few fields that are read from every message of the app's. The rest may be megabytes of sound."""

    type: str = ""
    event_id: str | None = None
    stream_id: str | None = None
    model: str | None = None


_decode_head = msgspec.json.Decoder(Head).decode


def head_of(message: bytes) -> Head:
    """A response that an unreadable message starts is still seen, and checked, when the provider announces it."""
    try:
        return _decode_head(message)
    except (ValueError, RecursionError):
        return Head()


class Notice(NamedTuple):
    """What one of the provider's events means for a response."""

    step: Literal["begins", "goes_on", "ends", "fails"]
    id: str | None
    """The response's, or that of other work that is billed by itself."""
    dialect: Dialect
    model: str | None = None
    answers: Head | None = None
    """The app's requests that it may answer are those that the channel `pairs` with this."""


class Channel:
    """Follows one connection. It does no I/O."""

    dialect: ClassVar[Dialect]
    """That of its responses."""
    requests_are_whole: ClassVar[bool]
    """A request for a response holds its model and its prompt. If not, the connection holds them."""
    envelope: ClassVar[tuple[str, ...]] = ("type", "event_id", "stream_id")
    """The fields of such a request that only a WebSocket has."""

    model: str | None = None
    """The connection's, if it has one."""
    session_id: str | None = None
    """The provider's name for the conversation, if the connection is one."""

    def __init__(self, query: str) -> None:
        pass

    def asks_for_response(self, head: Head) -> bool:
        return head.type == "response.create"

    def may_name_models(self, head: Head) -> bool:
        """For the app's other messages."""
        return False

    def models_named(self, message: Json) -> list[str]:
        return []

    def notice(self, event: Json) -> Notice | None:
        """None for an event that is about no response."""
        raise NotImplementedError

    def pairs(self, request: Head, notice: Notice) -> bool:
        """Whether the notice may be the first answer to that request."""
        raise NotImplementedError

    def cancellation(self, notice: Notice) -> Json | None:
        """The message that makes the provider stop this response and report its usage, if there is one."""
        return None

    def word_error(self, refusal: Refusal, request: Head) -> Json:
        """One of the proxy's own errors, as an event."""
        raise NotImplementedError
