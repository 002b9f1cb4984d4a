"""Reads a field as people write it: a list as "a, b", a map as "a=1; b=2", JSON inside a spreadsheet's cell.

Each function returns what it does not recognise as it is, and validation then names the fault.
"""

import json
import re
from typing import Any

# An object, a list of strings or objects, or a list of numbers. "[1] Open at nine." is none of these.
_BEGINS_LIKE_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*["{\]]|\[[\d\s,]*\]\s*$)')
_BETWEEN_NAMES = re.compile("[,;|\n，；、]")
# A comma parts phrases, unless it is within a number such as 95,000.
_BETWEEN_PHRASES = re.compile(r"[;|\n；，、]|(?<!\d),|,(?!\d{3}\b)")
# A comma parts pairs only if another name follows it.
_BETWEEN_PAIRS = re.compile(r"[;\n]|,(?=\s*[\w-]+\s*[=:])")
# Besides those that pydantic knows, such as true, yes and 1.
_TRUTH_WORDS = {"是": True, "否": False, "1.0": True, "0.0": False, "pass": True, "fail": False}


def json_or_text(value: Any) -> Any:
    if not isinstance(value, str) or not _BEGINS_LIKE_JSON.match(value):
        return value
    try:
        return json.loads(value)
    except ValueError as error:
        raise ValueError(f"it begins like JSON, and is not: {error}") from None


def names(value: Any) -> list[Any]:
    return _split(value, _BETWEEN_NAMES)


def phrases(value: Any) -> list[Any]:
    return _split(value, _BETWEEN_PHRASES)


def passages(value: Any) -> list[Any]:
    """Each is an object with `id` and `text`, or just its text."""
    items = _as_list(json_or_text(value))
    return [item if isinstance(item, dict) else {"text": item} for item in items]


def pairs(value: Any) -> Any:
    """An object, a list of "name=value" or "name: value", or several of those in one text."""
    value = json_or_text(value)
    if isinstance(value, dict):
        return {name: json.dumps(item) if isinstance(item, bool) else item for name, item in value.items()}
    if isinstance(value, str):
        value = _BETWEEN_PAIRS.split(value)
    if isinstance(value, list):
        return dict(_pair(str(item)) for item in value if str(item).strip())
    return value


def truth(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    word = value.strip()
    return _TRUTH_WORDS.get(word.lower(), word)


def tool_calls(value: Any) -> list[Any]:
    return [_tool_call(call) for call in _as_list(json_or_text(value))]


def _tool_call(call: Any) -> dict[str, Any]:
    """A tool's name alone, an object with `name` and `arguments`, or OpenAI's, which has those under `function`."""
    if not isinstance(call, dict):
        return {"name": call, "arguments": ""}
    function = call.get("function", call)
    arguments = function.get("arguments", "")
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments)
    return {"name": function.get("name"), "arguments": arguments}


def _pair(text: str) -> tuple[str, str]:
    name, *value = re.split("[=:]", text, maxsplit=1)
    return name.strip(), "".join(value).strip()


def _split(value: Any, separator: re.Pattern[str]) -> list[Any]:
    value = json_or_text(value)
    if isinstance(value, str):
        return [item.strip() for item in separator.split(value) if item.strip()]
    return _as_list(value)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
