"""Data goes to stdout, as a table, JSON or CSV. Everything else goes to stderr."""

import re
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import click
import msgspec
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tallygate.accounting.reports.spreadsheet import write_csv

# Control characters, and the marks that turn the direction of text around.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# Widths in terminal cells. A column of names is folded to fit, and `dispensable` ones go to keep it comfortable.
_WIDEST_NAME = 100
_COMFORTABLE_NAME = 24
_NARROWEST_NAME = 10
_COLUMN_GAP = 2
_LABEL_WIDTH = 12
_Item = TypeVar("_Item")


class _Column(NamedTuple):
    heading: str
    position: int
    is_name: bool
    full_width: int

    def width(self, name_width: int) -> int:
        return min(self.full_width, name_width) if self.is_name else self.full_width


def note(message: str) -> None:
    click.echo(plain_lines(message), err=True)


def note_if_any(message: str | None) -> None:
    if message:
        note(message)


@contextmanager
def limited(fetch: Callable[[int], Iterable[_Item]], limit: int) -> Iterator[Iterable[_Item]]:
    """Gives the items of a listing under --limit. Once they are printed, it says so if there were more."""
    items = iter(fetch(limit + 1 if limit else 0))
    yield islice(items, limit or None)
    if list(items):
        sys.stdout.flush()
        note(f"More match than the {limit:,} listed; pass --limit 0 for all.")


def plain(text: object) -> str:
    """Users' text must not move the cursor or retitle the terminal."""
    return _CONTROL.sub(" ", str(text))


def plain_lines(text: str) -> str:
    """As `plain`, but line breaks stay."""
    return "\n".join(map(plain, text.split("\n")))


def print_json(value: Any) -> None:
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def print_records(form: str, columns: Sequence[str], records: Iterable[Mapping[str, Any]]) -> None:
    """JSON or CSV, one record at a time."""
    if form == "csv":
        write_csv(sys.stdout, columns, records)
        return
    separator = b"\n"
    sys.stdout.buffer.write(b"[")
    for record in records:
        sys.stdout.buffer.write(separator + msgspec.json.encode(record))
        separator = b",\n"
    sys.stdout.buffer.write(b"\n]\n")


def print_table(
    headings: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    names: Iterable[int] = (0,),
    footers: Iterable[Sequence[object]] = (),
    dispensable: Sequence[str] = (),
) -> None:
    """The columns at `names` hold text and may fold. A figure is never cut: `dispensable` columns go first."""
    names = set(names)
    body = [_cells(row, names) for row in rows]
    totals = [_cells(row, names) for row in footers]
    columns = []
    for position, heading in enumerate(headings):
        cells = [heading, *(row[position] for row in body + totals)]
        full_width = max(cell_len(line) for cell in cells for line in cell.split("\n"))
        columns.append(_Column(heading, position, position in names, full_width))

    console = Console(highlight=False)
    columns, name_width = _fitted(columns, dispensable, console.width)
    console.width = max(console.width, _table_width(columns, name_width))

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for column in columns:
        table.add_column(
            Text(plain_lines(column.heading)),
            justify="left" if column.is_name else "right",
            overflow="fold",
            width=column.width(name_width),
        )
    for row in body:
        table.add_row(*(Text(row[column.position]) for column in columns))
    if totals:
        table.add_section()
    for row in totals:
        table.add_row(*(Text(row[column.position]) for column in columns), style="bold")
    console.print(table)


def _cells(row: Sequence[object], names: set[int]) -> list[str]:
    """Names come from users, and are kept to one line. Figures are ours, and may have two."""
    return [plain(value) if position in names else plain_lines(str(value)) for position, value in enumerate(row)]


def _fitted(columns: list[_Column], dispensable: Sequence[str], room: int) -> tuple[list[_Column], int]:
    """The columns to show, and how wide those of names may be."""
    for heading in dispensable:
        if _table_width(columns, _COMFORTABLE_NAME) > room:
            columns = [column for column in columns if column.heading != heading]
    name_width = _WIDEST_NAME
    while name_width > _NARROWEST_NAME and _table_width(columns, name_width) > room:
        name_width -= 1
    return columns, name_width


def _table_width(columns: Sequence[_Column], name_width: int) -> int:
    return sum(column.width(name_width) for column in columns) + _COLUMN_GAP * (len(columns) - 1)


def print_facts(facts: Iterable[tuple[str, str]]) -> None:
    """Each label, with its text wrapped beside it."""
    width = shutil.get_terminal_size().columns
    for label, text in facts:
        wrapped = textwrap.fill(
            plain(text),
            width,
            initial_indent=label.ljust(_LABEL_WIDTH),
            subsequent_indent=" " * _LABEL_WIDTH,
            break_on_hyphens=False,
        )
        click.echo(wrapped)


def print_passage(heading: str, text: str) -> None:
    """The text is indented, so that none of it can pass for a heading."""
    click.echo(f"\n{plain(heading)}:")
    for line in text.splitlines():
        click.echo(f"  {plain(line)}")
