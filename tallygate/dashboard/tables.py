"""A table is records: shown through its columns, and exported exactly as CSV."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures
from tallygate.dashboard import legend

_OUTCOME_WORDS = {"upstream_error": "error", "rejected": "refused", "client_abort": "hung up"}


class Cell(NamedTuple):
    """Text, with an optional link and a smaller note beside it."""

    text: str
    link: str | None = None
    note: str | None = None
    badge: str | None = None
    """The verdict or outcome whose mark it wears."""
    bar: float | None = None
    """A share from 0 to 1, to be drawn as a bar."""


class Column(NamedTuple):
    """`show` makes its cell from a record."""

    heading: str
    show: Callable[[Record], str | Cell]
    style: Literal["name", "prose", "word", "number"] = "number"
    is_minor: bool = False
    """Left out on a phone."""


@dataclass
class Table:
    """The page has `columns` of the first `most_shown` records. `?csv=NAME` has the `fields` of all of them."""

    name: str
    fields: Sequence[str]
    records: Sequence[Record]
    columns: Sequence[Column] = ()
    most_shown: int | None = None
    summed_by: Sequence[str] | None = None
    """Its dimensions, if it is read from the running sums, which keep archived calls."""

    @cached_property
    def rows(self) -> list[list[tuple[Column, Cell]]]:
        return [
            [(column, _cell(column.show(record))) for column in self.columns]
            for record in self.records[: self.most_shown]
        ]

    def terms(self, on_a_phone: bool = False) -> list[legend.Term]:
        """What needs explaining among the figures that are shown. Names and prose are users' text, and have none."""
        columns = [column for column in self.columns if column.style == "number"]
        if on_a_phone:
            columns = [column for column in columns if not column.is_minor]
        cells = [cell for row in self.rows for column, cell in row if column in columns]
        texts = [text for cell in cells for text in (cell.text, cell.note) if text]
        return legend.of_figures(texts) + legend.of_headings(column.heading for column in columns)

    @property
    def left_out(self) -> int:
        return len(self.records) - len(self.records[: self.most_shown])


def badge(word: str) -> Cell:
    return Cell(badge_words(word), badge=word)


def badge_words(word: str) -> str:
    """An outcome or a verdict, as every page spells it."""
    return _OUTCOME_WORDS.get(word, word.replace("_", " "))


def who_cell(record: Record, *fields: str) -> str:
    """These fields of a call or a task, then its tags."""
    tags = [f"{name}={value}" for name, value in record["tags"].items()]
    return " · ".join(filter(None, [*(record[field] for field in fields), *tags]))


def tokens_cell(count: int | None, is_estimated: bool) -> str:
    mark = "~" if is_estimated and count is not None else ""
    return mark + figures.count(count)


def rate_cell(record: Record, prefix: str = "") -> Cell:
    """A pass rate with its interval, from the fields that have this prefix."""
    rate = record.get(f"{prefix}pass_rate")
    if rate is None:
        return Cell(figures.UNKNOWN)
    low = record[f"{prefix}ci_low"]
    high = record[f"{prefix}ci_high"]
    return Cell(figures.share(rate), note=f"{low:.0%}–{high:.0%}")


def _cell(shown: str | Cell) -> Cell:
    return Cell(shown) if isinstance(shown, str) else shown
