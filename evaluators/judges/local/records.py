"""Turns the JSON records in a document into short sentences. The models were trained on prose, and misread JSON."""

import ast
import calendar
import json
import re
from collections.abc import Iterator
from typing import Any

# A string, whose brackets don't count, or a bracket.
_PART = re.compile(r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[\[\]{}]""")
_START = re.compile(r"""(?:\[\s*)?\{\s*["']""")
_CLOCK = re.compile(r"([01]?\d|2[0-3]):([0-5]?\d)(?::00)?")
_CLOCK_RANGE = re.compile(rf"{_CLOCK.pattern}(?: ?[-–] ?{_CLOCK.pattern})?")
_DATE = re.compile(r"(\d{4})-(0[1-9]|1[0-2])-([0-3]\d)(?:[T ](\d\d:\d\d)[\d:.Z+-]*)?")
_CAMEL_HUMP = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z]{2})")
# A field that is longer than this is prose, and has a line of its own.
_LONGEST_FIELD = 80
_FIELDS_A_LINE = 8
# Bounds the time that a text full of stray brackets takes.
_MOST_FALSE_STARTS = 20


def as_prose(document: str) -> str:
    """Text around the records is kept. A record may also be written as Python prints it."""
    parts = []
    done = 0
    false_starts = 0
    for start in _START.finditer(document):
        if start.start() < done or false_starts == _MOST_FALSE_STARTS:
            continue
        end = _end_of_brackets(document, start.start())
        try:
            lines = list(_lines(_parse(document[start.start() : end]), ""))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            false_starts += 1
            continue
        parts += [document[done : start.start()], *lines]
        done = end
    return "\n".join([*parts, document[done:]])


def _end_of_brackets(text: str, start: int) -> int:
    depth = 0
    for part in _PART.finditer(text, start):
        depth += (part[0] in "[{") - (part[0] in "]}")
        if depth == 0:
            return part.end()
    return start


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return ast.literal_eval(text)


def _lines(value: Any, subject: str) -> Iterator[str]:
    """The short fields of one object share a line, so that a price stays with its product."""
    if not isinstance(value, dict):
        for item in value if isinstance(value, list) else [value]:
            yield from _lines(item, subject) if isinstance(item, dict | list) else [f"{subject}: {_worded(item)}"]
        return
    fields: list[str] = []
    below: list[str] = []
    for key, item in value.items():
        name = _CAMEL_HUMP.sub(" ", str(key)).replace("_", " ").lower()
        if item is None or item in ("", [], {}):
            continue
        if _is_nested(item) or len(_worded(item)) > _LONGEST_FIELD:
            below += _lines(item, name)
        else:
            fields.append(_field(name, item))
    for first in range(0, len(fields), _FIELDS_A_LINE):
        line = "; ".join(fields[first : first + _FIELDS_A_LINE])
        yield f"{subject.capitalize()}: {line}." if subject else f"{line}."
    yield from below


def _is_nested(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(isinstance(item, dict | list) for item in value))


def _field(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return f"{name}: yes" if value else f"no {name}"
    return f"{name}: {_worded(value)}"


def _worded(value: Any) -> str:
    """Times and dates are also given as an answer would write them."""
    if isinstance(value, list):
        return ", ".join(map(_worded, value))
    text = " ".join(str(value).split())
    if _CLOCK_RANGE.fullmatch(text):
        spoken = " to ".join(_on_twelve_hours(int(hour), int(minute)) for hour, minute in _CLOCK.findall(text))
        return f"{spoken} ({text})"
    if date := _DATE.fullmatch(text):
        year, month, day, clock = date.groups()
        spoken = f"{calendar.month_name[int(month)]} {int(day)}, {year} ({year}-{month}-{day})"
        return f"{spoken} at {_worded(clock)}" if clock else spoken
    return text


def _on_twelve_hours(hour: int, minute: int) -> str:
    return f"{hour % 12 or 12}:{minute:02} {'AM' if hour < 12 else 'PM'}"
