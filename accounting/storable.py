"""Makes text safe to store. JSON allows NUL and lone surrogates; PostgreSQL and UTF-8 do not."""

import re
from collections.abc import Callable
from typing import Any

import msgspec

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_LABEL_LENGTH = 512
_encode = msgspec.json.Encoder().encode


def clean(text: str) -> str:
    return _UNSTORABLE.sub("\ufffd", text)


def label(value: object) -> str | None:
    """A name or id from the wire, as bounded and storable text."""
    if type(value) is not str or not value:
        return None
    text = value[:_LABEL_LENGTH]
    return text if text.isprintable() else clean(text)


def map_text(value: Any, change: Callable[[str], str], *, keys: bool = False) -> Any:
    """A copy of plain data, with `change` applied to each string."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {change(key) if keys else key: map_text(item, change, keys=keys) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_text(item, change, keys=keys) for item in value]
    return value


def to_json(value: Any) -> bytes:
    """Storable JSON. Almost every value is storable as it is, so it is cleaned only once it proves not to be."""
    try:
        encoded = _encode(value)
        if encoded.find(b"\\u0000") < 0:
            return encoded
    except UnicodeEncodeError:
        pass
    return _encode(map_text(msgspec.to_builtins(value), clean, keys=True))
