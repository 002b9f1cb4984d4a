"""Reads a field as people write it: a list as "a, b", a map as "a=1; b=2", a list inside a spreadsheet's cell.

Each function returns what it does not recognise as it is, and validation then names the fault.
"""

import json
import re
from typing import Any

from tallygate.accounting.passages import documents_of
from tallygate.evaluators.datasets import literals

_BETWEEN_NAMES = re.compile("[,;|\n，；、]")
# A comma parts phrases, unless it is within a number such as 95,000.
_BETWEEN_PHRASES = re.compile(r"[;|\n；，、]|(?<!\d),|,(?!\d{3}\b)")
# A comma parts pairs only if another name follows it.
_BETWEEN_PAIRS = re.compile(r"[;\n]|,(?=\s*[\w-]+\s*[=:])")
_BRACKETED = re.compile(r"\[([^\[\]]*)\]")
_FILE_NAME = re.compile(r"\S+\.\w+")
_QUOTED = re.compile(r"""^['"‘“](.+)['"’”]$""")
# Besides those that pydantic knows, such as true, yes and 1.
_TRUTH_WORDS = {"是": True, "否": False, "1.0": True, "0.0": False, "pass": True, "fail": False}


def names(value: Any) -> list[Any]:
    return _split(value, _BETWEEN_NAMES)


def phrases(value: Any) -> list[Any]:
    return _split(value, _BETWEEN_PHRASES)


def passages(value: Any) -> list[Any]:
    # Broken JSON is a mistake to point out. Other text may begin like a Python list by chance.
    value = literals.parsed(value) if literals.begins_like_json(value) else literals.parsed_or_text(value)
    return [{"id": document.id, "text": document.text} for document in documents_of(value)]


def pairs(value: Any) -> Any:
    """An object, a list of "name=value" or "name: value", or several of those in one text."""
    value = literals.parsed(value)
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


def _pair(text: str) -> tuple[str, str]:
    name, *value = re.split("[=:]", text, maxsplit=1)
    return name.strip(), "".join(value).strip()


def _split(value: Any, separator: re.Pattern[str]) -> list[Any]:
    value = literals.parsed(value)
    if not isinstance(value, str):
        return [item for item in value if item is not None] if isinstance(value, list) else [value]
    # As in [a.md, b.md]. One phrase in brackets, such as [INTERNAL], may be meant with them.
    bracketed = _BRACKETED.fullmatch(value.strip())
    if bracketed and (separator is _BETWEEN_NAMES or separator.search(value) or _FILE_NAME.fullmatch(bracketed[1])):
        value = bracketed[1]
    items = (item.strip() for item in separator.split(value))
    return [_QUOTED.sub(r"\1", item) for item in items if item]
