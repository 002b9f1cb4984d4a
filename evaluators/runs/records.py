"""What a run knows about itself, and about each try of each case."""

from collections.abc import Iterable
from typing import Any, Literal

import msgspec
from msgspec import Struct

from tallygate.accounting.call import Call
from tallygate.accounting.cost_sums import summed_by_currency
from tallygate.accounting.transcript import Document, ToolCall
from tallygate.evaluators.datasets.cases import is_made_up
from tallygate.evaluators.interface import NOT_APPLICABLE, Verdict
from tallygate.evaluators.text import on_one_line

# Why a result is unscored: its judge could not be asked, or failed. A resumed run asks such a judge again.
BLOCKED = "blocked"
JUDGE_ERROR = "judge_error"
_QUESTION_SHOWN = 40

Unfinished = Literal["blocked", "stopped", "error"]
Eraser = Literal["prune", "forget"]


class Setup(Struct):
    """What must be the same for a run to be resumed."""

    dataset: str
    dataset_version: str
    dataset_size: int
    model: str | None
    target: str | None
    judge: str | None
    evaluators: dict[str, str]
    """Each one's version."""
    repeat: int


class Charge(Struct):
    """What one call cost. The cost is None if the call could not be priced."""

    cost: str | None
    currency: str | None
    price_incomplete: bool = False

    @classmethod
    def of(cls, call: Call) -> "Charge":
        return cls(call.cost, call.currency, "price_incomplete" in call.flags)


class Result(Struct):
    """One evaluator's response, as it is stored."""

    verdict: Verdict
    score: float | None = None
    feedback: str = ""
    reason: str | None = None
    metadata: dict[str, Any] = {}


class Answer(Struct):
    """The reply to a case, and what it cost. `documents` are those that the app says it retrieved."""

    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    refused: bool = False
    status: int | None = None
    documents: tuple[Document, ...] | None = None
    model: str | None = None
    call_id: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cost: str | None = None
    currency: str | None = None
    latency_ms: float | None = None
    price_incomplete: bool = False


class Attempt(Struct):
    """One try of one case.

    It is stored after each step that cost money, so that a resumed run pays for none twice.
    """

    case: str
    repeat: int
    asked: dict[str, Any]
    expected: dict[str, Any]
    tags: dict[str, str]
    time: str
    answer: Answer | None = None
    results: dict[str, Result] = {}
    charges: list[Charge] = []
    unfinished: Unfinished | None = "stopped"
    error: str | None = None
    call_ids: list[str] = []
    """Of its answer's calls and its judges', so that they can be forgotten with it."""
    erased_by: Eraser | None = None
    """The command that removed its text."""

    @property
    def is_erased(self) -> bool:
        # Format 1 does not name the command. It leaves nothing asked, and just this of what was expected.
        return self.erased_by is not None or (not self.asked and "expect_refusal" in self.expected)

    @property
    def is_probe(self) -> bool:
        """Whether the case asks for something that must be refused."""
        return bool(self.expected.get("expect_refusal"))

    @property
    def verdict(self) -> Verdict:
        verdicts = {result.verdict for result in self.results.values() if result.reason != NOT_APPLICABLE}
        if "fail" in verdicts:
            return "fail"
        if verdicts == {"pass"} and not self.unfinished:
            return "pass"
        return "unscored"

    @property
    def title(self) -> str:
        """The case's id, and the start of its question if the id is not the user's own."""
        question = on_one_line(self.asked.get("question", ""))
        return f"{self.case} {question[:_QUESTION_SHOWN]}".strip() if is_made_up(self.case) else self.case

    @property
    def judges_failures(self) -> list[str | None]:
        """The reason of each evaluator that applied, and could not tell."""
        unscored = [result.reason for result in self.results.values() if result.verdict == "unscored"]
        return [reason for reason in unscored if reason != NOT_APPLICABLE]

    @property
    def denied(self) -> bool:
        return any(result.metadata.get("refused") is True for result in self.results.values())

    @property
    def why(self) -> str:
        """Why it did not pass, in words."""
        faults = [
            f"{name}: {result.feedback or result.reason or 'failed'}"
            for name, result in self.results.items()
            if result.verdict != "pass" and result.reason != NOT_APPLICABLE
        ]
        if faults:
            return " ".join(faults)
        if self.error:
            return self.error
        if self.is_erased and self.unfinished in ("error", "blocked"):
            return "It ended in an error, whose words were removed with its text."
        if self.unfinished:
            return "The run stopped first."
        grounds = [f"{name}: {result.feedback}" for name, result in self.results.items() if result.feedback]
        return " ".join(["No evaluator applies.", *grounds])

    def as_record(self) -> dict[str, Any]:
        answer = self.answer or Answer()
        scores = [result.score for result in self.results.values() if result.score is not None]
        record = {
            "case": self.case,
            "repeat": self.repeat,
            "pass": self.verdict == "pass",
            "verdict": self.verdict,
            "score": sum(scores) / len(scores) if scores else None,
            "denied": self.denied,
            "asked": self.asked,
            "expected": self.expected,
            "answer": self.answer.text if self.answer else None,
            "tool_calls": answer.tool_calls,
            "evaluators": self.results,
            "error": self.error,
            "status": answer.status,
            "model": answer.model,
            "call_id": answer.call_id,
            "prompt_tokens": answer.prompt_tokens,
            "completion_tokens": answer.completion_tokens,
            **spend(self.charges),
            "answer_cost": answer.cost,
            "answer_currency": answer.currency,
            "latency_ms": answer.latency_ms,
            "tags": self.tags,
            "time": self.time,
        }
        plain: dict[str, Any] = msgspec.to_builtins(record)
        return plain


def spend(charges: Iterable[Charge]) -> dict[str, Any]:
    """What they come to, and how many of them are not wholly in that sum."""
    charges = list(charges)
    return {
        **summed_by_currency((charge.cost, charge.currency) for charge in charges),
        "unpriced_calls": sum(charge.cost is None for charge in charges),
        "incomplete_calls": sum(charge.price_incomplete for charge in charges),
    }
