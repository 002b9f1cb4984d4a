"""What every framing offers: a way to know its streams, to cut them into frames, and to read one frame."""

from typing import NamedTuple, Protocol

from tallygate.proxy.wire_json import Json


class Event(NamedTuple):
    """What one frame of a stream holds."""

    body: Json | None = None
    is_last: bool = False
    """The framing's own mark of the end, such as `[DONE]`."""
    is_error: bool = False
    """The frame is marked as an error, whatever its body says."""
    clients_raise: bool = True
    """False for an error in a form that SDKs skip."""


class Framer(Protocol):
    """Cuts one stream into frames. Joined, the frames are the stream, byte for byte."""

    pending: bytearray
    """The start of a frame whose end has not come yet."""

    def feed(self, chunk: bytes) -> list[bytes]: ...
    def flush(self) -> bytes: ...


class Framing(Protocol):
    def is_named_by(self, content_type: str) -> bool:
        """Whether a reply of this type is surely such a stream."""

    def opens(self, first_bytes: bytes, content_type: str) -> bool:
        """Whether the reply to a request for a stream is one. Servers mislabel streams, and some send a whole reply."""

    def new_framer(self) -> Framer: ...

    def read(self, frame: bytes) -> Event: ...
