"""Amazon's binary event stream.

A frame has its own length, its headers' length, a checksum of those two, the headers, the payload, and a checksum of
all before it. Each number is four bytes, big-endian.
"""

import binascii
import struct
import zlib

from tallygate.proxy import wire_json
from tallygate.proxy.dialects.framing.base import Event

_PRELUDE = struct.Struct(">III")
_CHECKSUM_BYTES = 4
# By a header's type. The two that are missing, bytes and text, give their own length.
_VALUE_BYTES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


class Framer:
    __slots__ = ("_is_lost", "pending")

    def __init__(self) -> None:
        self.pending = bytearray()
        self._is_lost = False
        """After a broken prelude no frame's start can be found, so the rest passes as it comes."""

    def feed(self, chunk: bytes) -> list[bytes]:
        pending = self.pending
        pending += chunk
        frames = []
        while len(pending) >= _PRELUDE.size and not self._is_lost:
            length, _, checksum = _PRELUDE.unpack_from(pending)
            self._is_lost = checksum != zlib.crc32(pending[:8]) or length < _PRELUDE.size + _CHECKSUM_BYTES
            if self._is_lost or len(pending) < length:
                break
            frames.append(bytes(pending[:length]))
            del pending[:length]
        if self._is_lost:
            frames.append(self.flush())
        return frames

    def flush(self) -> bytes:
        rest = bytes(self.pending)
        self.pending.clear()
        return rest


class EventStream:
    def is_named_by(self, content_type: str) -> bool:
        return "amazon.eventstream" in content_type

    def opens(self, first_bytes: bytes, content_type: str) -> bool:
        return first_bytes.startswith(b"\0")  # no frame has 16 MB

    def new_framer(self) -> Framer:
        return Framer()

    def read(self, frame: bytes) -> Event:
        """An event's body is `{TYPE: payload}`. A `chunk` only wraps one of the model's own, which is unwrapped."""
        checked, checksum = frame[:-_CHECKSUM_BYTES], frame[-_CHECKSUM_BYTES:]
        if len(checked) < _PRELUDE.size or zlib.crc32(checked) != int.from_bytes(checksum):
            return Event()
        payload_start = _PRELUDE.size + _PRELUDE.unpack_from(frame)[1]
        headers = _text_headers(checked[_PRELUDE.size : payload_start])
        payload = wire_json.parse_reply(checked[payload_start:]) or {}
        if headers.get(":message-type") in ("exception", "error"):
            code = headers.get(":exception-type") or headers.get(":error-code")
            return Event({"message": headers.get(":error-message")} | payload | {"code": code}, is_error=True)
        kind = headers.get(":event-type", "")
        if kind != "chunk":
            return Event({kind: payload})
        try:
            return Event(wire_json.parse_reply(binascii.a2b_base64(wire_json.as_text(payload.get("bytes")))))
        except ValueError:
            return Event()


def _text_headers(data: bytes) -> dict[str, str]:
    headers = {}
    place = 0
    while place < len(data):
        name_end = place + 1 + data[place]
        name, kind = data[place + 1 : name_end], int.from_bytes(data[name_end : name_end + 1])
        place = name_end + 1
        if kind in _VALUE_BYTES:
            place += _VALUE_BYTES[kind]
            continue
        value_end = place + 2 + int.from_bytes(data[place : place + 2])
        headers[name.decode(errors="replace")] = data[place + 2 : value_end].decode(errors="replace")
        place = value_end
    return headers
