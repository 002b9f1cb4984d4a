"""Learns what is needed of a large JSON text without parsing it, which would hold the GIL from start to end."""

import re
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from tallygate.proxy.wire_json import Json, as_object

_SLICE_BYTES = 64 << 10
_EDGE_BYTES = 4 << 10
_OPENS_OBJECT = re.compile(rb"(\xef\xbb\xbf)?\s*+\{")


def may_be_object(data: bytes) -> bool:
    return _OPENS_OBJECT.match(data) is not None


def has_more_values(data: bytes, limit: int) -> bool:
    """Counts objects, lists and strings, but not the names of fields. Each takes far more memory than text."""
    values = position = 0
    is_in_string = False
    while position < len(data):
        piece = data[position : position + _SLICE_BYTES].replace(b"\\\\", b"")
        position += _SLICE_BYTES + piece.endswith(b"\\")  # the escaped character is skipped
        parts = piece.replace(b'\\"', b"").split(b'"')
        outside = b"".join(parts[is_in_string::2])
        strings_opened = (len(parts) - is_in_string) // 2
        values += strings_opened - outside.count(b":") + outside.count(b"{") + outside.count(b"[")
        is_in_string ^= len(parts) % 2 == 0
        if values > limit + 1:  # a name's colon may be in the next slice
            return True
    return values > limit


def around_list(data: bytes, field: str, within: Sequence[str] = ()) -> Json | None:
    """The object with its list `field` left empty, read from the text's two ends. None if it has another shape.

    `within` are the fields that lead to the list's own object, if that is not the outermost.
    """
    opening = re.search(rb'"%b"\s*:\s*\[' % field.encode(), data[:_EDGE_BYTES])
    if opening is None:
        return None
    head, tail = data[: opening.end()], data[max(opening.end(), len(data) - _EDGE_BYTES) :]
    # A bracket inside the list leaves more closed than was opened, so the first that fits is the list's own.
    for closing in re.finditer(rb"\]", tail):
        with suppress(ValueError, RecursionError):
            body = msgspec.json.decode(head + tail[closing.start() :])
            inner = as_object(body)
            for name in within:
                inner = as_object(inner.get(name))
            return body if inner.get(field) == [] else None
    return None
