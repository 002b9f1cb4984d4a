"""The one interface of all evaluators."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from tallygate.accounting.transcript import Document, Expectations, ToolCall
from tallygate.evaluators.thinking import answer_in

Verdict = Literal["pass", "fail", "unscored"]
NOT_APPLICABLE = "not_applicable"
WORST_FIRST: tuple[Verdict, ...] = ("fail", "unscored", "pass")
_VERSION_LENGTH = 12


def version_of(content: str) -> str:
    """A short hash. It is stored with scores and runs, to tell which of them compare."""
    return hashlib.sha256(content.encode()).hexdigest()[:_VERSION_LENGTH]


def worst(verdicts: Collection[str]) -> Verdict | None:
    return next((verdict for verdict in WORST_FIRST if verdict in verdicts), None)


@dataclass(frozen=True, kw_only=True)
class EvaluationRequest:
    """One answer to evaluate, with the question and the documents that the model was given."""

    user_text: str = ""
    documents: Sequence[Document] = ()
    response: str = ""
    tool_calls: Sequence[ToolCall] = ()
    expectations: Expectations = field(default_factory=Expectations)
    refused: bool = False
    """The provider or the app itself marked the reply as a refusal."""

    @property
    def answer(self) -> str:
        """The response without the model's thinking. This is what judges are shown."""
        return answer_in(self.response)


@dataclass(frozen=True)
class EvaluationResponse:
    """What an evaluator found. `unscored` means that it could not tell, and says nothing about the answer."""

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


def unscored(reason: str | None, feedback: str = "", metadata: dict[str, Any] | None = None) -> EvaluationResponse:
    """`reason` is a code for reports to count by, and `feedback` says the same to a person."""
    return EvaluationResponse("unscored", feedback=feedback, metadata=metadata or {}, reason=reason)


class Evaluator(Protocol):
    """Anything with a name that gives a verdict on an answer. Users' own need no base class."""

    @property
    def name(self) -> str: ...

    async def evaluate(self, request: EvaluationRequest) -> EvaluationResponse: ...
