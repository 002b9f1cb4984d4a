"""What the stores need of a database. SQL is written once, with `?` for parameters."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

Row = tuple[Any, ...]
Params = Sequence[Any]


class DatabaseUnavailable(Exception):
    """Locked, full, stopped, out of reach, read-only or not permitted: the same work may succeed later."""


class StatementRefused(Exception):
    """The database will never take this statement: bad syntax, a missing table or column, a wrong type.

    It is a fault in Tallygate or a ledger whose tables were changed, so waiting does not help.
    """


class RowRefused(Exception):
    """The database will never take this data."""


class Database(ABC):
    """Each thread gets its own connection. Write transactions run one at a time, across all processes."""

    name: str
    """For messages; it holds no password."""
    column_types: dict[str, str]

    def __init__(self) -> None:
        self._thread = threading.local()

    @abstractmethod
    def query(self, sql: str, params: Params = ()) -> list[Row]: ...

    @abstractmethod
    def stream(self, sql: str, params: Params = ()) -> Iterator[Row]:
        """The rows of a large result, in flat memory."""

    @abstractmethod
    def execute(self, sql: str, params: Params = ()) -> int:
        """Returns the number of rows changed."""

    @abstractmethod
    def insert(self, table: str, columns: Sequence[str], rows: Sequence[Row], on_conflict: str = "") -> None: ...

    @abstractmethod
    def transaction(self, wait: float = 5) -> AbstractContextManager[None]:
        """Holds the write lock, waiting for it at most `wait` seconds."""

    @abstractmethod
    def has_table(self, table: str) -> bool: ...

    @abstractmethod
    def json_field(self, column: str, field: str) -> tuple[str, Params]:
        """An expression for a text field of a JSON object, and its parameters."""

    @abstractmethod
    def one_of(self, column: str, values: Sequence[str]) -> tuple[str, Params]:
        """A condition for membership in a list of any length, and its parameters."""

    @abstractmethod
    def erase_deleted(self) -> None:
        """Clears deleted text from the database's own log, as far as a client can."""

    def close(self) -> None:
        """Closes this thread's connection."""
        if connection := self._thread.__dict__.pop("connection", None):
            connection.close()


def quoted(columns: Sequence[str]) -> str:
    return ", ".join(f'"{column}"' for column in columns)
