"""Reads the rows of a JSONL, JSON, YAML or CSV file, as people save them."""

import csv
import gzip
import io
import itertools
import json
import re
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from tallygate.accounting.errors import UserError
from tallygate.accounting.yaml_file import load_yaml
from tallygate.evaluators.datasets import field_names, promptfoo

_LARGEST_MEGABYTES = 256
_LARGEST_BYTES = _LARGEST_MEGABYTES * 1024 * 1024
# These hold JSON, where numbers and booleans are meant as such. In YAML, all other fields are read as text.
_TYPED_FIELDS = ("request", "messages", "tool_calls", "expected_tool_calls", "original")
# A document may have its cases under one of these keys.
_LISTS_OF_CASES = (
    "cases",
    "tests",
    "test_cases",
    "testCases",
    "goldens",
    "examples",
    "samples",
    "data",
    "rows",
    "items",
)
_START_OF_JSON_CASES = re.compile(rf'"(?:{"|".join(_LISTS_OF_CASES)})"\s*:\s*\[|\A\s*\[')
_BETWEEN_JSON_CASES = re.compile(r"[\s,]*")
_CSV_DELIMITERS = ",;\t|"
# A CSV file's header is the first line, among so many, that has enough known columns.
_HEADER_SEARCH_LINES = 50
_HEADER_KNOWN_COLUMNS = 2

# What each format's reader yields: a line number, and what stands there.
_Entries = Iterator[tuple[int, Any]]


class Row(NamedTuple):
    """One case's fields, as yet unchecked."""

    place: str
    """Such as `line 7`."""
    fields: dict[str, Any]


class _Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


def read_rows(file: Path, encoding: str | None, columns: Collection[str]) -> list[Row]:
    """Field names come back in lower case with underscores. `columns` are the names by which a header is known."""
    read = _reader_for(file, columns)
    text = _text_of(file, encoding)
    try:
        return [_row(f"line {line}", entry) for line, entry in read(text)]
    except (UserError, yaml.YAMLError) as error:
        raise UserError(f"{file}: {error}") from None
    except RecursionError:
        raise UserError(f"{file}: a value nests too deeply") from None


def _reader_for(file: Path, columns: Collection[str]) -> Callable[[str], _Entries]:
    match Path(file.name.lower().removesuffix(".gz")).suffix:
        case ".jsonl" | ".ndjson":
            return _read_jsonl
        case ".json":
            return _read_json
        case ".yaml" | ".yml":
            return _read_yaml
        case ".csv" | ".tsv":
            return lambda text: _read_csv(text, columns)
        case _:
            raise UserError(f"{file}: the name does not tell the format; end it in .jsonl, .json, .yaml or .csv")


def _bytes_of(file: Path) -> bytes:
    try:
        with gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb") as stream:
            content = stream.read(_LARGEST_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{file} is not a whole gzip file: {error}") from None
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}") from error
    if len(content) > _LARGEST_BYTES:
        raise UserError(f"{file} is larger than {_LARGEST_MEGABYTES} MB; split it")
    return content


def _text_of(file: Path, encoding: str | None) -> str:
    try:
        text = io.TextIOWrapper(io.BytesIO(_bytes_of(file)), encoding or "utf-8").read()
        return text.removeprefix("\N{BYTE ORDER MARK}")
    except LookupError:
        raise UserError(f"there is no encoding {encoding!r}; try gb18030, cp1252 or utf-16") from None
    except UnicodeError as error:
        line = 1
        if isinstance(error, UnicodeDecodeError):
            line += error.object.count(b"\n", 0, error.start)
        advice = "pass --encoding, such as gb18030, cp1252 or utf-16"
        raise UserError(f"{file}: line {line}: this is not {encoding or 'UTF-8'} text; {advice}") from None


def _row(place: str, entry: Any) -> Row:
    if not isinstance(entry, dict):
        raise UserError(f"{place}: a case must be an object with fields such as id and question")
    names = [_field_name(name) for name in entry]
    _check_unique(place, names)
    return Row(place, dict(zip(names, entry.values(), strict=True)))


def _field_name(written: object) -> str:
    return re.sub(r"[\s\-]+", "_", str(written).strip().lower())


def _check_unique(place: str, names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise UserError(f"{place}: the field {name} appears twice")


def _cases_in(document: Any) -> list[Any]:
    """A document is a list of cases, an object that has such a list or a column for each field, or one case alone."""
    cases = _cases_in_object(document) if isinstance(document, dict) else document
    if not isinstance(cases, list):
        raise UserError("line 1: the file must be a list of cases, or have them under `cases`")
    return cases


def _cases_in_object(document: dict[Any, Any]) -> Any:
    if "cases" in document:
        return document["cases"]
    asked = [value for name, value in document.items() if field_names.is_known(_field_name(name), ["question"])]
    if asked:
        return _rows_of_columns(document) if _is_column(asked[0]) else [document]
    if "tests" in document:
        return promptfoo.tests_in(document)
    lists = (document[key] for key in _LISTS_OF_CASES if isinstance(document.get(key), list))
    return [document] if "messages" in document else next(lists, [document])


def _is_column(questions: Any) -> bool:
    """A list of questions, as Ragas takes them, or questions by their row numbers, as pandas writes them."""
    if isinstance(questions, dict):
        return all(str(number).isdecimal() for number in questions)
    return isinstance(questions, list) and all(isinstance(question, str) for question in questions)


def _rows_of_columns(document: dict[Any, Any]) -> list[dict[Any, Any]]:
    columns = {name: column for name, column in document.items() if isinstance(column, dict | list)}
    cells = [list(column.values()) if isinstance(column, dict) else column for column in columns.values()]
    if len({len(column) for column in cells}) > 1:
        raise UserError(f"line 1: the lists {', '.join(map(str, columns))} must be equally long")
    return [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)]


def _parse_json(text: str, first_line: int) -> Any:
    def checked_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        _check_unique(f"line {first_line} or after", [name for name, _ in pairs])
        return dict(pairs)

    try:
        return json.loads(text, object_pairs_hook=checked_object)
    except json.JSONDecodeError as error:
        advice = "a .jsonl file has one whole object on each line, and a .json file has one list"
        raise UserError(f"line {first_line + error.lineno - 1}: not JSON ({error.msg}); {advice}") from None


def _read_jsonl(text: str) -> _Entries:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            yield number, _parse_json(line, number)


def _read_json(text: str) -> _Entries:
    # Hugging Face's `to_json` writes one object on each line, whatever the file is called.
    if re.match(r"\s*\{[^\n]*\}\s*\n\{", text):
        yield from _read_jsonl(text)
    elif text.strip():
        cases = _cases_in(_parse_json(text, 1))
        yield from zip(_lines_of_json_cases(text), cases, strict=False)


def _lines_of_json_cases(text: str) -> Iterator[int]:
    """The line on which each case begins, which the parser does not tell. Past the last, that line is repeated."""
    opening = _START_OF_JSON_CASES.search(text)
    position = opening.end() if opening else len(text)
    decoder = json.JSONDecoder()
    line = 1
    counted_to = 0
    while True:
        gap = _BETWEEN_JSON_CASES.match(text, position)
        start = gap.end() if gap else position
        with suppress(ValueError):
            _, position = decoder.raw_decode(text, start)
            line += text.count("\n", counted_to, start)
            counted_to = start
        yield line


def _read_yaml(text: str) -> _Entries:
    typed_cases = _cases_in(load_yaml(text) or [])
    # Read again with every value as text: `answer: No` is not false, and `id: 010` is not 8.
    text_cases = _cases_in(yaml.load(text, yaml.BaseLoader) or [])
    for line, typed, as_text in zip(_lines_of_yaml_cases(text), typed_cases, text_cases, strict=False):
        yield line, _as_written(typed, as_text)


def _as_written(typed: Any, as_text: Any) -> Any:
    """A YAML case with its values as text, except for nulls and for the fields that hold JSON."""
    if not isinstance(typed, dict):
        return typed
    case = {}
    for name, value in typed.items():
        is_conversation = isinstance(value, list) and field_names.is_known(_field_name(name), ["question"])
        keeps_type = value is None or is_conversation or field_names.is_known(_field_name(name), _TYPED_FIELDS)
        case[name] = value if keeps_type else as_text.get(name, value)
    return case


def _lines_of_yaml_cases(text: str) -> Iterable[int]:
    node = yaml.compose(text, yaml.SafeLoader)
    if isinstance(node, yaml.MappingNode):
        node = next((value for key, value in node.value if _holds_cases(key, value)), None)
    if node is None:  # The file is empty, is one case alone, or has a list for each field.
        return itertools.repeat(1)
    return [case.start_mark.line + 1 for case in node.value]


def _holds_cases(key: yaml.Node, value: yaml.Node) -> bool:
    return key.value in _LISTS_OF_CASES and isinstance(value, yaml.SequenceNode)


def _read_csv(text: str, columns: Collection[str]) -> _Entries:
    if not text.strip():
        return
    csv.field_size_limit(_LARGEST_BYTES)
    lines = io.StringIO(text).readlines()
    header = _find_header(lines, columns)
    _check_unique(f"line {header.line}", [name for name in header.names if name])

    reader = csv.reader(lines[header.line :], delimiter=header.delimiter, strict=True, skipinitialspace=True)
    # A row may run over several lines. This is the one on which the next row begins.
    line = header.line + 1
    try:
        for cells in reader:
            fields = _csv_fields(cells, header, line)
            repeats_header = [_field_name(cell) for cell in cells] == header.names
            is_code_fence = list(fields.values()) == ["```"]
            if fields and not repeats_header and not is_code_fence:
                yield line, fields
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f'line {line}: {error}; close each quote, and write a quote inside text as ""') from None


def _csv_fields(cells: list[str], header: _Header, line: int) -> dict[str, str]:
    """The cells that hold something and have a column name."""
    texts = [cell.strip() for cell in cells]
    if any(texts[len(header.names) :]):
        advice = f"put quotes around text with {header.delimiter!r} in it"
        raise UserError(f"line {line}: more cells than the header has; {advice}")
    return {name: text for name, text in zip(header.names, texts, strict=False) if name and text}


def _find_header(lines: list[str], columns: Collection[str]) -> _Header:
    """Titles may stand above it. It also shows which separator the file uses."""
    candidates = list(_possible_headers(lines[:_HEADER_SEARCH_LINES]))
    for header in candidates:
        if sum(field_names.is_heading(name, columns) for name in header.names) >= _HEADER_KNOWN_COLUMNS:
            return header
    # A file may have questions alone.
    for header in candidates:
        if any(field_names.is_heading(name, ["question", "messages"]) for name in header.names):
            return header
    raise UserError("line 1: no header was found; it needs columns such as question and answer")


def _possible_headers(lines: list[str]) -> Iterator[_Header]:
    for number, line in enumerate(lines, 1):
        for delimiter in _CSV_DELIMITERS:
            try:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            except csv.Error:
                continue
            is_split = len(cells) > 1 or not any(other in line for other in _CSV_DELIMITERS)
            if is_split:
                yield _Header(number, delimiter, [_field_name(cell) for cell in cells])
