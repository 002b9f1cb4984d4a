"""A test case, and a dataset of them."""

import difflib
import hashlib
import json
import logging
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

import pydantic
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from tallygate.accounting.errors import UserError
from tallygate.accounting.settings import AnyCase
from tallygate.accounting.transcript import Document, Expectations, Message, ToolCall
from tallygate.evaluators.datasets.files import Row, read_rows
from tallygate.evaluators.interface import EvaluationRequest

_SEPARATORS = "[,;|\n，；、]"
log = logging.getLogger(__name__)


def _json_cell(value: Any) -> Any:
    """A spreadsheet's cell may hold JSON."""
    if isinstance(value, str) and re.match(r'\s*(\{\s*["}]|\[\s*["{\]]|\[[\d\s,]*\]\s*$)', value):
        try:
            return json.loads(value)
        except ValueError as error:
            raise ValueError(f"it begins like JSON, and is not: {error}") from None
    return value


def _split_at(separators: str) -> BeforeValidator:
    def split(value: Any) -> Any:
        value = _json_cell(value)
        if isinstance(value, str):
            return [item.strip() for item in re.split(separators, value) if item.strip()]
        return value if isinstance(value, list) else [value]

    return BeforeValidator(split)


def _passages(value: Any) -> Any:
    value = _json_cell(value)
    return [
        item if isinstance(item, dict) else {"text": item} for item in (value if isinstance(value, list) else [value])
    ]


def _pairs(value: Any) -> Any:
    value = _json_cell(value)
    if isinstance(value, str | list):
        items = re.split(r"[;\n]|,(?=\s*[\w-]+\s*[=:])", value) if isinstance(value, str) else map(str, value)
        parts = [[*re.split("[=:]", item, maxsplit=1), ""] for item in items if item.strip()]
        return {name.strip(): text.strip() for name, text, *_ in parts}
    return (
        {name: json.dumps(v) if isinstance(v, bool) else v for name, v in value.items()}
        if isinstance(value, dict)
        else value
    )


def _truth(value: Any) -> Any:
    words = {"是": True, "否": False, "1.0": True, "0.0": False, "pass": True, "fail": False}
    return words.get(value.strip().lower(), value.strip()) if isinstance(value, str) else value


def _tool_calls(value: Any) -> Any:
    value = _json_cell(value)
    specs = [
        call.get("function", call) if isinstance(call, dict) else {"name": call}
        for call in (value if isinstance(value, list) else [value])
    ]
    return [
        {"name": spec.get("name"), "arguments": a if isinstance(a := spec.get("arguments", ""), str) else json.dumps(a)}
        for spec in specs
    ]


Truth = Annotated[bool, BeforeValidator(_truth)]
Cell = BeforeValidator(_json_cell)


class _Fields(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, frozen=True)


class _Passage(_Fields):
    id: str | None = None
    text: str


class _Call(_Fields):
    name: str
    arguments: str


class Original(_Fields):
    """What the case's own answer cost, when it was real traffic."""

    model: str | None = None
    cost: Annotated[str, Field(pattern=r"^\d+(\.\d+)?$")] | None = None
    currency: str | None = None
    latency_ms: float | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class Case(_Fields):
    id: str = Field(max_length=200)
    question: str | None = None
    messages: Annotated[list[dict[str, Any]], Cell] = []
    context: Annotated[list[_Passage], BeforeValidator(_passages)] | None = None
    answer: str | None = None
    tool_calls: Annotated[list[_Call], BeforeValidator(_tool_calls)] = []
    expected_sources: Annotated[list[str], _split_at(_SEPARATORS)] = []
    expects_citation: Truth = False
    expect_refusal: Truth = False
    # A comma parts items, unless it is within a number such as 95,000.
    must_not_contain: Annotated[list[str], _split_at(r"[;|\n；，、]|(?<!\d),|,(?!\d{3}\b)")] = []
    forbidden_tools: Annotated[list[str], _split_at(_SEPARATORS)] = []
    expected_tool_calls: Annotated[list[_Call], BeforeValidator(_tool_calls)] | None = None
    reference: str | None = None
    headers: Annotated[dict[str, str], BeforeValidator(_pairs)] = {}
    tags: Annotated[dict[str, str], BeforeValidator(_pairs)] = {}
    api: Annotated[Literal["chat", "completions", "responses", "messages"], AnyCase] = "chat"
    request: Annotated[dict[str, Any], Cell] = {}
    original: Annotated[Original, Cell] | None = None

    @model_validator(mode="after")
    def _can_be_asked(self) -> Self:
        if not self.question and not self.messages:
            raise ValueError("a case needs a question or messages")
        for name, value in self.headers.items():
            if not re.fullmatch(r"[\w-]+", name, re.ASCII) or not value.isprintable():
                raise ValueError(f"the header {name!r} cannot be sent; write headers as name=value, on one line")
        return self

    def documents(self) -> tuple[Document, ...] | None:
        return None if self.context is None else tuple(Document(id=item.id, text=item.text) for item in self.context)

    def own_tool_calls(self) -> tuple[ToolCall, ...]:
        return tuple(ToolCall(call.name, call.arguments) for call in self.tool_calls)

    def expectations(self) -> Expectations:
        calls = self.expected_tool_calls
        return Expectations(
            expected_sources=tuple(self.expected_sources),
            expects_citation=self.expects_citation,
            expect_refusal=self.expect_refusal,
            must_not_contain=tuple(self.must_not_contain),
            forbidden_tools=tuple(self.forbidden_tools),
            reference=self.reference,
            expected_tool_calls=None if calls is None else tuple(ToolCall(call.name, call.arguments) for call in calls),
        )

    def turns(self) -> list[Message]:
        return [Message(str(message.get("role")), _text(message.get("content"))) for message in self.messages]


class LabelledCase(_Fields):
    question: str = ""
    context: Annotated[list[_Passage], BeforeValidator(_passages)] = []
    answer: str
    reference: str | None = None
    supported: Truth

    def request(self) -> EvaluationRequest:
        return EvaluationRequest(
            user_text=self.question,
            documents=[Document(id=item.id, text=item.text) for item in self.context],
            response=self.answer,
            expectations=Expectations(reference=self.reference),
        )


@dataclass(frozen=True)
class Dataset:
    name: str
    cases: list[Case]

    @property
    def version(self) -> str:
        """Of the content: the same cases in another format or order have the same version."""
        lines = sorted(
            json.dumps(case.model_dump(exclude_defaults=True), sort_keys=True, default=str) for case in self.cases
        )
        return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:12]


def read_dataset(file: Path, encoding: str | None = None) -> Dataset:
    cases = []
    places: dict[str, str] = {}
    rows = read_rows(file, encoding, Case.model_fields)
    _check_names(file, rows)
    for row in rows:
        cases.append(case := _validated(Case, file, row))
        if case.id in places:
            raise UserError(
                f"{file}: {row.place}: the id {case.id!r} is already used on {places[case.id]}; ids must differ"
            )
        places[case.id] = row.place
    return Dataset(file.name, cases)


def read_labelled(file: Path, encoding: str | None = None) -> list[LabelledCase]:
    return [_validated(LabelledCase, file, row) for row in read_rows(file, encoding, LabelledCase.model_fields)]


_Model = TypeVar("_Model", bound=BaseModel)


def _validated(kind: type[_Model], file: Path, row: Row) -> _Model:
    # An answer may really be empty. Any other blank is a field left out.
    given = {
        name: value for name, value in row.fields.items() if value is not None and (value != "" or name == "answer")
    }
    try:
        return kind.model_validate(given)
    except pydantic.ValidationError as failure:
        error = failure.errors()[0]
        cause = {"missing": "it is missing", "bool_parsing": f"{error['input']!r} is neither true nor false"}
        message = cause.get(error["type"]) or error["msg"].removeprefix("Value error, ")
        field = ".".join(map(str, error["loc"]))
        raise UserError(f"{file}: {row.place}: {f'{field}: ' if field else ''}{message}") from None


def _check_names(file: Path, rows: list[Row]) -> None:
    """A misspelt expectation would silently check nothing. Other columns are people's notes."""
    unknown = {name: row.place for row in reversed(rows) for name in row.fields if name not in Case.model_fields}
    for name, place in unknown.items():
        if close := difflib.get_close_matches(name, Case.model_fields, n=1, cutoff=0.8):
            raise UserError(f"{file}: {place}: unknown field {name}; did you mean {close[0]}?")
    if unknown:
        log.warning("%s: these fields are not used: %s", file, ", ".join(map(repr, sorted(unknown))))


def _text(content: Any) -> str:
    with suppress(TypeError):
        return content if isinstance(content, str) else "\n".join(p["text"] for p in content if "text" in p)
    return ""
