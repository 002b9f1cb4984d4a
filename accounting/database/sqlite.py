"""The SQLite database."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import msgspec

from tallygate.accounting.database.interface import Database, DatabaseUnavailable, Params, Row, RowRefused, quoted

# Many rows go in one statement, because each statement hands the GIL back and forth with the event loop.
# A few fixed sizes keep the prepared statements cached.
_ROWS_PER_STATEMENT = (256, 64, 16, 4, 1)


@contextmanager
def _translated_errors() -> Iterator[None]:
    try:
        yield
    except (sqlite3.IntegrityError, sqlite3.DataError, OverflowError, UnicodeEncodeError) as error:
        raise RowRefused(str(error)) from error
    except sqlite3.ProgrammingError:
        raise
    except sqlite3.DatabaseError as error:
        raise DatabaseUnavailable(str(error)) from error


class SQLite(Database):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.name = str(path)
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
            return _when_unlocked(self._connection(), sql, params).fetchall()

    def stream(self, sql: str, params: Params = ()) -> Iterator[Row]:
        with _translated_errors():
            yield from _when_unlocked(self._connection(), sql, params)

    def execute(self, sql: str, params: Params = ()) -> int:
        with _translated_errors():
            return _when_unlocked(self._connection(), sql, params).rowcount

    def insert(self, table: str, columns: Sequence[str], rows: Sequence[Row], on_conflict: str = "") -> None:
        head = f"INSERT INTO {table} ({quoted(columns)}) VALUES "
        marks = f"({','.join('?' * len(columns))})"
        done = 0
        for size in _ROWS_PER_STATEMENT:
            while len(rows) - done >= size:
                values = list(chain.from_iterable(rows[done : done + size]))
                self.execute(f"{head}{','.join([marks] * size)} {on_conflict}", values)
                done += size

    @contextmanager
    def transaction(self, wait: float = 5) -> Iterator[None]:
        with _translated_errors():
            connection = self._connection()
            _when_unlocked(connection, "BEGIN IMMEDIATE", wait=wait)
            try:
                yield
                connection.commit()
            finally:
                connection.rollback()

    def erase_deleted(self) -> None:
        self.query("PRAGMA wal_checkpoint(TRUNCATE)")

    def has_table(self, table: str) -> bool:
        return bool(self.query("SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ?", [table]))

    def json_field(self, column: str, field: str) -> tuple[str, Params]:
        if field.isprintable() and '"' not in field and "\\" not in field:
            return f"json_extract({column}, ?)", [f'$."{field}"']
        # A JSON path cannot spell these names.
        return f"(SELECT field.value FROM json_each({column}) field WHERE field.key = ?)", [field]

    def one_of(self, column: str, values: Sequence[str]) -> tuple[str, Params]:
        return f"{column} IN (SELECT value FROM json_each(?))", [msgspec.json.encode(values).decode()]

    def _connection(self) -> sqlite3.Connection:
        connection: sqlite3.Connection | None = getattr(self._thread, "connection", None)
        if connection is None:
            connection = sqlite3.connect(self.path, isolation_level=None, timeout=0)
            _when_unlocked(connection, "PRAGMA journal_mode = WAL")
            # Journal segments are deleted once their calls are committed, so a commit must reach the disk.
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA secure_delete = ON")
            self._thread.connection = connection
        return connection


def _when_unlocked(connection: sqlite3.Connection, sql: str, params: Params = (), wait: float = 5) -> sqlite3.Cursor:
    """SQLite's own wait backs off to 100 ms between tries, which starves a writer that has a short deadline."""
    deadline = time.monotonic() + wait
    while True:
        try:
            return connection.execute(sql, params)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() >= deadline:
                raise
            time.sleep(0.002)
