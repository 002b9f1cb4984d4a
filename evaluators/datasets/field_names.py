"""What other tools call the fields of a case."""

import difflib
import re
from collections.abc import Collection, Iterable

# For each field, its other names. Where a row has several, the first counts.
OTHER_NAMES = {
    "id": "case_id test_id sample_id 编号",
    "question": "user_input input query prompt user_query user_question user_message input_text questions turns 问题",
    "context": (
        "retrieved_contexts retrieval_context retrieved_context contexts reference_contexts documents passages 上下文"
    ),
    "answer": (
        "actual_output response generated_answer actual_answer output_text output prediction completion 回答 答案"
    ),
    "reference": (
        "expected_output ground_truth ground_truths ideal reference_answer expected_answer expected_response "
        "reference_output correct_answer gold_answer golden_answer references expected target answers 参考答案 标准答案"
    ),
    "tool_calls": "tools_called",
    "expected_tool_calls": "reference_tool_calls expected_tools",
}
# How alike an unknown field's name must be to a known one, from 0 to 1, to be taken for a misspelling of it.
_MISSPELLING_LIKENESS = 0.8
# As in `question_id` and `contexts_count`: such a field is about another, and is no misspelling of it.
_ABOUT_A_FIELD = re.compile(r"(?:question|answer|context|reference|request|message)s?_\w+")
_LANGSMITH_COLUMN = re.compile(
    r"(?P<group>input|output|reference)(?:s?\.|(?<=put)s?_(?=question|answer|query|input|output|context|messages))"
)


def squeezed(name: str) -> str:
    """The same for `expected_output` and `expectedOutput`."""
    return name.lower().replace("_", "")


def names_for(field: str) -> list[str]:
    return [field, *OTHER_NAMES.get(field, "").split()]


def grouped(column: str) -> tuple[str, str] | None:
    """LangSmith's tables spell the field `question` of the group `inputs` as `input_question` or `inputs.question`."""
    found = _LANGSMITH_COLUMN.match(column)
    return (f"{found['group']}s", column[found.end() :]) if found else None


def is_known(column: str, fields: Iterable[str]) -> bool:
    return any(squeezed(column) == squeezed(name) for field in fields for name in names_for(field))


def is_heading(column: str, fields: Iterable[str]) -> bool:
    """Whether a table's column is one of these fields, or one of LangSmith's or promptfoo's."""
    is_of_a_tool = (
        column in ("inputs", "outputs", "item") or column.startswith("__expected") or grouped(column) is not None
    )
    return is_of_a_tool or is_known(column, fields)


def meant_by(name: str, fields: Collection[str]) -> str | None:
    """The field of which an unknown name seems to be a misspelling."""
    if is_known(name, fields) or _ABOUT_A_FIELD.fullmatch(name):
        return None
    return next(iter(difflib.get_close_matches(name, fields, n=1, cutoff=_MISSPELLING_LIKENESS)), None)
