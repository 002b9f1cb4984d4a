"""The `tallygate` field of a request, in which an app says who a call is for and what it expects of the answer."""

import msgspec

from tallygate.accounting.transcript import Document, Expectations
from tallygate.proxy.wire_json import compact


class _Passage(msgspec.Struct):
    text: str
    id: str | int | None = None


class Annotations(msgspec.Struct):
    """The `tallygate` field of a request."""

    context: list[str | _Passage] | str | None = None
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

    def documents(self) -> tuple[Document, ...] | None:
        if self.context is None:
            return None
        passages = [self.context] if isinstance(self.context, str) else self.context
        return tuple(
            Document(text=item) if isinstance(item, str) else Document(id=compact(item.id) or None, text=item.text)
            for item in passages
        )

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
