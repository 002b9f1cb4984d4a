"""What an evaluator may ask about an answer, and the protocol of the judges that it asks.

Each question is one of yes or no. It holds the text to be judged, and nothing about how to judge it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, runtime_checkable

from tallygate.accounting.transcript import Document
from tallygate.evaluators.interface import EvaluationResponse

PromptLanguage = Literal["auto", "en", "zh"]
PromptStyle = Literal["default", "minicheck"]


@dataclass(frozen=True, kw_only=True)
class IsSupported:
    """Do the documents support all that the claim says? A claim is a whole answer, or one sentence of it."""

    query: str
    documents: Sequence[Document]
    claim: str


@dataclass(frozen=True, kw_only=True)
class IsRelevant:
    """Does the response address the query?"""

    query: str
    documents: Sequence[Document]
    response: str


@dataclass(frozen=True, kw_only=True)
class IsSame:
    """Does the response give the same answer to the query as the reference does?"""

    query: str
    reference: str
    response: str


@dataclass(frozen=True, kw_only=True)
class MeetsCriterion:
    """Does the response meet a criterion? The criterion is blank where the user's template states it."""

    query: str
    documents: Sequence[Document]
    response: str
    criterion: str


Question = IsSupported | IsRelevant | IsSame | MeetsCriterion


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """The kind of question that one evaluator asks, and the user's options for how it is put.

    It travels with each question, so that evaluators can share a judge, and a judge can hand a question on to another.
    The options concern prompts. A judge that has none refuses a template, and may ignore the rest.
    """

    evaluator: str
    """Its name, for messages."""
    asks: type[Question]
    template: str | None
    delimiters: Sequence[str]
    strict: bool
    language: PromptLanguage
    max_tokens: int
    style: PromptStyle


@runtime_checkable
class Judge(Protocol):
    """Whatever answers questions: a chat model, models on this machine, a rule, or other judges together."""

    @property
    def name(self) -> str:
        """It is stored with each score, and is part of the evaluator's version."""

    @property
    def spends(self) -> bool:
        """Whether an answer may cost money. Spend limits and dry runs concern only the judges that do."""

    @property
    def splits_claims(self) -> bool:
        """Whether it checks a claim sentence by sentence, and lists those that fail as `unsupported` in the metadata.

        Such a judge is given whole answers even under `per_claim`.
        """

    def check(self, assignment: Assignment) -> None:
        """Raises UserError if it cannot do this work. It is called when the evaluator is made, before any question."""

    def version_for(self, assignment: Assignment) -> str:
        """Changes when its way of answering does, because scores from before and after do not compare."""

    async def answer(self, question: Question, assignment: Assignment) -> EvaluationResponse:
        """`pass` for yes and `fail` for no, with a score from 0 (surely no) to 1 (surely yes).

        A judge that cannot tell gives `unscored` and a reason. One that cannot be reached raises ModelError.
        """


def naming_unsupported(sentences: Sequence[str]) -> str:
    """The feedback on a claim that failed."""
    return "Not supported: " + (" | ".join(sentences) or "the answer as a whole")
