"""The PostgreSQL database."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.string import TextLoader

from tallygate.accounting.database.interface import Database, DatabaseUnavailable, Params, Row, RowRefused, quoted
from tallygate.accounting.errors import UserError
from tallygate.accounting.storable import to_json

# One advisory lock stands for SQLite's write lock, so that the stores reason alike on both.
_WRITE_LOCK = 0x7A11_6A7E
_CONNECTION_DEFAULTS = {
    "connect_timeout": 3,
    "tcp_user_timeout": 10_000,
    "keepalives_idle": 10,
    "application_name": "tallygate",
}
_PROGRAM_LIMIT_EXCEEDED = "54"


class Postgres(Database):
    def __init__(self, url: str) -> None:
        super().__init__()
        try:
            self._options: dict[str, Any] = _CONNECTION_DEFAULTS | conninfo_to_dict(url)
        except psycopg.Error:
            raise UserError("the database URL cannot be read; write postgresql://USER:PASSWORD@HOST/NAME") from None
        if "@" in url.partition("?")[0].partition("@")[2]:
            raise UserError("the database URL has a second @; write an @ in the password as %40")
        port = f":{self._options['port']}" if "port" in self._options else ""
        self.name = f"postgresql://{self._options.get('host', '')}{port}/{self._options.get('dbname', '')}"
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

    def stream(self, sql: str, params: Params = ()) -> Iterator[Row]:
        with (
            self._connected() as connection,
            connection.cursor(f"rows_{secrets.token_hex(6)}", withhold=True) as cursor,
        ):
            cursor.itersize = 2000
            yield from cursor.execute(_marked(sql), list(params))

    def execute(self, sql: str, params: Params = ()) -> int:
        with self._connected() as connection:
            return connection.execute(_marked(sql), list(params)).rowcount

    def insert(self, table: str, columns: Sequence[str], rows: Sequence[Row], on_conflict: str = "") -> None:
        if not rows:
            return
        target = f"{table} ({quoted(columns)})"
        with self._connected() as connection, connection.cursor() as cursor:
            if not on_conflict:
                with cursor.copy(f"COPY {target} FROM STDIN") as copy:
                    for row in rows:
                        copy.write_row(row)
                return
            # One value for all the rows is far quicker to send than one for each cell.
            records = to_json([dict(zip(columns, row, strict=True)) for row in rows]).decode()
            as_text = ", ".join(f'"{column}" text' for column in columns)
            types = self._types_of(connection, table)
            values = ", ".join(f'CAST("{column}" AS {types[column]})' for column in columns)
            source = f"SELECT {values} FROM json_to_recordset(CAST(%s AS JSON)) AS given ({as_text})"
            cursor.execute(f"INSERT INTO {target} {source} {on_conflict}", [records])

    @contextmanager
    def transaction(self, wait: float = 5) -> Iterator[None]:
        with self._connected() as connection, connection.transaction():
            # The second timeout frees the lock from a replica that froze while it held it.
            connection.execute(
                f"SET LOCAL lock_timeout = {max(1, int(wait * 1000))}; "
                f"SET LOCAL idle_in_transaction_session_timeout = 60000; SELECT pg_advisory_xact_lock({_WRITE_LOCK})"
            )
            yield

    def erase_deleted(self) -> None:
        """That is up to the server's vacuum, and to how long it keeps its log."""

    def has_table(self, table: str) -> bool:
        tables = "pg_tables WHERE tablename = ? AND schemaname = ANY(current_schemas(false))"
        return bool(self.query(f"SELECT 1 FROM {tables}", [table]))

    def json_field(self, column: str, field: str) -> tuple[str, Params]:
        return f"(CAST({column} AS JSON) ->> CAST(? AS TEXT))", [field]

    def one_of(self, column: str, values: Sequence[str]) -> tuple[str, Params]:
        return f"{column} = ANY(CAST(? AS TEXT[]))", [list(values)]

    def _types_of(self, connection: psycopg.Connection[Row], table: str) -> dict[str, str]:
        known: dict[str, dict[str, str]] = self._thread.types
        if table not in known:
            sql = "SELECT attname, format_type(atttypid, NULL) FROM pg_attribute WHERE attrelid = CAST(%s AS regclass)"
            known[table] = dict(connection.execute(sql, [table]).fetchall())
        return known[table]

    @contextmanager
    def _connected(self) -> Iterator[psycopg.Connection[Row]]:
        try:
            connection: psycopg.Connection[Row] | None = getattr(self._thread, "connection", None)
            if connection is None or connection.closed:
                # Nothing is prepared: a plan made while a table was empty would be kept when it is large.
                connection = psycopg.connect(
                    **self._options, autocommit=True, prepare_threshold=None, client_encoding="utf8"
                )
                connection.adapters.register_loader("json", TextLoader)
                self._thread.connection, self._thread.types = connection, {}
            yield connection
        except psycopg.Error as error:
            cause = str(error).partition("\n")[0]
            is_about_data = isinstance(error, psycopg.DataError | psycopg.IntegrityError)
            if is_about_data or (error.sqlstate or "").startswith(_PROGRAM_LIMIT_EXCEEDED):
                raise RowRefused(cause) from error
            if isinstance(error, psycopg.errors.InsufficientPrivilege):
                cause += " (grant this role the right)"
            raise DatabaseUnavailable(cause) from error


def _marked(sql: str) -> str:
    return sql.replace("%", "%%").replace("?", "%s")
