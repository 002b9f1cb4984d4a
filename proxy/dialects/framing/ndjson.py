"""Newline-delimited JSON: one object on each line."""

import re

from tallygate.proxy import wire_json
from tallygate.proxy.dialects.framing.base import Event

_HAS_SECOND_LINE = re.compile(rb"\}\r?\n\{")


class Framer:
    def __init__(self) -> None:
        self.pending = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        whole, line_end, rest = chunk.rpartition(b"\n")
        if not line_end:
            self.pending += chunk
            return []
        lines = (self.flush() + whole).split(b"\n")
        self.pending += rest
        return [line + b"\n" for line in lines]

    def flush(self) -> bytes:
        rest = bytes(self.pending)
        self.pending.clear()
        return rest


class JsonLines:
    def is_named_by(self, content_type: str) -> bool:
        return "ndjson" in content_type or "jsonl" in content_type

    def opens(self, first_bytes: bytes, content_type: str) -> bool:
        """A whole reply on one line reads the same either way, unless it is an error."""
        if first_bytes.startswith(b'{"error"'):
            return False
        is_one_line = first_bytes.endswith(b"}\n") and first_bytes.count(b"\n") == 1
        return "json" not in content_type or is_one_line or bool(_HAS_SECOND_LINE.search(first_bytes))

    def new_framer(self) -> Framer:
        return Framer()

    def read(self, frame: bytes) -> Event:
        return Event(wire_json.parse_reply(frame))
