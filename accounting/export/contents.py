"""Chooses what an export holds: which tables, rows and columns, and which links between them."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec

from tallygate.accounting import money
from tallygate.accounting.database import schema
from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger.selection import Selection, Sql
from tallygate.accounting.record import Record

# Every public table and column of the schema is exported, but for those named here.
# A new one that holds a secret, or can quote a prompt or an answer, must be added.
_SECRET_COLUMNS = {"keys": {"hash"}}
_TEXT_TABLES = {"transcripts"}
_TEXT_COLUMNS = {"calls": {"error_message"}, "scores": {"feedback", "metadata"}, "run_attempts": {"attempt"}}

# The table and column that a column of this name refers to, in whichever table it stands.
_REFERENCES = {
    "call_id": ("calls", "id"),
    "parent_call_id": ("calls", "id"),
    "run_id": ("runs", "id"),
    "key": ("keys", "name"),
}
# Few, because one transcript may be megabytes long.
_ROWS_AT_ONCE = 100


class Link(NamedTuple):
    """A foreign key."""

    column: str
    other_table: str
    other_column: str


class Contents:
    """The selected calls, and what belongs to them. Read it inside the database's `snapshot`."""

    def __init__(self, database: Database, selection: Selection, with_text: bool) -> None:
        self._database = database
        self._selection = selection
        self._with_text = with_text

    def tables(self) -> Iterator[schema.Table]:
        """The tables to export, each with only the columns that it has in the export."""
        for table in schema.tables().values():
            if not table.is_public or (table.name in _TEXT_TABLES and not self._with_text):
                continue
            secret = _SECRET_COLUMNS.get(table.name, set())
            yield table._replace(columns={name: kind for name, kind in table.columns.items() if name not in secret})

    def rows(self, table: schema.Table) -> Generator[list[Any], None, None]:
        """Values in the order of the table's columns. Text that was not asked for is never read, and is null."""
        withheld = set() if self._with_text else _TEXT_COLUMNS.get(table.name, set())
        columns = ", ".join("NULL" if name in withheld else _value(table.name, name) for name in table.columns)
        conversions = self._conversions(table)
        where, params = self._where(table.name)
        sql = f"SELECT {columns} FROM {table.name} WHERE {where}"
        with closing(self._database.stream(sql, params, rows_at_once=_ROWS_AT_ONCE)) as rows:
            for row in rows:
                values = list(row)
                for position, convert in conversions.items():
                    if values[position] is not None:
                        values[position] = convert(values[position])
                yield values

    def links(self, table: schema.Table) -> list[Link]:
        """Only those that hold for every row. A judge's call, say, may be selected while the call it judged is not."""
        links = [Link(column, *_REFERENCES[column]) for column in table.columns if column in _REFERENCES]
        # Rows that have a call_id were chosen by their call, so that link needs no check.
        return [link for link in links if link.column == "call_id" or self._holds(link, table.name)]

    def _holds(self, link: Link, table: str) -> bool:
        where, params = self._where(table)
        other_where, other_params = self._where(link.other_table)
        referred_to = f'SELECT "{link.column}" FROM {table} WHERE {where} AND "{link.column}" IS NOT NULL'
        exported = f'SELECT "{link.other_column}" FROM {link.other_table} WHERE {other_where}'
        return not self._database.query(f"{referred_to} EXCEPT {exported} LIMIT 1", [*params, *other_params])

    def _conversions(self, table: schema.Table) -> dict[int, Callable[[Any], str]]:
        """By the position of their column."""
        conversions: dict[int, Callable[[Any], str]] = {}
        for position, (name, kind) in enumerate(table.columns.items()):
            if kind == "money":
                conversions[position] = _exact_text
            elif (table.name, name) == ("runs", "report") and not self._with_text:
                conversions[position] = _without_providers_words
        return conversions

    def _where(self, table: str) -> Sql:
        """The condition for the rows of a table that belong in the export."""
        is_selected_call, params = self._selection.where(self._database)
        columns = schema.tables()[table].columns
        if table == "calls":
            return is_selected_call, params
        if table == "runs":
            return self._runs_where()
        if table == "keys" and self._selection.filters:
            # An export for one team or customer should not list the keys of the others.
            return f'name IN (SELECT "key" FROM calls WHERE {is_selected_call})', params
        if "call_id" in columns:
            return f"EXISTS (SELECT 1 FROM calls WHERE calls.id = {table}.call_id AND {is_selected_call})", params
        if "run_id" in columns:
            is_selected_run, run_params = self._runs_where()
            return f"run_id IN (SELECT id FROM runs WHERE {is_selected_run})", run_params
        return "1 = 1", []

    def _runs_where(self) -> Sql:
        """Runs that made a selected call. A run may also have made none, so it can be selected by its start or id."""
        is_selected_call, call_params = self._selection.where(self._database)
        made_a_call = f"id IN (SELECT run_id FROM calls WHERE {is_selected_call})"
        filters = self._selection.filters
        if filters.keys() - {"run"}:
            return made_a_call, call_params
        is_selected, params = replace(self._selection, filters={}).where(self._database)
        if "run" in filters:
            is_named, names = self._database.one_of("id", filters["run"])
            is_selected += f" AND {is_named}"
            params += names
        return f"(({is_selected}) OR {made_a_call})", [*params, *call_params]


def _value(table: str, column: str) -> str:
    """The ledger spares the task of a call that is alone in it. A snapshot is for browsing, and spells it out."""
    return "COALESCE(task, id)" if (table, column) == ("calls", "task") else f'"{column}"'


def _exact_text(amount: Any) -> str:
    """PostgreSQL gives an amount as a Decimal, which SQLite could only store rounded."""
    return amount if isinstance(amount, str) else money.spell(amount)


def _without_providers_words(report: str) -> str:
    """A run's report is figures, but for the errors that blocked it, which may quote a request."""
    fields: Record = msgspec.json.decode(report)
    fields.pop("to_unblock", None)
    return msgspec.json.encode(fields).decode()
