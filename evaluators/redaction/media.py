"""Finds base64 in text, without reading all of it: pictures, sound, files and a provider's sealed reasoning."""

import re
import string
from collections.abc import Iterator
from typing import Any

_ALPHABET = string.ascii_letters + string.digits + "+/=_-"
# Any run of twice this length covers a whole probe. Keys and tokens, which redaction must see, are shorter.
_PROBE = 512
_SHORTEST_RUN = 2 * _PROBE
# A match holds the interpreter's lock, so a long run is followed in steps.
_STEP = re.compile(r"[A-Za-z0-9+/=_-]{1,65536}")
_DATA_URL_HEAD = re.compile(r"data:[\w/+.=;-]{0,100};base64,")
_ENCODED_FIELDS = frozenset(
    {"data", "file_data", "b64_json", "bytes", "images", "encrypted_content", "signature", "thoughtSignature"}
)
_SHORTEST_FIELD = 64
_LEFT_OUT = re.compile(r"\[\d+ characters of base64 left out]")


def spans(text: str, field: str = "") -> Iterator[tuple[int, int]]:
    """`field` is the name under which the text stands in JSON."""
    if len(text) < _SHORTEST_FIELD:
        return
    head = _DATA_URL_HEAD.match(text)
    position = 0
    if head or field in _ENCODED_FIELDS:
        start = head.end() if head else 0
        end = _end_of_run(text, start)
        if end == len(text):
            yield start, end
            return
    while position + _PROBE <= len(text):
        end = _end_of_run(text, position)
        if end - position >= _PROBE:
            before = text[max(0, position - _PROBE) : position]
            start = position - (len(before) - len(before.rstrip(_ALPHABET)))
            if end - start >= _SHORTEST_RUN and _is_encoded(text, start):
                yield start, end
        position = max(end, position + _PROBE)


def note_for(length: int) -> str:
    return f"[{length} characters of base64 left out]"


def was_left_out(value: Any) -> bool:
    """Whether a note stands in for media anywhere in this JSON."""
    if isinstance(value, dict):
        return any(map(was_left_out, value.values()))
    if isinstance(value, list):
        return any(map(was_left_out, value))
    return isinstance(value, str) and bool(_LEFT_OUT.search(value))


def _end_of_run(text: str, position: int) -> int:
    while step := _STEP.match(text, position):
        position = step.end()
    return position


def _is_encoded(text: str, start: int) -> bool:
    """A gene, a long number or a ruled line is text, and has letters of one case at most."""
    opening = text[start : start + _SHORTEST_RUN]
    return text.endswith(";base64,", 0, start) or opening not in (opening.lower(), opening.upper())
