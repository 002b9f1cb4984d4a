"""Puts Converse's content blocks into the form of Anthropic's, so that one reader of prompts serves both."""

import binascii
from typing import Any

from tallygate.proxy.wire_json import Json, as_object, as_objects, as_text, compact, numbered_objects

_TEXT_FORMATS = ("txt", "md", "csv")
_UNSEEN = {"type": "unseen"}


def as_messages_request(body: Json) -> Json:
    messages = [
        {"role": message.get("role"), "content": _blocks(message.get("content"))}
        for _, message in numbered_objects(body.get("messages"))
    ]
    offered = as_objects(as_object(body.get("toolConfig")).get("tools"))
    tools = [_tool(as_object(tool.get("toolSpec"))) for tool in offered if "cachePoint" not in tool]
    return {"messages": messages, "system": _blocks(body.get("system")), "tools": tools}


def names_stored_file(content: Any) -> bool:
    for block in as_objects(content):
        for part in map(as_object, block.values()):
            if "s3Location" in as_object(part.get("source")) or names_stored_file(part.get("content")):
                return True
    return False


def _tool(spec: Json) -> Json:
    schema = as_object(spec.get("inputSchema")).get("json")
    return {"name": spec.get("name"), "description": spec.get("description"), "input_schema": schema}


def _blocks(content: Any) -> list[Json]:
    """Each block is an object with one field, whose name is its kind."""
    fields = (field for block in as_objects(content) for field in block.items())
    return [_block(kind, value) for kind, value in fields if kind != "cachePoint"]


def _block(kind: str, value: Any) -> Json:
    part = as_object(value)
    match kind:
        case "text" | "json":
            return _text(compact(value))
        case "guardContent" if "text" in part:
            return _text(as_object(part["text"]).get("text"))
        case "citationsContent":
            return _text("".join(as_text(each.get("text")) for each in as_objects(part.get("content"))))
        case "image":
            source = as_object(part.get("source"))
            address = as_object(source.get("s3Location")).get("uri")
            return {"type": "image", "source": {"data": source.get("bytes"), "url": address}}
        case "document":
            return _document(part)
        case "searchResult":
            return {"type": "search_result", "title": part.get("title"), "content": _blocks(part.get("content"))}
        case "toolUse":
            return part | {"type": "tool_use", "id": part.get("toolUseId")}
        case "toolResult":
            return {
                "type": "tool_result",
                "tool_use_id": part.get("toolUseId"),
                "content": _blocks(part.get("content")),
            }
    return _UNSEEN


def _text(text: Any) -> Json:
    return {"type": "text", "text": text}


def _document(document: Json) -> Json:
    source = as_object(document.get("source"))
    content = as_text(source.get("text")) or _blocks(source.get("content"))
    if not content and document.get("format") in _TEXT_FORMATS:
        try:
            content = binascii.a2b_base64(as_text(source.get("bytes"))).decode(errors="replace")
        except ValueError:
            return _UNSEEN
    return {"type": "document", "title": document.get("name"), "content": content} if content else _UNSEEN
