"""Server-sent events: framing that keeps every byte, and the fields of one event."""

import re

from tallygate.proxy import wire_json
from tallygate.proxy.dialects.framing import base
from tallygate.proxy.dialects.framing.base import Event

_BLANK_LINE = re.compile(rb"(?:\r\n|\n|\r(?!\n)){2}")
_ONLY_COMMENTS = re.compile(rb"(?::[^\r\n]*+\r?\n)++")


class Framer:
    """Cuts a stream into events, each with its closing blank line. Joined, they are the stream."""

    __slots__ = ("pending",)

    def __init__(self) -> None:
        self.pending = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        pending = self.pending
        is_one_event = chunk.endswith(b"\n\n") and chunk.find(b"\n\n") == len(chunk) - 2 and b"\r" not in chunk
        if is_one_event and not pending:
            return [chunk]
        # Only the new bytes are searched, and the three before them in which a blank line may have begun.
        search_from = max(0, len(pending) - 3)
        pending += chunk
        events, start = [], 0
        for end in self._ends(search_from):
            events.append(bytes(pending[start:end]))
            start = end
        del pending[:start]
        # A keep-alive comment need not be followed by a blank line, and must not wait for one.
        if chunk.endswith(b"\n") and _ONLY_COMMENTS.fullmatch(pending):
            events.append(self.flush())
        return events

    def flush(self) -> bytes:
        rest = bytes(self.pending)
        self.pending.clear()
        return rest

    def _ends(self, position: int) -> list[int]:
        pending = self.pending
        ends = []
        if pending.find(b"\r", position) < 0:
            while (found := pending.find(b"\n\n", position)) >= 0:
                position = found + 2
                ends.append(position)
            return ends
        ends = [found.end() for found in _BLANK_LINE.finditer(pending, position)]
        if ends and ends[-1] == len(pending) and pending.endswith(b"\n\r"):
            ends.pop()  # the \n of this \r is still to come
        return ends


class ServerSentEvents:
    def is_named_by(self, content_type: str) -> bool:
        return "event-stream" in content_type

    def opens(self, first_bytes: bytes, content_type: str) -> bool:
        opening = first_bytes.lstrip()
        if opening.startswith((b"data:", b"event:", b":")):
            return True
        return "json" not in content_type and not opening.startswith(b"{")

    def new_framer(self) -> base.Framer:
        return Framer()

    def read(self, frame: bytes) -> Event:
        name, data = fields(frame)
        if data.startswith(b"[DONE]"):
            return Event(is_last=True)
        body = wire_json.parse_reply(data) if data else None
        if name.startswith(b"error"):
            return Event(body, is_error=True, clients_raise=name == b"error")
        return Event(body)


def fields(event: bytes) -> tuple[bytes, bytes]:
    """An event's name and data. A line that starts with `error:` (GPUStack) is given the name `error-line`."""
    if event.startswith(b"data: ") and event.find(b"\n") == len(event) - 2 and event.find(b"\r") < 0:
        return b"", event[6:-2]
    name, data = b"", []
    for line in event.removeprefix(b"\xef\xbb\xbf").splitlines():
        field, _, value = line.partition(b":")
        if field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.strip()
        elif field == b"error":
            name = b"error-line"
            data.append(value)
    return name, b"\n".join(data)
