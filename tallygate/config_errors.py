"""Turns what pydantic found wrong with a config into one line, with the cause and the mend."""

import difflib
import typing
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from tallygate.accounting.settings import Settings

_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"
# The value of a key with one of these words in its path may hold a password, and is not repeated.
_SECRET_WORDS = ("key", "url", "database", "proxy", "secret")
# How alike two names must be, from 0 to 1, for one to pass as a misspelling of the other.
_MISSPELLING = 0.7
_MOST_LISTED = 6

_Place = Sequence[str | int]
"""The keys and list positions that lead to a value."""


def explain(failure: ValidationError, root: type[Settings]) -> str:
    errors = failure.errors()
    # A misspelt key also leaves a required one missing; the misspelling is the cause.
    unknown_keys = [error for error in errors if error["type"] == "extra_forbidden"]
    error = (unknown_keys or errors)[0]
    place = error["loc"]
    key = _spelt(place)
    is_misshapen = error["type"] in ("model_type", "dict_type")

    # YAML reads {input: 2,5} as two keys.
    if error["type"] in ("extra_forbidden", "invalid_key") and str(place[-1]).isdigit():
        return f"a comma in {_spelt(place[:-1])} splits a number; write 2.5 with a point, and 128000 with none"
    # YAML reads a colon before a no-break space as part of the text.
    if _NO_BREAK_SPACE in key or (is_misshapen and f":{_NO_BREAK_SPACE}" in str(error["input"])):
        return f"{key} has a no-break space, as text pasted from a web page may; type a plain space"
    if unknown_keys:
        return f"unknown key {key}; {_hint(place, root)}"
    if is_misshapen:
        # A section whose keys are the user's own names has none to list.
        keys = f", from {_listed(_keys_at(place, root))}" if error["type"] == "model_type" else ""
        return f"{key} must be keys and values{keys}; see docs/config.md"
    return _wrong_value(key, error)


def every_key(kind: type[Settings], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Each key's dotted path and its field. NAME stands for a name that the user chooses."""
    for name, field in kind.model_fields.items():
        path = prefix + (field.alias or name)
        yield path, field
        section = next(_settings_within(field.annotation), None)
        if section:
            yield from every_key(section, f"{path}.NAME." if _is_by_name(field) else f"{path}.")


def _spelt(place: _Place) -> str:
    """Such as `caps[0].amount`."""
    parts = [f"[{part}]" if isinstance(part, int) else f".{part}" for part in place]
    return "".join(parts).lstrip(".")


def _listed(keys: Sequence[str]) -> str:
    return ", ".join(keys[:_MOST_LISTED]) + (" and more" if len(keys) > _MOST_LISTED else "")


def _wrong_value(key: str, error: ErrorDetails) -> str:
    if error["type"] in ("int_parsing", "float_parsing", "decimal_parsing"):
        message = "write a plain number, with no unit or symbol"
    else:
        message = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    value = error["input"]
    is_secret = any(word in key for word in _SECRET_WORDS)
    if isinstance(value, str | int | float) and not is_secret:
        return f"{key} is {value!r}: {message}"
    return f"{key}: {message}" if key else message


def _hint(place: _Place, root: type[Settings]) -> str:
    """An unknown key may be misspelt, or stand in the wrong section."""
    name = str(place[-1]).lower()
    valid = _keys_at(place[:-1], root)
    if close := difflib.get_close_matches(name, valid, n=1, cutoff=_MISSPELLING):
        return f"did you mean {close[0]}?"
    for path, _ in every_key(root):
        if path.rpartition(".")[2] == name:
            return f"did you mean {path}?"
    if len(valid) <= _MOST_LISTED:
        return f"use {_listed(valid)}"
    [nearest] = difflib.get_close_matches(name, valid, n=1, cutoff=0)
    return f"the nearest valid one is {nearest}; see docs/config.md"


def _keys_at(place: _Place, root: type[Settings]) -> list[str]:
    section = root
    is_users_name = False
    for part in place:
        # Neither a list position nor a name that the user chose leads to another kind of section.
        if isinstance(part, int) or is_users_name:
            is_users_name = False
            continue
        field = section.model_fields[part]
        is_users_name = _is_by_name(field)
        section = next(_settings_within(field.annotation))
    return [field.alias or name for name, field in section.model_fields.items()]


def _is_by_name(field: FieldInfo) -> bool:
    return typing.get_origin(field.annotation) is dict


def _settings_within(annotation: Any) -> Iterator[type[Settings]]:
    """The sections that a type such as `list[Cap] | None` mentions."""
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _settings_within(argument)
