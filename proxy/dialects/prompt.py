"""What a request asks the model to read, in one form for every dialect."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tallygate.accounting.transcript import Document, Message, ToolCall
from tallygate.proxy.wire_json import Json, as_object, as_objects, as_text, compact

_TEXT_PARTS = frozenset({"text", "input_text", "output_text"})
IMAGE_PARTS = ("image_url", "input_image", "image")
_PASSAGE_PARTS = frozenset({"document", "search_result"})


class Image(NamedTuple):
    source: str
    """Base64, a data URL, or empty where the picture lives elsewhere."""
    detail: str


class Tool(NamedTuple):
    name: str
    description: str
    parameters: Json


class Turn(NamedTuple):
    message: Message
    position: int | None
    """Its place in the request's own list. One item there may give several turns."""
    images: list[Image]


@dataclass
class Prompt:
    turns: list[Turn] = field(default_factory=list)
    tools: list[Tool] = field(default_factory=list)
    inputs: list[str | int] = field(default_factory=list)
    """Texts, or the lengths of token lists, that each have a window to themselves."""
    has_unseen_parts: bool = False
    """Audio, files, or history that the server holds: the true prompt is longer than any count of ours."""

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
        self.turns.append(Turn(message, position, images))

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
    return Image(data, as_text(nested.get("detail") or part.get("detail")))


def tool_call(name: Any, arguments: Any, call_id: Any) -> ToolCall:
    return ToolCall(as_text(name), compact(arguments), as_text(call_id))


def opening_text(content: Any) -> str:
    """The first text of a message's content."""
    return content if type(content) is str else next((as_text(part.get("text")) for part in as_objects(content)), "")


def system_opening(items: Any) -> str:
    first = items[0] if type(items) is list and items else None
    if type(first) is dict and first.get("role") in ("system", "developer"):
        return opening_text(first.get("content"))
    return ""
