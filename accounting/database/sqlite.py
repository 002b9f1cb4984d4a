"""The SQLite database."""

import re
import sqlite3
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain
from pathlib import Path

import msgspec

from tallygate.accounting.database.interface import (
    PATIENT_WAIT,
    ROWS_AT_ONCE,
    USUAL_WAIT,
    Database,
    DatabaseDamaged,
    DatabaseUnavailable,
    LedgerMissing,
    Params,
    Row,
    RowRefused,
    StatementRefused,
    quoted,
)
from tallygate.accounting.database.sqlite_files import Files, SQLiteFiles

# Many rows go in one statement, because each statement hands the GIL back and forth with the event loop.
# A few fixed sizes keep the prepared statements cached.
_ROWS_PER_STATEMENT = (256, 64, 16, 4, 1)
_SECONDS_BETWEEN_TRIES = 0.002
# The low byte of an extended result code is its primary code.
_PRIMARY_CODE_MASK = 0xFF
# Results that say something of the file, the disk or another writer. Every other one is about the statement.
_UNAVAILABLE_CODES = frozenset(
    {
        sqlite3.SQLITE_ABORT,
        sqlite3.SQLITE_BUSY,
        sqlite3.SQLITE_CANTOPEN,
        sqlite3.SQLITE_FULL,
        sqlite3.SQLITE_INTERRUPT,
        sqlite3.SQLITE_IOERR,
        sqlite3.SQLITE_LOCKED,
        sqlite3.SQLITE_NOLFS,
        sqlite3.SQLITE_PERM,
        sqlite3.SQLITE_PROTOCOL,
        sqlite3.SQLITE_READONLY,
        sqlite3.SQLITE_SCHEMA,
    }
)
_DAMAGED_CODES = frozenset({sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB})
_STRING_OR_QUOTED_NAME = re.compile(r""" '[^']*' | "(?P<name>\w+)" """, re.VERBOSE)


class SQLite(Database):
    """One file in WAL mode, which readers and a writer can use at the same time."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.name = str(path)
        self._files = SQLiteFiles(path)
        self._last_opened: Files | None = None
        self._opening = threading.Lock()
        self.column_types = {
            "serial": "INTEGER PRIMARY KEY",
            "text": "TEXT",
            "json": "TEXT",
            "int": "INTEGER",
            "real": "REAL",
            "money": "TEXT",
            "clustered": "WITHOUT ROWID",
        }

    def query(self, sql: str, params: Params = ()) -> list[Row]:
        with _translated_errors():
            return self._run(sql, params).fetchall()

    def stream(self, sql: str, params: Params = (), *, rows_at_once: int = ROWS_AT_ONCE) -> Generator[Row, None, None]:
        with _translated_errors():
            yield from self._run(sql, params)

    def execute(self, sql: str, params: Params = ()) -> int:
        with _translated_errors():
            return self._run(sql, params).rowcount

    def insert(self, table: str, columns: Sequence[str], rows: Sequence[Row], on_conflict: str = "") -> None:
        head = f"INSERT INTO {table} ({quoted(columns)})"
        if not rows:
            return
        marks_of_row = "(" + ",".join("?" * len(columns)) + ")"
        with _translated_errors():
            # Before version 3.32, a statement could have only 999 parameters.
            most_rows = self._connection().getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) // len(columns)
        done = 0
        for size in _ROWS_PER_STATEMENT:
            while size <= min(len(rows) - done, most_rows):
                marks = ",".join([marks_of_row] * size)
                values = list(chain.from_iterable(rows[done : done + size]))
                with _translated_errors():
                    _when_unlocked(self._connection(), f"{head} VALUES {marks} {on_conflict}", values)
                done += size

    @contextmanager
    def transaction(self, wait: float = USUAL_WAIT) -> Iterator[None]:
        with _translated_errors():
            connection = self._connection()
            _when_unlocked(connection, "BEGIN IMMEDIATE", wait=wait)
            try:
                yield
                connection.commit()
            finally:
                connection.rollback()
            if not self._files.are_still(self._thread.files):
                raise DatabaseUnavailable(f"{self.path} was deleted or replaced during a write")

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        # Errors of the body are not translated: they may come from another SQLite file that it writes.
        self.execute("BEGIN DEFERRED")
        try:
            yield
        finally:
            self._connection().rollback()

    def erase_deleted(self) -> None:
        self.query("PRAGMA wal_checkpoint(TRUNCATE)")

    def rewrite_files(self) -> str | None:
        # `secure_delete` misses the copies that rows leave behind when they move between pages.
        try:
            with _translated_errors():
                _when_unlocked(self._connection(), "VACUUM", wait=PATIENT_WAIT)
        except DatabaseUnavailable as error:
            return str(error)
        deadline = time.monotonic() + USUAL_WAIT
        while self.query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
            if time.monotonic() > deadline:
                return "another program is in the middle of reading the ledger"
            time.sleep(_SECONDS_BETWEEN_TRIES)
        return None

    def size_in_bytes(self) -> int:
        return self.path.stat().st_size

    def follow_file(self) -> None:
        with _translated_errors():
            self._connection()

    def leave_in_order(self) -> None:
        # SQLite does this itself only when the last connection closes, and other threads still have theirs.
        self.query("PRAGMA wal_checkpoint(PASSIVE)")

    def has_table(self, table: str) -> bool:
        return bool(self.query("SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ?", [table]))

    def json_field(self, column: str, field: str) -> tuple[str, Params]:
        if field.isprintable() and '"' not in field and "\\" not in field:
            return f"json_extract({column}, ?)", [f'$."{field}"']
        # A JSON path cannot spell these names.
        return f"(SELECT field.value FROM json_each({column}) field WHERE field.key = ?)", [field]

    def one_of(self, column: str, values: Sequence[str]) -> tuple[str, Params]:
        return f"{column} IN (SELECT value FROM json_each(?))", [msgspec.json.encode(values).decode()]

    def one_of_numbers(self, column: str, values: Sequence[int]) -> tuple[str, Params]:
        return f"{column} IN (SELECT value FROM json_each(?))", [msgspec.json.encode(values).decode()]

    def by_chance(self, share: float) -> str:
        # Its random() is any signed number of 64 bits.
        return f"random() <= {share * 2**64 - 2**63:.1f}"

    def _run(self, sql: str, params: Params) -> sqlite3.Cursor:
        return _when_unlocked(self._connection(), _with_strict_names(sql), params)

    def _connection(self) -> sqlite3.Connection:
        """This thread's. Outside a transaction, it is always to the file that now has the ledger's name."""
        connection: sqlite3.Connection | None = getattr(self._thread, "connection", None)
        try:
            if connection is not None:
                if connection.in_transaction or self._files.are_still(self._thread.files):
                    return connection
                self._files.let_go(connection, self._thread.files)
                self._forget_log(self._thread.files)
                self.close()
            return self._connect()
        except OSError as error:
            raise DatabaseUnavailable(f"{self.path}: {error.strerror}") from error

    def _forget_log(self, removed: Files) -> None:
        """The next log may be given the same identity."""
        if self._last_opened == removed:
            self._last_opened = removed._replace(log=None)

    def _connect(self) -> sqlite3.Connection:
        last, found = self._last_opened, self._files.now()
        if last and found.ledger is None:
            raise LedgerMissing(self.path)
        if last and last.log and found.ledger != last.ledger and found.log == last.log:
            # A thread that has the old file open is about to clear that away.
            raise DatabaseUnavailable(f"{self.path} was replaced, and the old file's log is still beside it")
        connection = sqlite3.connect(self.path, isolation_level=None, timeout=0)
        _when_unlocked(connection, "PRAGMA journal_mode = WAL")
        # Journal segments are deleted once their calls are committed, so a commit must reach the disk.
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA secure_delete = ON")
        _when_unlocked(connection, "PRAGMA schema_version").fetchall()  # the first read makes the log
        opened = self._files.now()
        self._thread.connection = connection
        self._thread.files = opened._replace(ledger=found.ledger or opened.ledger)
        with self._opening:
            if self._last_opened and self._last_opened.ledger != opened.ledger:
                self.replacements += 1
            self._last_opened = opened
        return connection


@lru_cache(maxsize=256)
def _with_strict_names(sql: str) -> str:
    """SQLite reads "user" as the text 'user' if there is no such column. In backticks, a missing name is an error."""
    return _STRING_OR_QUOTED_NAME.sub(lambda found: f"`{found['name']}`" if found["name"] else found[0], sql)


def _when_unlocked(
    connection: sqlite3.Connection, sql: str, params: Params = (), wait: float = USUAL_WAIT
) -> sqlite3.Cursor:
    """SQLite's own wait backs off to 100 ms between tries, which starves a writer that has a short deadline."""
    deadline = time.monotonic() + wait
    while True:
        try:
            return connection.execute(sql, params)
        except sqlite3.OperationalError as error:
            if _primary_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() >= deadline:
                raise
            time.sleep(_SECONDS_BETWEEN_TRIES)


@contextmanager
def _translated_errors() -> Iterator[None]:
    """Raises the interface's errors in place of the driver's."""
    try:
        yield
    except (sqlite3.IntegrityError, sqlite3.DataError, OverflowError, UnicodeEncodeError) as error:
        raise RowRefused(str(error)) from error
    except sqlite3.Error as error:
        if _primary_code(error) in _DAMAGED_CODES:
            mend = "put a backup in its place, or rescue its rows with sqlite3's .recover"
            raise DatabaseDamaged(f"the file is damaged, or is no SQLite database ({error}); {mend}") from error
        if _primary_code(error) in _UNAVAILABLE_CODES:
            raise DatabaseUnavailable(str(error)) from error
        raise StatementRefused(str(error)) from error


def _primary_code(error: sqlite3.Error) -> int:
    # What the driver finds by itself, such as a wrong number of parameters, has no code.
    extended_code: int = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR)
    return extended_code & _PRIMARY_CODE_MASK
