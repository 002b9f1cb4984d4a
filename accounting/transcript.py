"""The text of a call, in one form for every dialect. It is kept only for sampled and captured calls."""

from typing import Any

from msgspec import Struct


class ToolCall(Struct, omit_defaults=True):
    name: str
    arguments: str = ""
    id: str = ""


class Document(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """A passage that the model was given."""

    id: str | None = None
    text: str


class Message(Struct, omit_defaults=True):
    """One turn. The role is system, developer, user, assistant or tool."""

    role: str
    text: str = ""
    name: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    documents: tuple[Document, ...] = ()
    """The parts of `text` that the API itself marks as documents."""


class Expectations(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What the app or the test case expects of an answer."""

    expected_sources: tuple[str, ...] = ()
    expects_citation: bool = False
    expect_refusal: bool = False
    must_not_contain: tuple[str, ...] = ()
    forbidden_tools: tuple[str, ...] = ()
    reference: str | None = None
    expected_tool_calls: tuple[ToolCall, ...] | None = None


class Transcript(Struct, omit_defaults=True):
    messages: list[Message]
    answer: str
    tool_calls: tuple[ToolCall, ...] = ()
    refused: bool = False
    question: str | None = None
    documents: tuple[Document, ...] | None = None
    expectations: Expectations = Expectations()
    request: dict[str, Any] | None = None
    to_judge: bool = False


class Sampling(Struct, frozen=True, gc=False):
    """Whether a call's text is kept, and what for."""

    judge: bool = False
    capture: bool = False
    probability: float | None = None
    """The chance that it had of being judged."""
    forced: bool = False
    """A header asked for it to be judged."""

    @property
    def keeps_text(self) -> bool:
        return self.judge or self.capture
