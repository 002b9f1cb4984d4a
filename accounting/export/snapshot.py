"""Writes the books, as they stand at one moment, to a SQLite file that is made to be browsed."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import datetime, tzinfo
from importlib.metadata import version
from pathlib import Path
from typing import Any

import sqlite_utils

from tallygate.accounting import timestamps
from tallygate.accounting.database import schema
from tallygate.accounting.database.interface import Database
from tallygate.accounting.errors import UserError
from tallygate.accounting.export.answer_search import add_answer_search
from tallygate.accounting.export.contents import Contents
from tallygate.accounting.export.cost_views import add_cost_views
from tallygate.accounting.export.whole_file import whole_file
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.reports import archive_gaps

SUFFIXES = (".db", ".sqlite", ".sqlite3")

# SQLite's header has four bytes in which a program can mark its files. Ours tells an export from a ledger.
_APPLICATION_ID = b"TGex"
_APPLICATION_ID_OFFSET = 68
# Amounts are text, as a float would round them.
_PYTHON_TYPES = {"text": str, "json": str, "money": str, "int": int, "real": float}
_OWNER_ONLY = 0o600


def check_replaceable(path: Path) -> None:
    """Only an earlier export may be replaced, so that no spelling of a path and no link can lead to a ledger.

    Call it before the ledger is opened: closing any handle to a file drops all of the process's locks on that file.
    """
    try:
        if path.exists() and not _is_export_or_empty(path):
            raise UserError(f"{path} exists and is not an earlier export, so it is left alone; choose another name")
        for suffix in ("-wal", "-journal"):
            # SQLite would apply what is in it to the new file.
            if Path(f"{path}{suffix}").exists():
                raise UserError(f"{path}{suffix} shows that a program has the file open; close it, or use another name")
    except OSError as error:
        raise _cannot_write(path, error.strerror) from error


def write_snapshot(database: Database, selection: Selection, path: Path, *, with_text: bool) -> dict[str, int]:
    """Returns the number of rows that it copied from each table."""
    try:
        with whole_file(path) as draft, closing(_new_export(draft)) as export:
            contents = Contents(database, selection, with_text)
            with database.snapshot():
                _describe(export, selection, with_text, archive_gaps.of_rows(database, selection))
                counts = {
                    table.name: _copy(contents, table, export, selection.zone)
                    for table in _referred_to_first(contents.tables())
                }
            export.table("calls").create_index(["started_at"])
            export.table("calls").create_index(["day"])
            add_cost_views(export)
            if with_text:
                counts["answers"] = add_answer_search(export)
                draft.chmod(_OWNER_ONLY)
            export.index_foreign_keys()
    except OSError as error:
        raise _cannot_write(path, error.strerror) from error
    except sqlite3.OperationalError as error:
        raise _cannot_write(path, str(error)) from error
    return counts


def _is_export_or_empty(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        header = file.read(_APPLICATION_ID_OFFSET + len(_APPLICATION_ID))
    return not header or header[_APPLICATION_ID_OFFSET:] == _APPLICATION_ID


def _cannot_write(path: Path, cause: str | None) -> UserError:
    return UserError(f"cannot write {path}: {cause}; check that its folder exists, may be written and has room")


def _new_export(path: Path) -> sqlite_utils.Database:
    export = sqlite_utils.Database(path, execute_plugins=False)
    export.execute(f"PRAGMA application_id = {int.from_bytes(_APPLICATION_ID)}")
    # A draft that fails is thrown away, so it needs no protection from a crash.
    export.execute("PRAGMA journal_mode = MEMORY")
    export.execute("PRAGMA synchronous = OFF")
    return export


def _describe(export: sqlite_utils.Database, selection: Selection, with_text: bool, archived: str | None) -> None:
    """Whoever is handed the file should be able to tell what it leaves out, and whose days it counts."""
    export.table("about").insert(
        {
            "exported_at": timestamps.now(),
            "since": timestamps.from_datetime(selection.since) if selection.since else None,
            "until": timestamps.from_datetime(selection.until) if selection.until else None,
            "filters": selection.filters,
            "time_zone": str(selection.zone),
            "with_text": with_text,
            "tallygate_version": version("tallygate"),
            "archived": archived,
        },
        columns={"archived": str},
    )


def _copy(contents: Contents, table: schema.Table, export: sqlite_utils.Database, zone: tzinfo) -> int:
    columns = {name: _PYTHON_TYPES[kind] for name, kind in table.columns.items()}
    primary_key = table.primary_key
    with closing(contents.rows(table)) as stored:
        rows: Iterable[list[Any]] = stored
        if table.name == "calls":
            # Links lead to `id`, not to `seq`.
            primary_key = ("id",)
            columns["day"] = str
            rows = _with_day(stored, list(columns).index("started_at"), zone)
        copy = export.create_table(table.name, columns, pk=primary_key, foreign_keys=contents.links(table))
        marks = ", ".join("?" * len(columns))
        # Not `insert_all`, which looks at every value in Python and takes most of the time if it is used.
        with export.atomic():
            export.conn.executemany(f"INSERT INTO {table.name} VALUES ({marks})", rows)
    return copy.count


def _referred_to_first(tables: Iterable[schema.Table]) -> list[schema.Table]:
    """sqlite-utils wants a table to exist before another refers to it."""
    places = {"keys": 0, "runs": 1, "calls": 2}
    return sorted(tables, key=lambda table: places.get(table.name, len(places)))


def _with_day(calls: Iterable[list[Any]], start_position: int, zone: tzinfo) -> Iterator[list[Any]]:
    """SQLite knows no time zones, so each call's day is worked out here."""
    for call in calls:
        day = datetime.fromisoformat(call[start_position]).astimezone(zone).date()
        yield [*call, day.isoformat()]
