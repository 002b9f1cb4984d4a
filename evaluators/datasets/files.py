"""Reads the rows of a JSONL, JSON, YAML or CSV file, as people save them."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from tallygate.accounting.errors import UserError
from tallygate.accounting.yaml_file import load_yaml

_LARGEST_BYTES = 256 << 20
_TYPED_FIELDS = ("request", "messages", "tool_calls", "expected_tool_calls", "original")


class Row(NamedTuple):
    place: str
    """Such as `line 7`."""
    fields: dict[str, Any]


def read_rows(file: Path, encoding: str | None, columns: Collection[str]) -> list[Row]:
    """Field names come back in lower case with underscores. `columns` are the names by which a header is known."""
    readers = {".jsonl": _jsonl, ".ndjson": _jsonl, ".json": _json, ".yaml": _yaml, ".yml": _yaml}
    suffix = file.suffix.lower()
    if suffix not in (*readers, ".csv", ".tsv"):
        raise UserError(f"{file}: the name does not tell the format; end it in .jsonl, .json, .yaml or .csv")
    text = _text_of(file, encoding)
    try:
        found = readers[suffix](text) if suffix in readers else _csv(text, columns)
        return [Row(place, _named(place, fields)) for place, fields in found]
    except (UserError, yaml.YAMLError) as error:
        raise UserError(f"{file}: {error}") from None
    except RecursionError:
        raise UserError(f"{file}: a value nests too deeply") from None


def _text_of(file: Path, encoding: str | None) -> str:
    try:
        if file.stat().st_size > _LARGEST_BYTES:
            raise UserError(f"{file} is larger than {_LARGEST_BYTES >> 20} MB; split it")
        return file.read_text(encoding or "utf-8").removeprefix("\ufeff")
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}") from error
    except LookupError:
        raise UserError(f"there is no encoding {encoding!r}; try gb18030, cp1252 or utf-16") from None
    except UnicodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1 if isinstance(error, UnicodeDecodeError) else 1
        mend = "pass --encoding, such as gb18030, cp1252 or utf-16"
        raise UserError(f"{file}: line {line}: this is not {encoding or 'UTF-8'} text; {mend}") from None


def _name(text: object) -> str:
    return re.sub(r"[\s\-]+", "_", str(text).strip().lower())


def _named(place: str, fields: Any) -> dict[str, Any]:
    if not isinstance(fields, dict):
        raise UserError(f"{place}: a case must be an object with fields such as id and question")
    return _unique(place, [(_name(name), value) for name, value in fields.items()])


def _unique(place: str, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        names = [name for name, _ in pairs]
        raise UserError(f"{place}: the field {next(n for n in names if names.count(n) > 1)} appears twice")
    return fields


def _parsed_json(text: str, first_line: int) -> Any:
    try:
        return json.loads(text, object_pairs_hook=lambda pairs: _unique(f"line {first_line} or after", pairs))
    except json.JSONDecodeError as error:
        mend = "a .jsonl file has one whole object on each line, and a .json file has one list"
        raise UserError(f"line {first_line + error.lineno - 1}: not JSON ({error.msg}); {mend}") from None


def _jsonl(text: str) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            yield f"line {number}", _parsed_json(line, number)


def _json(text: str) -> Iterator[tuple[str, Any]]:
    cases = _cases_in(_parsed_json(text, 1) if text.strip() else [])
    position, line = re.search(r'"cases"\s*:\s*\[|\A\s*\[|\Z', text).end(), 1  # type: ignore[union-attr]
    counted, decoder, gap = 0, json.JSONDecoder(), re.compile(r"[\s,]*")
    for case in cases:
        with suppress(ValueError):
            start = gap.match(text, position).end()  # type: ignore[union-attr]
            position = decoder.raw_decode(text, start)[1]
            line, counted = line + text.count("\n", counted, start), start
        yield f"line {line}", case


def _yaml(text: str) -> Iterator[tuple[str, Any]]:
    typed = _cases_in(load_yaml(text) or [])
    # Read again with every value as text: `answer: No` is not false, and `id: 010` is not 8.
    as_text = _cases_in(yaml.load(text, yaml.BaseLoader) or [])
    root = yaml.compose(text, yaml.SafeLoader)
    if isinstance(root, yaml.MappingNode):
        root = next((value for key, value in root.value if key.value == "cases"), None)
    lines = [node.start_mark.line + 1 for node in root.value] if root else [1]
    for line, case, spelt in zip(lines, typed, as_text, strict=False):
        if isinstance(case, dict):
            kept_typed = [name for name, value in case.items() if value is None or _name(name) in _TYPED_FIELDS]
            case = {name: value if name in kept_typed else spelt.get(name, value) for name, value in case.items()}
        yield f"line {line}", case


def _cases_in(document: Any) -> list[Any]:
    cases = document.get("cases", [document]) if isinstance(document, dict) else document
    if not isinstance(cases, list):
        raise UserError("line 1: the file must be a list of cases, or have them under `cases`")
    return cases


def _csv(text: str, columns: Collection[str]) -> Iterator[tuple[str, Any]]:
    csv.field_size_limit(_LARGEST_BYTES)
    lines = io.StringIO(text).readlines()
    if not text.strip():
        return
    skipped, delimiter, header = _find_header(lines, columns)
    _unique(f"line {skipped + 1}", [(name, None) for name in header if name])
    reader = csv.reader(lines[skipped + 1 :], delimiter=delimiter, strict=True, skipinitialspace=True)
    place = f"line {skipped + 2}"
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise UserError(
                    f"{place}: more cells than the header has; put quotes around text with {delimiter!r} in it"
                )
            fields = {name: cell.strip() for name, cell in zip(header, cells, strict=False) if name and cell.strip()}
            if fields and list(map(_name, cells)) != header:
                yield place, fields
            place = f"line {skipped + reader.line_num + 2}"
    except csv.Error as error:
        raise UserError(f'{place}: {error}; close each quote, and write a quote inside text as ""') from None


def _find_header(lines: list[str], columns: Collection[str]) -> tuple[int, str, list[str]]:
    """Titles may stand above it. It also shows which separator the file uses."""
    for number, line in enumerate(lines[:50]):
        for delimiter in ",;\t|":
            with suppress(csv.Error):
                names = [
                    _name(cell) for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                ]
                if sum(name in columns for name in names) >= 2:
                    return number, delimiter, names
    raise UserError("line 1: no header was found; it needs columns such as id and question")
