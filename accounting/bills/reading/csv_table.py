"""Finds a bill's header in a CSV file, and the rows under it."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from tallygate.accounting.bills.reading.layouts import Layout, Reading, layout_of
from tallygate.accounting.errors import UserError

_SEPARATORS = ",;\t|"
_HEADER_SEARCH_LINES = 50
_SHOWN_HEADINGS = 40
_TOTAL = re.compile(r"(grand |sub-?)?totals?:?|sum:?|summe|gesamt|[合总小]计[:：]?|.* total", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    cells: dict[str, str]
    """By field; only those that hold something."""


class Table(NamedTuple):
    layout: Layout
    headings: dict[str, str]
    """By field, as the file spells them."""
    rows: list[Row]


class _Header(NamedTuple):
    line: int
    separator: str
    cells: list[str]


def read_table(text: str, readings: Sequence[Reading]) -> Table:
    """The header is the first line that fits a layout, with one of the `readings`. Titles may stand above it."""
    lines = io.StringIO(text).readlines()
    candidates = list(_possible_headers(lines[:_HEADER_SEARCH_LINES]))
    for header in candidates:
        try:
            layouts = [layout for reading in readings if (layout := layout_of(header.cells, reading))]
        except ValueError as error:
            raise UserError(f"line {header.line}: {error}") from None
        if layouts:
            layout = _only_one(layouts)
            headings = {name: header.cells[position] for name, position in layout.positions.items()}
            return Table(layout, headings, list(_rows(lines, header, layout)))
    raise _unknown_layout(candidates)


def _possible_headers(lines: list[str]) -> Iterator[_Header]:
    for number, line in enumerate(lines, 1):
        for separator in _SEPARATORS:
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                yield _Header(number, separator, [cell.strip() for cell in cells])


def _only_one(layouts: list[Layout]) -> Layout:
    upstreams = [layout.reading.upstream for layout in layouts if layout.reading.upstream]
    if len(upstreams) > 1:
        raise UserError(f"its columns fit {' and '.join(upstreams)}; say whose bill it is with --where upstream=NAME")
    return layouts[0]


def _rows(lines: list[str], header: _Header, layout: Layout) -> Iterator[Row]:
    reader = csv.reader(lines[header.line :], delimiter=header.separator, strict=True, skipinitialspace=True)
    needed = max(layout.positions[name] for name in ("day", "amount") if name in layout.positions) + 1
    line = header.line + 1
    try:
        for cells in reader:
            texts = [cell.strip() for cell in cells]
            filled = [text for text in texts if text]
            is_note = len(filled) == 1 and not filled[0][0].isdigit()
            if filled and not is_note and texts != header.cells and not _is_total(texts, layout):
                if any(texts[len(header.cells) :]):
                    raise csv.Error(f"more cells than the header has; put quotes around any with {header.separator!r}")
                if len(texts) < needed:
                    raise csv.Error("fewer cells than the header has; is the file cut short?")
                cut_to_fit = ((name, position) for name, position in layout.positions.items() if position < len(texts))
                yield Row(line, {name: texts[position] for name, position in cut_to_fit if texts[position]})
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"line {line}: {error}") from None


def _is_total(texts: list[str], layout: Layout) -> bool:
    """Only where a sum's label would stand: a project or a key may be called Total, too."""
    positions = [layout.positions[name] for name in ("day", "model") if name in layout.positions]
    labels = [texts[position] for position in positions if position < len(texts)]
    if not (labels and labels[0]):
        labels = texts
    return any(map(_TOTAL.fullmatch, labels))


def _unknown_layout(candidates: list[_Header]) -> UserError:
    filled = ([cell for cell in header.cells if cell] for header in candidates)
    likeliest: list[str] = max(filled, key=len, default=[])
    if not likeliest:
        return UserError("it is empty")
    return UserError(
        f"no columns for the day and the amount were found among {', '.join(likeliest[:_SHOWN_HEADINGS])[:600]}; name "
        "them with --columns day=HEADING,model=HEADING,amount=HEADING, or once under upstreams.NAME.bill.columns"
    )
