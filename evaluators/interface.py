"""The one interface of all evaluators."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from tallygate.accounting.transcript import Document, Expectations, ToolCall

Verdict = Literal["pass", "fail", "unscored"]
NOT_APPLICABLE = "not_applicable"
WORST_FIRST: tuple[Verdict, ...] = ("fail", "unscored", "pass")


def worst(verdicts: Collection[str]) -> Verdict | None:
    return next((verdict for verdict in WORST_FIRST if verdict in verdicts), None)


@dataclass(frozen=True, kw_only=True)
class EvaluationRequest:
    user_text: str = ""
    documents: Sequence[Document] = ()
    response: str = ""
    tool_calls: Sequence[ToolCall] = ()
    expectations: Expectations = field(default_factory=Expectations)
    refused: bool = False
    """The provider or the app itself marked the reply as a refusal."""


@dataclass(frozen=True)
class EvaluationResponse:
    verdict: Verdict
    score: float | None = None
    feedback: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    reason: str | None = None
    """Why it is unscored."""

    def __post_init__(self) -> None:
        if self.verdict not in ("pass", "fail", "unscored"):
            raise ValueError(f"a verdict is pass, fail or unscored, not {self.verdict!r}")

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    @classmethod
    def not_applicable(cls, why: str) -> "EvaluationResponse":
        """There was nothing to check. Such a result is counted apart, in no rate."""
        return cls("unscored", feedback=why, reason=NOT_APPLICABLE)


class Evaluator(Protocol):
    @property
    def name(self) -> str: ...

    async def evaluate(self, request: EvaluationRequest) -> EvaluationResponse: ...
