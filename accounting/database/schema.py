"""The tables and columns that the migrations make, so that no other module has to list them."""

from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from tallygate.accounting.database.interface import Database, StatementRefused, quoted
from tallygate.accounting.database.migrations import migrate
from tallygate.accounting.database.sqlite import SQLite

ColumnType = Literal["text", "json", "int", "real", "money"]


class Table(NamedTuple):
    name: str
    columns: dict[str, ColumnType]
    primary_key: tuple[str, ...]

    @property
    def is_public(self) -> bool:
        return not self.name.startswith("_")


@cache
def tables() -> dict[str, Table]:
    """Every table by name. They are read from a ledger made in memory, whose types keep the migrations' own names."""
    with closing(SQLite(Path(":memory:"))) as model:
        model.column_types = {name: name for name in model.column_types} | {
            "serial": "int PRIMARY KEY",
            "clustered": "",
        }
        migrate(model)
        names = model.query("SELECT name FROM sqlite_master WHERE type = 'table'")
        return {name: _table(model, name) for (name,) in names}


def damage(database: Database) -> list[str]:
    """The database's own words on each table that is missing, or that lacks a column."""
    found = []
    for table in tables().values():
        try:
            database.query(f"SELECT {quoted(table.columns)} FROM {table.name} LIMIT 0")
        except StatementRefused as error:
            found.append(f"{table.name} ({error})")
    return found


def _table(model: SQLite, name: str) -> Table:
    columns = model.query("SELECT name, lower(type) FROM pragma_table_info(?) ORDER BY cid", [name])
    key_columns = model.query("SELECT name FROM pragma_table_info(?) WHERE pk > 0 ORDER BY pk", [name])
    return Table(name, dict(columns), tuple(column for (column,) in key_columns))
