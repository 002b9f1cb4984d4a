"""Parses a huge JSON text a slice at a time. One call to the decoder would hold the GIL from start to end.

The patterns here only find where to cut. Every name and value still goes through the decoder, which checks it.
"""

import re
from typing import Any

import msgspec

from tallygate.proxy import freed_memory, wire_json

_SLICE_BYTES = 12 << 10
_LEVELS_MATCHED = 12
_decode = msgspec.json.Decoder().decode


def _members_pattern() -> re.Pattern[bytes]:
    """Whole members of a list or object, with the commas between them. One that nests too deep ends the match."""
    string = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
    nested = string
    for _ in range(_LEVELS_MATCHED):
        nested = rb'%b|[\[{](?:[^"\[\]{}]++|%b)*+[\]}]' % (string, nested)
    member = rb'(?:[^"\[\]{},]++|%b)++(?=[,\]}])' % nested
    return re.compile(rb"%b(?:,%b)*" % (member, member))


_MEMBERS = _members_pattern()
# Whole characters of a string. The two escapes of a surrogate pair are one.
_CHARACTERS = re.compile(rb'(?:[^"\\]++|\\[^u]|\\u[dD][89abAB].{8}|\\u(?![dD][89abAB]).{4})*+')
_NUMBER_OR_WORD = re.compile(rb"[\w.+-]*")
_SPACE = re.compile(rb"[ \t\r\n]*")


def parse(data: bytes, slice_bytes: int = _SLICE_BYTES) -> wire_json.Json | None:
    """Gives what `wire_json.parse` does, and leaves to it whatever is not a strictly valid object."""
    freed_memory.keep_for_reuse()
    try:
        return _Reader(data, slice_bytes).whole_object()
    except (ValueError, RecursionError):
        return wire_json.parse(data)


def _joined(pieces: list[str]) -> str:
    """Most of a long join's time goes to the first touch of new memory, and a join of strings holds the GIL meanwhile.

    A join of bytes lets go of it. So one of the same size goes first, and leaves its memory for the strings to take.
    """
    b"".join([bytes(max(map(len, pieces), default=0))] * (len(pieces) + 1))
    return "".join(pieces)


class _Reader:
    def __init__(self, data: bytes, slice_bytes: int) -> None:
        self._data = data
        self._slice_bytes = slice_bytes
        self._position = 0

    def whole_object(self) -> wire_json.Json:
        self._expect(b"{")
        fields = self._object()
        self._take(_SPACE)
        if self._position < len(self._data):
            raise ValueError("more follows the object")
        return fields

    def _value(self) -> Any:
        if self._skip(b"{"):
            return self._object()
        if self._skip(b"["):
            return self._list()
        if self._skip(b'"'):
            return self._string()
        return _decode(self._take(_NUMBER_OR_WORD))

    def _object(self) -> wire_json.Json:
        fields: wire_json.Json = {}
        while not self._skip(b"}"):
            if fields:
                self._expect(b",")
            if members := self._members_in_slice():
                fields.update(_decode(b"{%b}" % members))
            else:
                self._expect(b'"')
                name = self._string()
                self._expect(b":")
                fields[name] = self._value()
        return fields

    def _list(self) -> list[Any]:
        items: list[Any] = []
        while not self._skip(b"]"):
            if items:
                self._expect(b",")
            if members := self._members_in_slice():
                items += _decode(b"[%b]" % members)
            else:
                items.append(self._value())
        return items

    def _members_in_slice(self) -> bytes:
        """Nothing if the next one is too long or too deep, and has to be taken apart."""
        self._take(_SPACE)
        return self._take(_MEMBERS, self._position + self._slice_bytes)

    def _string(self) -> str:
        pieces = []
        while piece := self._characters_in_slice():
            pieces.append(piece)
        if not self._data.startswith(b'"', self._position):
            raise ValueError("a bad escape, or a string without an end")
        self._position += 1
        return _joined(pieces)

    def _characters_in_slice(self) -> str:
        """Most slices are all characters. The pattern is far slower than the decoder, so it is kept for the others."""
        end = self._end_of_slice()
        try:
            characters: str = _decode(b'"%b"' % self._data[self._position : end])
            self._position = end
        except ValueError:  # the string ends in the slice, or the slice within an escape
            characters = _decode(b'"%b"' % self._take(_CHARACTERS, end))
        return characters

    def _end_of_slice(self) -> int:
        """Never within the up to four bytes of a character."""
        end = min(self._position + self._slice_bytes, len(self._data))
        for byte in self._data[end : end + 3]:
            if byte >> 6 != 0b10:
                break
            end += 1
        return end

    def _take(self, pattern: re.Pattern[bytes], end: int | None = None) -> bytes:
        found = pattern.match(self._data, self._position, end or len(self._data))
        if found is None:
            return b""
        self._position = found.end()
        return found[0]

    def _skip(self, mark: bytes) -> bool:
        self._take(_SPACE)
        is_next = self._data.startswith(mark, self._position)
        self._position += is_next
        return is_next

    def _expect(self, mark: bytes) -> None:
        if not self._skip(mark):
            raise ValueError(f"expected {mark!r}")
