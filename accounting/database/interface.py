"""What the stores need of a database. SQL is written once, with `?` for parameters."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

Row = tuple[Any, ...]
Params = Sequence[Any]

# Seconds to wait for the write lock. A command or a migration can afford to be patient.
USUAL_WAIT = 5
PATIENT_WAIT = 60
ROWS_AT_ONCE = 2000


class DatabaseUnavailable(Exception):
    """Locked, full, stopped, out of reach, read-only or not permitted: the same work may succeed later."""


class LockNotHad(DatabaseUnavailable):
    """Another transaction kept a lock for longer than this one would wait, or each was waiting for the other."""


class DatabaseDamaged(DatabaseUnavailable):
    """The file is corrupt, or no database. Work waits as in an outage, but only a sound file in its place ends it."""


class LedgerMissing(DatabaseUnavailable):
    """The ledger's file was there when this process opened it, and is gone."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} was deleted or moved away")
        self.path = path


class StatementRefused(Exception):
    """The database will never take this statement: bad syntax, a missing table or column, a wrong type.

    It is a fault in Tallygate or a ledger whose tables were changed, so waiting does not help.
    """


class RowRefused(Exception):
    """The database will never take this data."""


class KeyTaken(RowRefused):
    """A row with this key is there. Beside other writers, it may have come since this one looked."""


def explain_refusal(error: StatementRefused | RowRefused) -> str:
    """One line for a user: the cause, a semicolon, and the mend."""
    refused = "a value" if isinstance(error, RowRefused) else "a statement"
    return (
        f"the database refused {refused}: {error}; if `tallygate doctor` finds that the ledger's tables were changed, "
        "restore them, and otherwise report this as a fault in Tallygate"
    )


class Database(ABC):
    """Each thread gets its own connection. A `transaction` runs alone across all processes; shared ones need not."""

    name: str
    """For messages; it holds no password."""
    column_types: dict[str, str]
    """This database's spelling of each `{type}` in the migrations."""
    beyond_erasing: tuple[str, ...] = ()
    """Where deleted text stays even after `rewrite_files`, in words."""
    replacements = 0
    """How often another file has taken the ledger's place since it was opened."""
    has_many_writers = False
    """Whether shared transactions really run side by side."""
    for_update = ""
    """Ends a SELECT whose rows no other writer may change until this transaction is over."""
    for_update_if_free = ""
    """The same, but it leaves out the rows that another writer has, and so never waits."""
    written_here = "1 = 1"
    """A condition that leaves out the rows that other writers have added since this transaction began."""

    def __init__(self) -> None:
        self._thread = threading.local()

    @abstractmethod
    def query(self, sql: str, params: Params = ()) -> list[Row]: ...

    @abstractmethod
    def stream(self, sql: str, params: Params = (), *, rows_at_once: int = ROWS_AT_ONCE) -> Generator[Row, None, None]:
        """The rows of a large result, of which at most `rows_at_once` are in memory."""

    @abstractmethod
    def execute(self, sql: str, params: Params = ()) -> int:
        """Returns the number of rows changed."""

    @abstractmethod
    def insert(self, table: str, columns: Sequence[str], rows: Sequence[Row], on_conflict: str = "") -> None:
        """Adds many rows at once. `on_conflict` is a whole ON CONFLICT clause."""

    @abstractmethod
    def transaction(self, wait: float = USUAL_WAIT) -> AbstractContextManager[None]:
        """Holds the write lock, waiting for it at most `wait` seconds."""

    def shared_transaction(self, wait: float = USUAL_WAIT) -> AbstractContextManager[None]:
        """One that may run beside others of its kind, where the database can, but never beside a plain `transaction`.

        Each statement sees what the others have committed by then. Use `lock` for what must not change meanwhile.
        """
        return self.transaction(wait)

    def lock(self, names: Iterable[str]) -> None:  # noqa: B027
        """In a shared transaction: waits for any other that holds one of these names, and keeps them to its end."""

    @contextmanager
    def transaction_on(self, subject: str, wait: float = USUAL_WAIT) -> Iterator[None]:
        """A shared transaction that takes turns with the others on this subject, and holds up no one else."""
        with self.shared_transaction(wait):
            self.lock([subject])
            yield

    @contextmanager
    def own_lane(self, wait: float) -> Iterator[None]:
        """In a shared transaction: sets `lane`, and from then on waits at most `wait` seconds for any lock."""
        yield

    @property
    def lane(self) -> int:
        """A small number that no other writer has now. Sums that all would add to are kept in a row for each lane."""
        return getattr(self._thread, "lane", 0)

    def outwait_lanes(self) -> None:  # noqa: B027
        """Returns when the transactions that now have a lane are over. It holds up none of them."""

    @abstractmethod
    def snapshot(self) -> AbstractContextManager[None]:
        """Makes every read inside see the books as the first one did. Writers are not held up."""

    @abstractmethod
    def has_table(self, table: str) -> bool: ...

    @abstractmethod
    def json_field(self, column: str, field: str) -> tuple[str, Params]:
        """An expression for a text field of a JSON object, and its parameters."""

    @abstractmethod
    def one_of(self, column: str, values: Sequence[str]) -> tuple[str, Params]:
        """A condition for membership in a list of any length, and its parameters."""

    @abstractmethod
    def one_of_numbers(self, column: str, values: Sequence[int]) -> tuple[str, Params]:
        """As `one_of`, for a column of integers."""

    @abstractmethod
    def by_chance(self, share: float) -> str:
        """A condition that holds for about this share of the rows, picked at random."""

    @abstractmethod
    def erase_deleted(self) -> None:
        """Clears deleted text from the database's own log, as far as a client can."""

    @abstractmethod
    def rewrite_files(self) -> str | None:
        """Leaves no trace of deleted rows in the tables' files. Writers wait. Returns what stood in the way, if any."""

    @abstractmethod
    def size_in_bytes(self) -> int: ...

    def follow_file(self) -> None:  # noqa: B027
        """Looks whether a ledger that is a file has been replaced, as every statement does. Raises LedgerMissing."""

    def leave_in_order(self) -> None:  # noqa: B027
        """For the end of a process: a ledger that is a file then holds every call without the log beside it."""

    def close(self) -> None:
        """Closes this thread's connection."""
        connection = getattr(self._thread, "connection", None)
        self._thread.connection = None
        if connection is not None:
            connection.close()


def quoted(columns: Iterable[str]) -> str:
    """Column names for a SELECT or an INSERT. Some of them, such as `user`, are reserved words."""
    return '"' + '", "'.join(columns) + '"'


def group_by_first(count: int) -> str:
    """A clause that groups by the first `count` selected columns; nothing if there are none."""
    if count == 0:
        return ""
    return "GROUP BY " + ", ".join(str(position) for position in range(1, count + 1))


def at_most(limit: int | None) -> str:
    """A LIMIT clause; nothing for None or 0, which mean all."""
    return f"LIMIT {limit:d}" if limit else ""
