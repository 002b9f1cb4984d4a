"""What has been learnt about a reply so far, in one form for every dialect."""

from typing import Any

from tallygate.accounting.storable import label
from tallygate.accounting.transcript import ToolCall
from tallygate.proxy.wire_json import Json, compact

# An endless stream must not fill the memory. Past this, output is only counted.
_KEPT_CHARACTERS = 2_000_000
_KEPT_TOOL_CALLS = 4096


class Reply:
    """The dialects fill it in, from a whole reply or event by event."""

    # Defaults live on the class, so that a new reply costs next to nothing.
    model: str | None = None
    response_id: str | None = None
    service_tier: str | None = None
    finish_reason: str | None = None
    error_code: str | None = None
    native_usage: Json | None = None
    usage_is_final = False
    hosted_tools: dict[str, int] | None = None
    has_output = False
    refused = False
    closed = False
    """The stream's closing event has come."""
    unfinished = False
    """A background response that the provider is still working on."""
    characters = 0
    answers_expected = 1
    """More than one where the request has `n`, or the stream shows more choices."""
    finished_answers: frozenset[int] = frozenset()
    unread_because: str | None = None
    """The flag for a reply that is passed on without being read."""

    def __init__(self) -> None:
        self.answer: list[str] = []
        self.other_output: list[str] = []
        self.tools: dict[Any, tuple[str, str, list[str]]] = {}

    @property
    def is_finished(self) -> bool:
        """Whether every answer has its finish reason."""
        return self.finish_reason is not None and max(1, len(self.finished_answers)) >= self.answers_expected

    @property
    def is_pending(self) -> bool:
        """The work goes on at the provider, and its result can be asked for later."""
        return self.unfinished and self.response_id is not None

    @property
    def is_refusal(self) -> bool:
        return self.refused or self.finish_reason == "content_filter"

    def identify(self, body: Json) -> None:
        self.model = label(body.get("model")) or self.model
        self.response_id = label(body.get("id")) or self.response_id
        self.service_tier = label(body.get("service_tier")) or self.service_tier

    def add(self, text: Any, to: list[str]) -> None:
        if type(text) is str and text:
            self.has_output = True
            self.characters += len(text)
            if self.characters <= _KEPT_CHARACTERS:
                to.append(text)

    def add_refusal(self, text: Any) -> None:
        if text:
            self.refused = True
            self.add(text, self.answer)

    def add_tool_call(self, slot: Any, name: Any, call_id: Any, arguments: Any) -> None:
        """Starts the tool call in `slot`, or adds to its arguments."""
        self.has_output = True
        if slot not in self.tools:
            if len(self.tools) >= _KEPT_TOOL_CALLS:
                return
            self.tools[slot] = (label(name) or "", label(call_id) or "", [])
        elif name and not self.tools[slot][0]:
            self.tools[slot] = (label(name) or "", *self.tools[slot][1:])
        self.add(compact(arguments), self.tools[slot][2])

    def forget_output(self) -> None:
        self.answer = []
        self.other_output = []
        self.tools = {}
        self.characters = 0

    def set_usage(self, usage: Any) -> None:
        if type(usage) is dict and usage:
            self.native_usage = usage
            self.usage_is_final = True

    def fail(self, error: Any) -> None:
        """`error` is whatever the provider sent: an object, a string, or nothing."""
        codes = (error.get("code"), error.get("type")) if type(error) is dict else ()
        code = next((str(code) for code in codes if type(code) in (str, int) and code), None)
        self.error_code = self.error_code or label(code) or "error"

    def tool_calls(self) -> tuple[ToolCall, ...]:
        return tuple(ToolCall(name, "".join(parts), call_id) for name, call_id, parts in self.tools.values())

    def output_text(self) -> str:
        calls = [call.name + call.arguments for call in self.tool_calls()]
        return "".join([*self.other_output, *self.answer, *calls])
