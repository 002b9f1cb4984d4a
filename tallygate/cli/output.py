"""Data goes to stdout, as a table, JSON or CSV. Everything else goes to stderr."""

import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click
import msgspec
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tallygate.accounting.reports.spreadsheet import write_csv

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_NARROWEST_NAME = 10


def note(message: str) -> None:
    click.echo(plain_lines(message), err=True)


def plain(text: object) -> str:
    """Users' text must not move the cursor or retitle the terminal."""
    return _CONTROL.sub(" ", str(text))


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
    console, names = Console(highlight=False), set(names)
    body, totals = (
        [[_cell(cell, at in names) for at, cell in enumerate(row)] for row in part] for part in (rows, footers)
    )
    widths = [
        max(cell_len(line) for cell in (heading, *(row[at] for row in body + totals)) for line in cell.split("\n"))
        for at, heading in enumerate(headings)
    ]
    shown = list(range(len(headings)))

    def needed(name_width: int) -> int:
        return sum(2 + (min(widths[at], name_width) if at in names else widths[at]) for at in shown) - 2

    for heading in dispensable:
        if needed(24) > console.width and heading in headings:
            shown.remove(headings.index(heading))
    name_width = next((n for n in range(100, _NARROWEST_NAME, -1) if needed(n) <= console.width), _NARROWEST_NAME)
    console.width = max(console.width, needed(name_width))
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for at in shown:
        width = min(widths[at], name_width) if at in names else widths[at]
        table.add_column(
            Text(plain_lines(headings[at])), justify="left" if at in names else "right", overflow="fold", width=width
        )
    for row in body:
        table.add_row(*(Text(row[at]) for at in shown), end_section=bool(totals) and row is body[-1])
    for row in totals:
        table.add_row(*(Text(row[at]) for at in shown), style="bold")
    console.print(table)


def plain_lines(text: str) -> str:
    return "\n".join(map(plain, text.split("\n")))


def _cell(value: object, is_name: bool) -> str:
    return plain(value) if is_name else plain_lines(str(value))


def print_facts(facts: Iterable[tuple[str, str]]) -> None:
    width = shutil.get_terminal_size().columns
    for label, text in facts:
        click.echo(
            textwrap.fill(
                plain(text), width, initial_indent=f"{label:12}", subsequent_indent=" " * 12, break_on_hyphens=False
            )
        )
