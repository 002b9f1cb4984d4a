"""Google's two forms of a stream: server-sent events, or one JSON array that is written slowly."""

import re

from tallygate.proxy import wire_json
from tallygate.proxy.dialects.framing import sse
from tallygate.proxy.dialects.framing.base import Event

_STRUCTURE = re.compile(rb'["{}\[\]]')
_IN_A_STRING = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)
_BETWEEN_ITEMS = b"[, \t\r\n"


class ArrayFramer:
    """A frame ends with an item of the array, or with the array itself. Each byte is looked at once."""

    def __init__(self) -> None:
        self.pending = bytearray()
        self._position = 0
        self._depth = 0
        self._is_in_string = False

    def feed(self, chunk: bytes) -> list[bytes]:
        self.pending += chunk
        frames, start = [], 0
        while end := self._next_end():
            frames.append(bytes(self.pending[start:end]))
            start = end
        del self.pending[:start]
        self._position -= start
        return frames

    def flush(self) -> bytes:
        rest = bytes(self.pending)
        self.pending.clear()
        self._position = 0
        return rest

    def _next_end(self) -> int | None:
        while not self._is_in_string or self._pass_string():
            found = _STRUCTURE.search(self.pending, self._position)
            if found is None:
                self._position = len(self.pending)
                break
            self._position = found.end()
            if found[0] == b'"':
                self._is_in_string = True
            elif found[0] in b"{[":
                self._depth += 1
            else:
                self._depth -= 1
                if self._depth <= 1:
                    return self._position
        return None

    def _pass_string(self) -> bool:
        """False if its end has not come yet. A backslash at the very end waits for the byte that it escapes."""
        passed = _IN_A_STRING.match(self.pending, self._position)
        assert passed
        self._position = passed.end()
        if self.pending.startswith(b'"', self._position):
            self._position += 1
            self._is_in_string = False
        return not self._is_in_string


class EitherFramer:
    """The first byte that is not white space tells the form."""

    def __init__(self) -> None:
        self.pending = bytearray()
        self._chosen: ArrayFramer | sse.Framer | None = None

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._chosen is None:
            opening = chunk.lstrip()
            if not opening:
                return [chunk]
            self._chosen = ArrayFramer() if opening.startswith(b"[") else sse.Framer()
            self.pending = self._chosen.pending
        return self._chosen.feed(chunk)

    def flush(self) -> bytes:
        return self._chosen.flush() if self._chosen else b""


class EventsOrArray(sse.ServerSentEvents):
    def opens(self, first_bytes: bytes, content_type: str) -> bool:
        return not first_bytes.lstrip().startswith(b"{")

    def new_framer(self) -> EitherFramer:
        return EitherFramer()

    def read(self, frame: bytes) -> Event:
        """An error comes as bare JSON among events too."""
        item = frame.lstrip(_BETWEEN_ITEMS)
        if item.startswith(b"{"):
            return Event(wire_json.parse_reply(item))
        return Event(is_last=True) if item == b"]" else super().read(frame)
