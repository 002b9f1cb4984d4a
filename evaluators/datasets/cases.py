"""A test case, and a dataset of them."""

import json
import logging
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

import pydantic
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from tallygate.accounting.errors import UserError
from tallygate.accounting.settings import AnyCase
from tallygate.accounting.transcript import Document, Expectations, ToolCall
from tallygate.evaluators.datasets import cells, field_names, literals, other_tools, tool_calls
from tallygate.evaluators.datasets.files import Row, read_rows
from tallygate.evaluators.interface import EvaluationRequest, version_of

_MADE_UP_ID = re.compile(r"case-[0-9a-f]{8}(-\d+)?")
_LABELS = {"fact_check": "supported", "relevancy": "relevant", "correctness": "correct", "refusal": "refused"}
log = logging.getLogger(__name__)


class _Fields(BaseModel):
    """Where text is wanted a number will do, as in `id: 7`."""

    model_config = ConfigDict(coerce_numbers_to_str=True, frozen=True)


class _Passage(_Fields):
    id: str | None = None
    text: str

    def as_document(self) -> Document:
        return Document(id=self.id, text=self.text)


class _Call(_Fields):
    name: str
    arguments: str

    def as_tool_call(self) -> ToolCall:
        return ToolCall(self.name, self.arguments)


_MayBeJson = BeforeValidator(literals.parsed)
_Truth = Annotated[bool, BeforeValidator(cells.truth)]
_Names = Annotated[list[str], BeforeValidator(cells.names)]
_Phrases = Annotated[list[str], BeforeValidator(cells.phrases)]
_Pairs = Annotated[dict[str, str], BeforeValidator(cells.pairs)]
_Passages = Annotated[list[_Passage], BeforeValidator(cells.passages)]
_Calls = Annotated[list[_Call], BeforeValidator(tool_calls.read)]


class Original(_Fields):
    """What the case's own answer cost, when it was real traffic."""

    model: str | None = None
    cost: Annotated[str, Field(pattern=r"^\d+(\.\d+)?$")] | None = None
    currency: str | None = None
    latency_ms: float | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    price_incomplete: bool = False
    path: str | None = None
    """Where a replay needs it, as Vertex's holds the project and the location."""


class Case(_Fields):
    """One row of a dataset: what to ask, what is expected of the answer, and perhaps an answer already given."""

    id: str = Field(max_length=200)
    question: str | None = None
    messages: Annotated[list[dict[str, Any]], _MayBeJson] = []
    context: _Passages | None = None
    answer: str | None = None
    tool_calls: _Calls = []
    expected_sources: _Names = []
    expects_citation: _Truth = False
    expect_refusal: _Truth = False
    must_not_contain: _Phrases = []
    forbidden_tools: _Names = []
    expected_tool_calls: _Calls | None = None
    reference: str | None = None
    headers: _Pairs = {}
    tags: _Pairs = {}
    api: Annotated[Literal["chat", "completions", "responses", "messages", "gemini", "ollama", "bedrock"], AnyCase] = (
        "chat"
    )
    request: Annotated[dict[str, Any], _MayBeJson] = {}
    original: Annotated[Original, _MayBeJson] | None = None

    @model_validator(mode="after")
    def _can_be_asked(self) -> Self:
        if not self.question and not self.messages:
            raise ValueError("a case needs a question or messages; name one field `question`")
        for name, value in self.headers.items():
            if not re.fullmatch(r"[\w-]+", name, re.ASCII) or not value.isprintable():
                raise ValueError(f"the header {name!r} cannot be sent; write headers as name=value, on one line")
        return self

    def documents(self) -> tuple[Document, ...] | None:
        """None if the case does not say, so that the context is looked for in its messages."""
        if self.context is None:
            return None
        return tuple(passage.as_document() for passage in self.context)

    def own_tool_calls(self) -> tuple[ToolCall, ...]:
        return tuple(call.as_tool_call() for call in self.tool_calls)

    def expectations(self) -> Expectations:
        expected_calls = None
        if self.expected_tool_calls is not None:
            expected_calls = tuple(call.as_tool_call() for call in self.expected_tool_calls)
        return Expectations(
            expected_sources=tuple(self.expected_sources),
            expects_citation=self.expects_citation,
            expect_refusal=self.expect_refusal,
            must_not_contain=tuple(self.must_not_contain),
            forbidden_tools=tuple(self.forbidden_tools),
            reference=self.reference,
            expected_tool_calls=expected_calls,
        )


class LabelledCase(_Fields):
    """An answer with the verdict that it should get, for measuring an evaluator."""

    question: str = ""
    context: _Passages = []
    answer: str
    reference: str | None = None
    supported: _Truth
    """Whether the evaluator should pass it, under whichever name the file has that."""

    def request(self, *, expect_refusal: bool = False) -> EvaluationRequest:
        return EvaluationRequest(
            user_text=self.question,
            documents=[passage.as_document() for passage in self.context],
            response=self.answer,
            expectations=Expectations(reference=self.reference, expect_refusal=expect_refusal),
        )


@dataclass(frozen=True)
class Dataset:
    name: str
    cases: list[Case]

    @property
    def version(self) -> str:
        """A hash of the content: the same cases in another format or order have the same version."""
        contents = [case.model_dump(exclude_defaults=True) for case in self.cases]
        lines = [json.dumps(content, sort_keys=True, default=str) for content in contents]
        return version_of("\n".join(sorted(lines)))


def read_dataset(file: Path, encoding: str | None = None) -> Dataset:
    rows = _own_rows(file, encoding, Case.model_fields)
    _check_names(file, rows)
    cases = []
    place_of_id: dict[str, str] = {}
    for row in _with_ids(rows):
        case = _validated(Case, file, row)
        if case.id in place_of_id:
            earlier = place_of_id[case.id]
            raise UserError(f"{file}: {row.place}: the id {case.id!r} is already used on {earlier}; ids must differ")
        place_of_id[case.id] = row.place
        cases.append(case)
    return Dataset(file.name, cases)


def is_made_up(case_id: str) -> bool:
    """Whether the dataset gave this case no id, so that its id says nothing to a person."""
    return bool(_MADE_UP_ID.fullmatch(case_id))


def _own_rows(file: Path, encoding: str | None, fields: Collection[str]) -> list[Row]:
    """The file's rows with their fields under these names, whichever tool it was written for."""
    rows = []
    for row in read_rows(file, encoding, fields):
        try:
            rows.append(Row(row.place, other_tools.translated(row.fields, fields)))
        except ValueError as error:
            raise UserError(f"{file}: {row.place}: {error}") from None
    return rows


def _with_ids(rows: list[Row]) -> list[Row]:
    """A missing id is made from what is asked, so that it stays the same when rows are added, moved or answered."""
    times_asked: Counter[str] = Counter()
    identified = []
    for row in rows:
        fields = row.fields
        if "id" not in fields:
            asked = json.dumps(fields.get("question") or fields.get("messages"), sort_keys=True, default=str)
            times_asked[asked] += 1
            suffix = f"-{times_asked[asked]}" if times_asked[asked] > 1 else ""
            fields = fields | {"id": f"case-{version_of(asked)[:8]}{suffix}"}
        identified.append(Row(row.place, fields))
    return identified


def read_labelled(file: Path, encoding: str | None = None, evaluator: str = "fact_check") -> list[LabelledCase]:
    """A file may have labels for several evaluators. Fields that are not needed are ignored."""
    rows = _own_rows(file, encoding, [*dict.fromkeys([*LabelledCase.model_fields, *_LABELS.values()])])
    label = _label_for(evaluator, file, rows)
    return [_labelled(file, row, label) for row in rows]


def _label_for(evaluator: str, file: Path, rows: list[Row]) -> str:
    """The evaluator's own label, or else `supported`, which stands for any evaluator's pass."""
    found = [label for label in _LABELS.values() if any(label in row.fields for row in rows)]
    own = _LABELS.get(evaluator)
    if own and (own in found or not found):
        return own
    if "supported" in found or not found:
        return "supported"
    if own is None and len(found) == 1:
        return found[0]
    meant = " or ".join(name for name, label in _LABELS.items() if label in found)
    raise UserError(f"{file} has no label `{own or 'supported'}`, but has `{found[0]}`; pass --evaluator {meant}")


def _labelled(file: Path, row: Row, label: str) -> LabelledCase:
    fields = row.fields | {"supported": row.fields.get(label)}
    try:
        return _validated(LabelledCase, file, Row(row.place, fields))
    except UserError as error:
        raise UserError(str(error).replace(": supported: ", f": {label}: ")) from None


_Model = TypeVar("_Model", bound=BaseModel)


def _validated(kind: type[_Model], file: Path, row: Row) -> _Model:
    given = {name: value for name, value in row.fields.items() if not _is_left_out(name, value)}
    try:
        return kind.model_validate(given)
    except pydantic.ValidationError as failure:
        raise UserError(f"{file}: {row.place}: {_first_fault(failure)}") from None


def _is_left_out(name: str, value: Any) -> bool:
    # An answer may really be empty. Any other blank is a field left out.
    return value is None or (value == "" and name != "answer")


def _first_fault(failure: pydantic.ValidationError) -> str:
    error = failure.errors()[0]
    if error["type"] == "missing":
        message = "it is missing"
    elif error["type"] == "bool_parsing":
        message = f"{error['input']!r} is neither true nor false"
    else:
        message = error["msg"].removeprefix("Value error, ")
    field = ".".join(str(part) for part in error["loc"])
    return f"{field}: {message}" if field else message


def _check_names(file: Path, rows: list[Row]) -> None:
    """A misspelt expectation would silently check nothing. Other columns are people's notes."""
    # Backwards, so that each name ends up with the first place that has it.
    unknown = {name: row.place for row in reversed(rows) for name in row.fields if name not in Case.model_fields}
    for name, place in unknown.items():
        if meant := field_names.meant_by(name, Case.model_fields):
            raise UserError(f"{file}: {place}: unknown field {name}; did you mean {meant}?")
    if unknown:
        log.warning("%s: these fields are not used: %s", file, ", ".join(repr(name) for name in sorted(unknown)))
