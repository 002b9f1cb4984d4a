"""A run's cases as its pages show them: the question, each try's answer and verdicts, and a page of them at a time."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from tallygate.accounting.errors import UserError
from tallygate.accounting.transcript import Expectations
from tallygate.dashboard.address import Address
from tallygate.dashboard.missing_text import why_erased_from_run
from tallygate.evaluators.interface import NOT_APPLICABLE, WORST_FIRST
from tallygate.evaluators.runs.records import Attempt, Result
from tallygate.evaluators.scores import legible, reasons

PAGE_SIZE = 25
ALL = "all"


class Turn(NamedTuple):
    """One message of a case's conversation."""

    role: str
    text: str


class Finding(NamedTuple):
    """What one evaluator said of one try."""

    evaluator: str
    verdict: str
    words: str


class Try(NamedTuple):
    """One try of a case."""

    attempt: Attempt

    @property
    def verdict(self) -> str:
        is_blocked = self.attempt.unfinished == "blocked" and self.attempt.verdict != "fail"
        return "blocked" if is_blocked else self.attempt.verdict

    @property
    def text(self) -> str:
        return self.attempt.answer.text if self.attempt.answer else ""

    @property
    def tool_calls(self) -> list[str]:
        return [legible.tool_call(call) for call in self.attempt.answer.tool_calls] if self.attempt.answer else []

    @property
    def why_no_text(self) -> str | None:
        attempt = self.attempt
        if self.text or self.tool_calls:
            return None
        # Forgetting takes away the whole answer of an unfinished try.
        if attempt.is_erased and (attempt.answer or attempt.erased_by == "forget"):
            return why_erased_from_run("The answer, with any reasons that the judges gave,", attempt)
        if attempt.answer is None:
            return f"There is no answer. {attempt.why}"
        return "It was refused, with no text." if attempt.answer.refused else "The answer was empty."

    @property
    def findings(self) -> list[Finding]:
        """The worst first."""
        results = sorted(self.attempt.results.items(), key=lambda item: _rank(item[1]))
        return [_finding(name, result) for name, result in results]


class Case(NamedTuple):
    """One case in one run, or in two. `sides` has each run's tries, the worst first."""

    id: str
    mark: str
    """Its verdict, or how it changed."""
    sides: list[list[Try]]

    @classmethod
    def of(cls, case_id: str, mark: str, *sides: Sequence[Attempt]) -> "Case":
        return cls(case_id, mark, [worst_first(side) for side in sides])

    @property
    def turns(self) -> list[Turn]:
        messages = self._fullest.asked.get("messages", [])
        return [Turn(str(message.get("role") or "user"), _text_of(message)) for message in messages]

    @property
    def question(self) -> str:
        return question_of(self._fullest)

    @property
    def other_question(self) -> str | None:
        """Runs of different datasets may give one id to different questions."""
        asked = [question_of(tries[0].attempt) for tries in self.sides if tries]
        return next((question for question in asked if question and question != self.question), None)

    @property
    def why_no_question(self) -> str:
        if self._fullest.is_erased:
            return why_erased_from_run("The question", self._fullest)
        return "This run did not store the question."

    @property
    def expected(self) -> dict[str, str]:
        """What the dataset expects of the answer, by heading."""
        return legible.expected(msgspec.convert(self._fullest.expected, Expectations))

    @property
    def _fullest(self) -> Attempt:
        """A try that still has its question, if any has."""
        attempts = [each.attempt for tries in self.sides for each in tries]
        return next((attempt for attempt in attempts if attempt.asked), attempts[0])


class Sheet(NamedTuple):
    """The cases that the URL asks for."""

    cases: Sequence[Case]
    tabs: dict[str, int]
    """How many cases each choice of `show` has."""
    tab: str
    number: int
    pages: int
    is_whole: bool = False
    """Whether this is one case by itself, of which nothing is left out."""


def sheet(address: Address, cases: Sequence[Case], groups: Mapping[str, Sequence[str]], default: str) -> Sheet:
    """`groups` has the marks that each choice of `show` takes. A case that is not there gives an empty sheet."""
    if (case_id := address.get("case")) is not None:
        return Sheet([case for case in cases if case.id == case_id], {}, default, 1, 1, is_whole=True)
    tab = address.get("show") or default
    if tab not in groups:
        raise UserError(f"show cannot be {tab!r}; use {', '.join(groups)}")
    counts = Counter(case.mark for case in cases)
    sizes = {name: sum(counts[mark] for mark in marks) for name, marks in groups.items()}
    chosen = [case for case in cases if case.mark in groups[tab]]
    pages = max(1, -(-len(chosen) // PAGE_SIZE))
    numbers = {str(number): number for number in range(1, pages + 1)}
    number = numbers.get(address.get("page") or "1")
    if number is None:
        raise UserError(f"there is no such page of cases; the last is {pages}")
    tabs = {name: size for name, size in sizes.items() if size or name in (tab, default)}
    return Sheet(chosen[(number - 1) * PAGE_SIZE : number * PAGE_SIZE], tabs, tab, number, pages)


def worst_first(tries: Sequence[Attempt]) -> list[Try]:
    return [Try(attempt) for attempt in sorted(tries, key=lambda attempt: WORST_FIRST.index(attempt.verdict))]


def question_of(attempt: Attempt) -> str:
    """The case's own, or else the last thing that the user said."""
    if question := attempt.asked.get("question"):
        return str(question)
    messages = attempt.asked.get("messages", [])
    of_user = [message for message in messages if message.get("role") == "user"] or messages
    return _text_of(of_user[-1]) if of_user else ""


def _text_of(message: Mapping[str, Any]) -> str:
    content = message.get("content")
    parts = content if isinstance(content, list) else [content]
    return "\n".join(_part_text(part) for part in [*parts, message.get("tool_calls")] if part) or _in_words(message)


def _part_text(part: Any) -> str:
    if isinstance(part, dict) and isinstance(part.get("text"), str):
        return str(part["text"])
    is_media = isinstance(part, dict) and any(kind in str(part.get("type")) for kind in ("image", "audio", "file"))
    return f"[{part['type']}]" if is_media else _in_words(part)


def _in_words(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _rank(result: Result) -> tuple[bool, int]:
    return result.reason == NOT_APPLICABLE, WORST_FIRST.index(result.verdict)


def _finding(evaluator: str, result: Result) -> Finding:
    verdict = NOT_APPLICABLE if result.reason == NOT_APPLICABLE else result.verdict
    return Finding(evaluator, verdict, result.feedback or (reasons.in_words(result.reason) if result.reason else ""))
