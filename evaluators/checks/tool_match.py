"""Checks one step of an agent against the step that was recorded."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from tallygate.accounting.transcript import ToolCall
from tallygate.evaluators.interface import EvaluationRequest, EvaluationResponse
from tallygate.evaluators.text import one_or_more

ANY_ARGUMENTS = "*"


class ToolMatch:
    """The same tools with equivalent arguments, in any order."""

    name = "tool_match"

    def __init__(self, *, ignore: Sequence[str] = ()) -> None:
        """`ignore` names arguments that may differ, such as a free-text query."""
        self._ignore = set(one_or_more(ignore))

    async def evaluate(self, request: EvaluationRequest) -> EvaluationResponse:
        expected = request.expectations.expected_tool_calls
        if expected is None or request.expectations.expect_refusal:
            return EvaluationResponse.not_applicable("No tool calls are given to compare with.")

        wanted = Counter(self._as_text(call) for call in expected)
        made = self._made(request.tool_calls, wanted)
        missing = list((wanted - made).elements())
        extra = list((made - wanted).elements())
        metadata = {"missing": missing, "extra": extra}
        if not missing and not extra:
            return EvaluationResponse("pass", 1.0, "The tool calls match.", metadata)

        faults = []
        if missing:
            faults.append(f"Missing: {', '.join(missing)}.")
        if extra:
            faults.append(f"Extra: {', '.join(extra)}.")
        share_matched = (wanted & made).total() / max(wanted.total(), made.total())
        return EvaluationResponse("fail", share_matched, " ".join(faults), metadata)

    def _made(self, calls: Sequence[ToolCall], wanted: Counter[str]) -> Counter[str]:
        """A call that is not wanted as it is may stand for an expected one that takes any arguments."""
        made: Counter[str] = Counter()
        for call in calls:
            exact, loose = self._as_text(call), self._as_text(ToolCall(call.name, ANY_ARGUMENTS))
            is_spare = made[exact] >= wanted[exact] and made[loose] < wanted[loose]
            made[loose if is_spare else exact] += 1
        return made

    def _as_text(self, call: ToolCall) -> str:
        """Equivalent calls give the same text."""
        arguments = _normal(_parsed(call))
        if isinstance(arguments, dict):
            arguments = {name: value for name, value in arguments.items() if name not in self._ignore}
        return f"{call.name}({json.dumps(arguments, sort_keys=True, ensure_ascii=False)})"


def readable_arguments(call: ToolCall) -> str:
    """With JSON's escapes undone."""
    return json.dumps(_parsed(call), ensure_ascii=False)


def _parsed(call: ToolCall) -> Any:
    """Arguments that are not JSON stay as the model wrote them."""
    try:
        return json.loads(call.arguments.strip() or "{}")
    except (ValueError, RecursionError):
        return call.arguments


def _normal(value: Any) -> Any:
    """Key order, 2.0 for 2, a null for an absent argument and padding make no difference."""
    if isinstance(value, dict):
        return {name: _normal(item) for name, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_normal(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value.strip() if isinstance(value, str) else value
