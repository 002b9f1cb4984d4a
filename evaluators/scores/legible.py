"""Spells out the parts of a call that were written for programs, so that a reviewer can read them."""

import json
import re

from tallygate.accounting.transcript import Expectations, ToolCall

# An escaped backslash is matched too, so that the letters after it are not taken for an escape.
_ESCAPE = re.compile(r"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|\\u[0-9a-f]{4}", re.IGNORECASE)


def unescaped(text: str) -> str:
    r"""JSON's `\u5e74` as `年`. The text is not parsed, so broken JSON works too, and numbers keep their spelling."""
    return _ESCAPE.sub(_character, text)


def tool_call(call: ToolCall) -> str:
    return f"{call.name}({unescaped(call.arguments)})"


def expected(expectations: Expectations) -> dict[str, str]:
    """What the evaluators were told to expect, by heading."""
    calls = expectations.expected_tool_calls
    parts = {
        "Reference": expectations.reference or "",
        "Expected sources": ", ".join(expectations.expected_sources),
        "Expected tool calls": "" if calls is None else "\n".join(map(tool_call, calls)) or "None",
        "Forbidden tools": ", ".join(expectations.forbidden_tools),
        "Must not contain": "\n".join(expectations.must_not_contain),
        "Expected": "A refusal" if expectations.expect_refusal else "",
    }
    return {heading: text for heading, text in parts.items() if text}


def _character(escape: re.Match[str]) -> str:
    if not escape[0].startswith("\\u"):
        return escape[0]
    character: str = json.loads(f'"{escape[0]}"')
    # A quote would change how the JSON reads, and an invisible character is better seen as its number.
    return character if character.isprintable() and character not in '"\\' else escape[0]
