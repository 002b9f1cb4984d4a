"""Reads tool calls as the providers and the other evaluation tools write them."""

import json
import re
from typing import Any

from tallygate.evaluators.checks.tool_match import ANY_ARGUMENTS
from tallygate.evaluators.datasets import cells, literals

# Keys are compared in lower case and without underscores.
_WRAPPERS = ("function", "functioncall", "tooluse", "toolcall")
_NAMES = ("name", "toolname", "tool", "functionname", "function")
_ARGUMENTS = (
    "arguments",
    "args",
    "inputparameters",
    "parameters",
    "params",
    "input",
    "toolinput",
    "toolargs",
    "kwargs",
)
_NOT_ARGUMENTS = ("output", "result", "response", "metadata", "extracontent", "providerspecificfields")
_EXAMPLE = 'write a call as {"name": "search", "arguments": {"q": "tea"}}'


def read(value: Any, unstated_arguments: str = "") -> list[dict[str, str]]:
    """Names as in any list, or objects. Each comes back with `name`, and with `arguments` as JSON."""
    value = literals.parsed(value)
    if isinstance(value, str) and re.search(r"[({]", value):
        raise ValueError(f"{value[:60]!r} is not a list of tools' names; {_EXAMPLE}")
    return [_call(call, unstated_arguments) for call in cells.names(value)]


def read_with_any_arguments(value: Any) -> list[dict[str, str]]:
    """In DeepEval, an expected tool that states no arguments may have any."""
    return read(value, ANY_ARGUMENTS)


def _call(call: Any, unstated_arguments: str) -> dict[str, str]:
    if isinstance(call, str):
        return {"name": call, "arguments": unstated_arguments}
    if not isinstance(call, dict):
        raise ValueError(f"{_shown(call)} is not a tool call; {_EXAMPLE}")
    fields = {str(key).lower().replace("_", ""): item for key, item in call.items() if item is not None}
    for wrapper in _WRAPPERS:
        if isinstance(fields.get(wrapper), dict):
            return _call(fields[wrapper], unstated_arguments)

    name = next((fields[key] for key in _NAMES if key in fields), None)
    if not isinstance(name, str) or not name:
        raise ValueError(f"{_shown(call)} names no tool; {_EXAMPLE}")
    arguments = next((fields[key] for key in _ARGUMENTS if key in fields), None)
    if arguments is None:
        _check_nothing_is_missed(call, fields)
        arguments = unstated_arguments
    return {"name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments, default=str)}


def _check_nothing_is_missed(call: dict[str, Any], fields: dict[str, Any]) -> None:
    """With its arguments under an unknown key, a call would match one that has none."""
    if any(isinstance(item, dict) and item and key not in _NOT_ARGUMENTS for key, item in fields.items()):
        raise ValueError(f"the arguments of {_shown(call)} were not found; {_EXAMPLE}")


def _shown(call: Any) -> str:
    return json.dumps(call, ensure_ascii=False, default=str)[:100]
