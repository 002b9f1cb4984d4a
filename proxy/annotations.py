"""The `tallygate` field of a request, in which an app says who a call is for and what it expects of the answer."""

from typing import Any

import msgspec

from tallygate.accounting.passages import documents_of
from tallygate.accounting.transcript import Document, Expectations


class Annotations(msgspec.Struct):
    """The `tallygate` field of a request."""

    context: list[str | dict[str, Any]] | dict[str, Any] | str | None = None
    question: str | None = None
    expected_sources: list[str | int] | None = None
    expects_citation: bool | None = None
    expect_refusal: bool | None = None
    must_not_contain: list[str] | None = None
    forbidden_tools: list[str] | None = None
    reference: str | None = None
    tags: dict[str, str | int | float | bool | None] | None = None
    user: str | int | None = None
    session: str | int | None = None

    def __post_init__(self) -> None:
        for place, passage in enumerate(self.context if isinstance(self.context, list) else ()):
            if isinstance(passage, dict) and passage.keys() <= {"id"}:
                raise ValueError(f"context[{place}] holds no text")

    def documents(self) -> tuple[Document, ...] | None:
        return None if self.context is None else documents_of(self.context)

    def expectations(self) -> Expectations:
        return Expectations(
            expected_sources=tuple(map(str, self.expected_sources or ())),
            expects_citation=bool(self.expects_citation),
            expect_refusal=bool(self.expect_refusal),
            must_not_contain=tuple(self.must_not_contain or ()),
            forbidden_tools=tuple(self.forbidden_tools or ()),
            reference=self.reference,
        )


NO_ANNOTATIONS = Annotations()
