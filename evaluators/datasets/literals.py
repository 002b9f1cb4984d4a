"""Reads a list or an object that stands as text in a cell: as JSON, or as Python, pandas and NumPy print it."""

import ast
import json
import re
import warnings
from typing import Any

# An object, a list of strings or objects, or a list of numbers. "[1] Open at nine." is none of these.
_BEGINS_LIKE_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*["{\]]|\[[\d\s,]*\]\s*$)')
_BEGINS_LIKE_PYTHON = re.compile(r"""\s*(?:array\()?[\[({][\s\[({]*(?:['"‘“]|np\.str_\(|\d+, *['"])""")
_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# NumPy prints no commas, and Python would join two strings that have none between them.
_PIECE = re.compile(
    rf"""np\.str_\((?P<wrapped>{_STRING})\)|(?P<item>{_STRING}|[\]}}])(?P<gap>\s+(?=['"\[{{]))?"""
    r"""|\barray(?=\()|,\s*dtype=[^)]*|(?P<nan>\bnan\b)""",
    re.DOTALL,
)
_PLAIN_MARKS = str.maketrans("‘’“”，\N{NO-BREAK SPACE}", "''\"\", ")


def parsed(value: Any) -> Any:
    """The list or object that a text spells. Any other value is returned as it is.

    Raises ValueError for a text that only begins like one, since reading it as plain text would check the wrong thing.
    """
    if not isinstance(value, str):
        return value
    if _BEGINS_LIKE_JSON.match(value):
        try:
            return json.loads(value)
        except (ValueError, RecursionError) as error:
            fault = f"it begins like JSON, and is not: {error}"
    elif _BEGINS_LIKE_PYTHON.match(value):
        fault = "it begins like a Python list, and is not a whole one; write it as JSON"
    else:
        return value
    for spelling in (value, value.translate(_PLAIN_MARKS)):
        if (found := _python_literal(spelling)) is not None:
            return found
    raise ValueError(fault)


def parsed_or_text(value: Any) -> Any:
    """For fields of prose, which may begin in any way."""
    try:
        return parsed(value)
    except ValueError:
        return value


def begins_like_json(value: Any) -> bool:
    return isinstance(value, str) and bool(_BEGINS_LIKE_JSON.match(value))


def _python_literal(text: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):  # Python warns of a backslash that escapes nothing.
            value = ast.literal_eval(_PIECE.sub(_as_python, text.strip()).replace("\n", " "))
        return json.loads(json.dumps(value, default=sorted))  # Tuples and sets become lists.
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def _as_python(piece: re.Match[str]) -> str:
    if piece["nan"]:
        return "None"
    item = (piece["wrapped"] or piece["item"] or "").replace("\n", "\\n")
    return f"{item}, " if piece["gap"] else item
