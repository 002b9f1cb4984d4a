"""What a request asks the model to read, in one form for every dialect."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec import Struct

from tallygate.accounting.transcript import Document, Message, ToolCall
from tallygate.proxy.dialects.claude_code import without_billing_line
from tallygate.proxy.wire_json import Json, as_object, as_objects, as_text, compact, numbered_objects

_TEXT_PARTS = frozenset({"text", "input_text", "output_text"})
IMAGE_PARTS = ("image_url", "input_image", "image")
_PASSAGE_PARTS = frozenset({"document", "search_result"})


class Image(NamedTuple):
    source: str
    """Base64, a data URL, or empty where the picture lives elsewhere."""
    detail: str
    address: str = ""
    """The URL or the file's id of one that lives elsewhere."""


class Tool(NamedTuple):
    name: str
    description: str
    parameters: Json


class Turn(Struct, frozen=True, gc=False):
    """Hidden from the garbage collector, which would stall all calls while it walked a long history."""

    message: Message
    position: int | None
    """Its place in the request's own list. One item there may give several turns."""
    images: tuple[Image, ...]


class Link(NamedTuple):
    """One end of a tool call: the call, or its result."""

    position: int
    call_id: str
    is_result: bool


@dataclass
class Prompt:
    turns: list[Turn] = field(default_factory=list)
    tools: list[Tool] = field(default_factory=list)
    inputs: list[str | int] = field(default_factory=list)
    """Texts, or the lengths of token lists, that each have a window to themselves."""
    has_unseen_parts: bool = False
    """Audio, files, or history that the server holds: the true prompt is longer than any count of ours."""
    has_held_history: bool = False
    """Earlier turns that the server holds are among the unseen parts."""
    length: int = 0
    """Of the request's own list."""
    starts_at: int = 0
    """The first place in that list after any summary that stands in for the earlier ones."""
    unread_links: list[Link] = field(default_factory=list)
    """Of the items that give no turn."""

    def numbered(self, items: Any) -> Iterator[tuple[int, Json]]:
        """Takes the request's own list, and gives each item with its position."""
        self.length = len(items) if type(items) is list else 0
        return numbered_objects(items)

    def start_after(self, position: int) -> None:
        self.turns.clear()
        self.starts_at = position + 1

    def links(self) -> list[Link]:
        """In the order of the request."""
        links = list(self.unread_links)
        for turn in self.turns:
            message, position = turn.message, turn.position
            if position is not None:
                links += [Link(position, call.id, is_result=False) for call in message.tool_calls]
                if message.role == "tool":
                    links.append(Link(position, message.tool_call_id, is_result=True))
        return sorted(links, key=lambda link: link.position)

    def add(
        self,
        role: str,
        content: Any,
        position: int | None = None,
        *,
        name: str = "",
        tool_calls: tuple[ToolCall, ...] = (),
        tool_call_id: str = "",
    ) -> None:
        texts: list[str] = []
        images: list[Image] = []
        documents = self._read_parts(content, texts, images)
        message = Message(role, "\n".join(texts), name, tool_calls, tool_call_id, documents)
        self.turns.append(Turn(message, position, tuple(images)))

    def begin_with(self, system: Any) -> None:
        if system:
            self.add("system", system)
            self.turns.insert(0, self.turns.pop())

    def add_tools(self, tools: Any) -> None:
        for tool in as_objects(tools):
            spec = as_object(tool.get("function") or tool.get("custom")) or tool
            schema = spec.get("parameters", spec.get("input_schema"))
            if tool.get("defer_loading") or (schema is None and tool.get("type") not in ("function", "custom")):
                self.has_unseen_parts = True
            else:
                self.tools.append(Tool(as_text(spec.get("name")), as_text(spec.get("description")), as_object(schema)))

    def add_inputs(self, value: Any) -> None:
        is_batch = type(value) is list and bool(value) and type(value[0]) is not int
        for item in value if is_batch else [value]:
            if type(item) is str:
                self.inputs.append(item)
            elif type(item) is list:
                self.inputs.append(len(item))
            else:
                self.has_unseen_parts = True

    def messages(self) -> list[Message]:
        return [turn.message for turn in self.turns] or [Message("user", i) for i in self.inputs if isinstance(i, str)]

    def _read_parts(self, content: Any, texts: list[str], images: list[Image]) -> tuple[Document, ...]:
        """Adds to `texts` and `images`. Returns the texts that came in a document's block."""
        if type(content) is str:
            texts.append(content)
            return ()
        documents = []
        for part in as_objects(content):
            kind, source = as_text(part.get("type")), as_object(part.get("source"))
            if kind in _TEXT_PARTS:
                texts.append(as_text(part.get("text")))
            elif kind in IMAGE_PARTS:
                images.append(_image(part, source))
            elif kind in _PASSAGE_PARTS and source.get("type") in (None, "text", "content"):
                start = len(texts)
                self._read_parts(source.get("data") or source.get("content") or part.get("content"), texts, images)
                documents.append(Document(id=as_text(part.get("title")) or None, text="\n".join(texts[start:])))
            else:
                self.has_unseen_parts = True
        return tuple(documents)


def _image(part: Json, source: Json) -> Image:
    nested = as_object(part.get("image_url"))
    url = as_text(nested.get("url") or part.get("image_url"))
    data = url if url.startswith("data:") else as_text(source.get("data"))
    address = "" if data else url or as_text(source.get("url") or source.get("file_id") or part.get("file_id"))
    return Image(data, as_text(nested.get("detail") or part.get("detail")), address)


def tool_call(name: Any, arguments: Any, call_id: Any) -> ToolCall:
    return ToolCall(as_text(name), compact(arguments), as_text(call_id))


def opening_text(content: Any) -> str:
    """The first text of a system prompt's content that the model sees."""
    if type(content) is str:
        return without_billing_line(content)
    texts = (without_billing_line(as_text(part.get("text"))) for part in as_objects(content))
    return next(filter(None, texts), "")


def whole_text(content: Any) -> str:
    """All the text of a system prompt's content that the model sees."""
    if type(content) is str:
        return without_billing_line(content)
    texts = (without_billing_line(as_text(part.get("text"))) for part in as_objects(content))
    return "\n".join(filter(None, texts))


def system_texts(items: Any) -> list[str]:
    """Of the system messages that open a list."""
    texts = []
    for item in items if type(items) is list else ():
        if type(item) is not dict or item.get("role") not in ("system", "developer"):
            break
        texts.append(whole_text(item.get("content")))
    return texts


def first_words(items: Any) -> str:
    """Of the first item that is no system message."""
    for item in items if type(items) is list else [items]:
        if type(item) is not dict:
            return as_text(item)
        if item.get("role") not in ("system", "developer"):
            return opening_text(item.get("content"))
    return ""


def system_opening(items: Any) -> str:
    for item in items if type(items) is list else ():
        if type(item) is not dict or item.get("role") not in ("system", "developer"):
            break
        if text := opening_text(item.get("content")):
            return text
    return ""
