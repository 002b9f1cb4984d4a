"""Reads JSON from the wire without trusting its shape, and edits a body's top-level fields."""

import gc
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec

Json = dict[str, Any]
LARGEST_COUNT = 10**12
_decode = msgspec.json.Decoder().decode
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class TooDeep(Exception):
    """The JSON nests too deeply to be read."""


def parse(data: bytes) -> Json | None:
    """The object in `data`, or None if it is anything else."""
    try:
        try:
            value = _decode(data)
        except ValueError:
            # msgspec refuses lone surrogates, NaN and a character cut in half, which the SDKs read.
            value = json.loads(data.decode("utf-8-sig", errors="replace"))
    except ValueError:
        return None
    except RecursionError:
        raise TooDeep from None
    return value if type(value) is dict else None


def parse_reply(data: bytes, parse: Callable[[bytes], Json | None] = parse) -> Json | None:
    """Unlike a request, a reply that nests too deep cannot be refused, so it is only unreadable."""
    try:
        return parse(data)
    except TooDeep:
        return None


def nests_deeper(value: Json, limit: int) -> bool:
    level: list[Any] = [value]
    for _ in range(limit + 1):
        # The children of every container in the level, found at C speed.
        level = gc.get_referents(*level)
        if not level:
            return False
    return True


def edit(body: bytes, parsed: Json, changes: Mapping[str, Any]) -> bytes:
    """Sets fields, or removes those set to None. The other values keep their exact spelling."""
    if parsed and all(name not in parsed and value is not None for name, value in changes.items()):
        return b"%b,%b" % (body[: body.rindex(b"}")], msgspec.json.encode(changes)[1:])
    try:
        return msgspec.json.encode(_changed(_decode_fields(body), changes))
    except ValueError:
        return json.dumps(_changed(parsed, changes)).encode()


def _changed(fields: Json, changes: Mapping[str, Any]) -> Json:
    return {name: value for name, value in {**fields, **changes}.items() if value is not None or name not in changes}


def as_object(value: Any) -> Json:
    return value if type(value) is dict else {}


def as_objects(value: Any) -> list[Json]:
    return [item for item in value if type(item) is dict] if type(value) is list else []


def numbered_objects(value: Any) -> Iterator[tuple[int, Json]]:
    """Each item of a list, with its place there. An item that is no object reads as an empty one."""
    return enumerate(map(as_object, value if type(value) is list else ()))


def as_text(value: Any) -> str:
    return value if type(value) is str else ""


def as_count(value: Any) -> int | None:
    if value is None:
        return None
    if type(value) is int:
        return value if 0 <= value <= LARGEST_COUNT else None
    is_whole_float = type(value) is float and value.is_integer()
    is_digits = type(value) is str and value.isdecimal() and len(value) <= len(str(LARGEST_COUNT))
    if is_whole_float or is_digits:
        return as_count(int(value))
    return None


def compact(value: Any) -> str:
    """A value as text: itself if it is text, else its JSON."""
    if value is None or type(value) is str:
        return value or ""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
