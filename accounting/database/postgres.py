"""The PostgreSQL database."""

import secrets
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from zlib import crc32

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.string import TextLoader

from tallygate.accounting.database import postgres_rewriting
from tallygate.accounting.database.interface import (
    ROWS_AT_ONCE,
    USUAL_WAIT,
    Database,
    DatabaseUnavailable,
    KeyTaken,
    LockNotHad,
    Params,
    Row,
    RowRefused,
    StatementRefused,
    quoted,
)
from tallygate.accounting.errors import UserError
from tallygate.accounting.storable import to_json

# Advisory locks. A plain transaction has the first to itself, as it has SQLite's write lock. Shared ones all hold it.
_WRITE_LOCK = 0x7A11_6A7E
_NAMED_LOCKS = 0x7A11
_LANE_LOCKS = 0x7A12
# The lowest, so that there are only as many lanes as there have been writers at one moment.
_TAKE_FREE_LANE = (
    f"SELECT lane FROM generate_series(0, 999) AS lane WHERE pg_try_advisory_xact_lock({_LANE_LOCKS}, lane) LIMIT 1"
)
_IN_LANES = (
    f"SELECT virtualtransaction FROM pg_locks WHERE locktype = 'advisory' AND classid = {_LANE_LOCKS} "
    "AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)
_SECONDS_BETWEEN_LOOKS = 0.02
_CONNECTION_DEFAULTS: dict[str, Any] = {
    "connect_timeout": 3,
    "tcp_user_timeout": 10_000,
    "keepalives_idle": 10,
    "application_name": "tallygate",
}
# After this long, the server frees the write lock from a replica that froze while it held it.
_FROZEN_WRITER_MS = 60_000
# SQLSTATEs, or the classes that they begin with. Every other one is about the statement.
_UNAVAILABLE_STATES = (
    "08",  # the connection failed
    "25",  # the transaction is read-only, or was ended
    "28",  # the role may not log in
    "3D",  # there is no such database
    "40",  # a deadlock or a conflict rolled the transaction back
    "42501",  # the role lacks a right
    "53",  # out of disk, memory or connections
    "55",  # a lock was not had in time
    "57",  # cancelled, or the server is stopping
    "58",  # an I/O error on the server
    "72",  # the snapshot is too old
    "F0",  # the server's configuration is wrong
    "XX",  # the server's files are damaged
)
_REFUSED_ROW_STATES = (
    "22",  # a value is not valid
    "23",  # a constraint is broken
    "54000",  # a value is too large, as for an index
)


class Postgres(Database):
    """A server that any number of proxies, on any number of machines, can share."""

    beyond_erasing = ("PostgreSQL's write-ahead log, until the server reuses it, and its archives and standbys' logs.",)
    has_many_writers = True
    for_update = "FOR UPDATE"
    for_update_if_free = "FOR UPDATE SKIP LOCKED"
    # A row's xmin is the transaction that wrote it, without the count of wraparounds.
    written_here = "xmin = (SELECT CAST(CAST(txid_current() % 4294967296 AS TEXT) AS xid))"

    def __init__(self, url: str) -> None:
        super().__init__()
        # Whatever the URL, the environment or the server would choose: users' text may be in any language.
        self._options: dict[str, Any] = _CONNECTION_DEFAULTS | _options_of(url) | {"client_encoding": "utf8"}
        host = self._options.get("host", "")
        port = f":{self._options['port']}" if "port" in self._options else ""
        self.name = f"postgresql://{host}{port}/{self._options.get('dbname', '')}"
        self.column_types = {
            "serial": "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
            # Ids and timestamps must sort byte by byte, whatever the server's locale.
            "text": 'TEXT COLLATE "C"',
            "json": "JSON",
            "int": "BIGINT",
            "real": "DOUBLE PRECISION",
            "money": "NUMERIC",
            "clustered": "",
        }

    def query(self, sql: str, params: Params = ()) -> list[Row]:
        with self._connected() as connection:
            return connection.execute(_marked(sql), list(params)).fetchall()

    def stream(self, sql: str, params: Params = (), *, rows_at_once: int = ROWS_AT_ONCE) -> Generator[Row, None, None]:
        # A cursor with a name stays on the server, and `withhold` lets it live outside a transaction.
        name = f"rows_{secrets.token_hex(6)}"
        with self._connected() as connection, connection.cursor(name, withhold=True) as cursor:
            cursor.itersize = rows_at_once
            yield from cursor.execute(_marked(sql), list(params))

    def execute(self, sql: str, params: Params = ()) -> int:
        with self._connected() as connection:
            return connection.execute(_marked(sql), list(params)).rowcount

    def insert(self, table: str, columns: Sequence[str], rows: Sequence[Row], on_conflict: str = "") -> None:
        if not rows:
            return
        if on_conflict:
            self._insert_from_json(table, columns, rows, on_conflict)
        else:
            self._copy_in(table, columns, rows)

    def transaction(self, wait: float = USUAL_WAIT) -> AbstractContextManager[None]:
        return self._transaction("pg_advisory_xact_lock", wait)

    def shared_transaction(self, wait: float = USUAL_WAIT) -> AbstractContextManager[None]:
        return self._transaction("pg_advisory_xact_lock_shared", wait)

    def lock(self, names: Iterable[str]) -> None:
        # Always in one order, so that two transactions cannot each hold what the other waits for.
        if keys := sorted({crc32(name.encode(errors="replace")) >> 1 for name in names}):
            self.query(
                f"SELECT pg_advisory_xact_lock({_NAMED_LOCKS}, key) FROM unnest(CAST(? AS INT[])) AS key", [keys]
            )

    @contextmanager
    def own_lane(self, wait: float) -> Iterator[None]:
        self.execute(_waiting_at_most(wait))
        [(self._thread.lane,)] = self.query(_TAKE_FREE_LANE)
        try:
            yield
        finally:
            self._thread.lane = 0

    def outwait_lanes(self) -> None:
        under_way = set(self.query(_IN_LANES))
        while under_way:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            under_way &= set(self.query(_IN_LANES))

    @contextmanager
    def _transaction(self, take_lock: str, wait: float) -> Iterator[None]:
        with self._connected() as connection, connection.transaction():
            connection.execute(
                # Whatever the server's default: what is read after a lock must include its last holder's work.
                "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; "
                f"{_waiting_at_most(wait)}; "
                f"SET LOCAL idle_in_transaction_session_timeout = {_FROZEN_WRITER_MS}; "
                f"SELECT {take_lock}({_WRITE_LOCK})"
            )
            yield

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        with self._connected() as connection, connection.transaction():
            connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
            yield

    def erase_deleted(self) -> None:
        """That is up to the server's vacuum, and to how long it keeps its log."""

    def rewrite_files(self) -> str | None:
        return postgres_rewriting.rewrite(self)

    def size_in_bytes(self) -> int:
        return int(self.query("SELECT pg_database_size(current_database())")[0][0])

    def has_table(self, table: str) -> bool:
        tables = "pg_tables WHERE tablename = ? AND schemaname = ANY(current_schemas(false))"
        return bool(self.query(f"SELECT 1 FROM {tables}", [table]))

    def json_field(self, column: str, field: str) -> tuple[str, Params]:
        return f"(CAST({column} AS JSON) ->> CAST(? AS TEXT))", [field]

    def by_chance(self, share: float) -> str:
        return f"random() < {share:.12f}"

    def one_of_numbers(self, column: str, values: Sequence[int]) -> tuple[str, Params]:
        # Spelled as one text, since the driver would convert a list item by item in Python.
        return f"{column} = ANY(CAST(? AS BIGINT[]))", ["{" + ",".join(map(str, values)) + "}"]

    def one_of(self, column: str, values: Sequence[str]) -> tuple[str, Params]:
        return f"{column} = ANY(CAST(? AS TEXT[]))", [list(values)]

    def _copy_in(self, table: str, columns: Sequence[str], rows: Sequence[Row]) -> None:
        """The quickest way in, which cannot handle conflicts."""
        sql = f"COPY {table} ({quoted(columns)}) FROM STDIN"
        with self._connected() as connection, connection.cursor() as cursor, cursor.copy(sql) as copy:
            for row in rows:
                copy.write_row(row)

    def _insert_from_json(self, table: str, columns: Sequence[str], rows: Sequence[Row], on_conflict: str) -> None:
        """One value for all the rows is far quicker to send than one for each cell."""
        records = to_json([dict(zip(columns, row, strict=True)) for row in rows]).decode()
        with self._connected() as connection:
            types = self._types_of(connection, table, columns)
            as_text = ", ".join(f'"{column}" text' for column in columns)
            as_typed = ", ".join(f'CAST("{column}" AS {types[column]})' for column in columns)
            source = f"SELECT {as_typed} FROM json_to_recordset(CAST(%s AS JSON)) AS given ({as_text})"
            connection.execute(f"INSERT INTO {table} ({quoted(columns)}) {source} {on_conflict}", [records])

    def _types_of(self, connection: psycopg.Connection[Row], table: str, columns: Sequence[str]) -> dict[str, str]:
        """The types of a table's columns. They are kept, and looked up again if one of `columns` is not among them."""
        types: dict[str, str] = self._thread.types_by_table.get(table, {})
        if types.keys() >= set(columns):
            return types
        sql = "SELECT attname, format_type(atttypid, NULL) FROM pg_attribute WHERE attrelid = CAST(%s AS regclass)"
        types = dict(connection.execute(sql, [table]).fetchall())
        for column in columns:
            if column not in types:
                raise StatementRefused(f'column "{column}" of relation "{table}" does not exist')
        self._thread.types_by_table[table] = types
        return types

    @contextmanager
    def _connected(self) -> Iterator[psycopg.Connection[Row]]:
        """This thread's connection. Inside, the interface's errors are raised in place of the driver's."""
        connection: psycopg.Connection[Row] | None = getattr(self._thread, "connection", None)
        if connection is None or connection.closed:
            connection = self._connect()
            self._thread.connection = connection
            self._thread.types_by_table = {}
        try:
            yield connection
        except psycopg.Error as error:
            raise _translated(error) from error
        except UnicodeEncodeError as error:
            raise RowRefused(str(error)) from error

    def _connect(self) -> psycopg.Connection[Row]:
        try:
            # Nothing is prepared: a plan made while a table was empty would be kept when it is large.
            connection = psycopg.connect(**self._options, autocommit=True, prepare_threshold=None)
        except psycopg.Error as error:
            raise DatabaseUnavailable(_first_line(error)) from error
        # JSON comes back as text, as it does from SQLite.
        connection.adapters.register_loader("json", TextLoader)
        return connection


def _waiting_at_most(seconds: float) -> str:
    # To the server, a timeout of 0 means none.
    return f"SET LOCAL lock_timeout = {max(1, int(seconds * 1000))}"


def _options_of(url: str) -> dict[str, Any]:
    try:
        options = conninfo_to_dict(url)
    except psycopg.Error:
        raise UserError("the database URL cannot be read; write postgresql://USER:PASSWORD@HOST/NAME") from None
    without_query = url.partition("?")[0]
    if without_query.count("@") > 1:
        raise UserError("the database URL has a second @; write an @ in the password as %40")
    return options


def _translated(error: psycopg.Error) -> Exception:
    cause = _first_line(error)
    if isinstance(error, psycopg.errors.UniqueViolation):
        return KeyTaken(cause)
    if isinstance(error, psycopg.errors.LockNotAvailable | psycopg.errors.DeadlockDetected):
        return LockNotHad(cause)
    if error.sqlstate is None:
        # The driver found this by itself, so only its class says what kind of fault it is.
        is_about_row = isinstance(error, psycopg.DataError)
        may_pass = isinstance(error, psycopg.OperationalError | psycopg.InterfaceError)
    else:
        is_about_row = error.sqlstate.startswith(_REFUSED_ROW_STATES)
        may_pass = error.sqlstate.startswith(_UNAVAILABLE_STATES)
    if is_about_row:
        return RowRefused(cause)
    if isinstance(error, psycopg.errors.InsufficientPrivilege):
        return DatabaseUnavailable(f"{cause} (grant this role the right)")
    return DatabaseUnavailable(cause) if may_pass else StatementRefused(cause)


def _first_line(error: psycopg.Error) -> str:
    return str(error).partition("\n")[0]


def _marked(sql: str) -> str:
    """With the driver's marks for parameters in place of ours."""
    return sql.replace("%", "%%").replace("?", "%s")
