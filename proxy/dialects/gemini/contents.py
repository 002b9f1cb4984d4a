"""Reads the `contents` and `tools` of a request to Gemini."""

import base64
from contextlib import suppress
from typing import Any

from tallygate.proxy.dialects.gemini.api import field
from tallygate.proxy.dialects.prompt import Prompt, Tool, tool_call
from tallygate.proxy.wire_json import Json, as_object, as_objects, as_text, compact

_UNSEEN: Json = {"type": "unseen"}


def listed(value: Any) -> list[Json]:
    """Where a list is expected, a single object will do."""
    return [value] if type(value) is dict else as_objects(value)


def texts_of(content: Any) -> list[str]:
    texts = (as_text(part.get("text")) for part in listed(as_object(content).get("parts")))
    return [text for text in texts if text]


def read_content(content: Json, position: int | None, prompt: Prompt) -> None:
    calls, rest = [], []
    for part in listed(content.get("parts")):
        if result := as_object(field(part, "functionResponse")):
            said = [{"type": "text", "text": _result_text(result.get("response"))}]
            said += map(_common_part, listed(result.get("parts")))
            prompt.add("tool", said, position, name=as_text(result.get("name")), tool_call_id=as_text(result.get("id")))
        elif call := as_object(field(part, "functionCall")):
            calls.append(tool_call(call.get("name"), call.get("args"), call.get("id")))
        else:
            rest.append(_common_part(part))
    if rest or calls:
        role = "assistant" if as_text(content.get("role")).lower() in ("model", "assistant") else "user"
        prompt.add(role, rest, position, tool_calls=tuple(calls))


def read_tools(tools: Any, prompt: Prompt) -> None:
    for tool in listed(tools):
        functions = listed(field(tool, "functionDeclarations"))
        for function in functions:
            schema = as_object(function.get("parameters") or field(function, "parametersJsonSchema"))
            prompt.tools.append(Tool(as_text(function.get("name")), as_text(function.get("description")), schema))
        if len(tool) > bool(functions):  # one that Google runs
            prompt.has_unseen_parts = True


def _common_part(part: Json) -> Json:
    """In the form that `Prompt` reads."""
    if "text" in part and not part.get("thought"):
        return {"type": "text", "text": part["text"]}
    inline = field(part, "inlineData")
    kind = as_text(field(inline, "mimeType"))
    if not kind.startswith(("image/", "text/")):
        return _UNSEEN
    data = as_text(field(inline, "data")).replace("-", "+").replace("_", "/")  # the SDK sends URL-safe base64
    if kind.startswith("image/"):
        return {"type": "image", "source": {"data": data}}
    with suppress(ValueError):
        text = base64.b64decode(data + "==").decode(errors="replace")
        return {"type": "document", "title": field(inline, "displayName"), "source": {"data": text}}
    return _UNSEEN


def _result_text(response: Any) -> str:
    """A result must be an object, so apps wrap their text in one, as in `{"output": "…"}`."""
    wrapped = as_object(response)
    if len(wrapped) == 1 and wrapped.keys() <= {"output", "result", "content", "return_value"}:
        return compact(*wrapped.values())
    return compact(response)
