"""The roll-ups of days that have archived calls. They cannot be built again, so they are edited and copied as rows."""

import secrets
from collections.abc import Collection, Sequence
from itertools import islice

import msgspec

from tallygate.accounting.database import schema
from tallygate.accounting.database.interface import PATIENT_WAIT, ROWS_AT_ONCE, Database, quoted
from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger import call_rows, cap_store, forgotten, rollups, task_booking
from tallygate.accounting.ledger.archive_store import ArchiveFile, ArchiveStore
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.storable import to_json
from tallygate.accounting.tasks import summaries

_IS_ON_DAY = "started_at >= ? AND started_at < ?"


def _bounds(day: str) -> list[str]:
    """Every timestamp of a day sorts between these."""
    return [f"{day}T", f"{day}U"]


def _rollups_with(column: str) -> list[schema.Table]:
    return [table for table in schema.tables().values() if table.columns.keys() >= {column, *rollups.MEASURES}]


def delete_calls(database: Database, call_ids: Sequence[str]) -> None:
    """With their scores. The roll-ups and the caps' accounts go on counting them. Call it inside a transaction."""
    is_among, params = database.one_of("id", call_ids)
    tasks = task_booking.tasks_where(database, is_among, params)
    database.execute("UPDATE _seq_used SET seq = ?", [call_rows.last_seq(database)])
    database.execute(f"DELETE FROM calls WHERE {is_among}", params)
    summaries.sum_again(database, tasks)
    is_theirs, params = database.one_of("call_id", call_ids)
    for table in ("scores", "_job_setbacks"):
        database.execute(f"DELETE FROM {table} WHERE {is_theirs}", params)


def drop_names(database: Database, day: str, users: Sequence[str], names: Sequence[str]) -> None:
    """For calls that are out of reach: the day's sums lose these users, and the tag values that hold these names."""
    with database.transaction(wait=PATIENT_WAIT):
        is_theirs, params = database.one_of('"user"', users)
        for table in _rollups_with("user"):
            sql = f"SELECT started_at, digest FROM {table.name} WHERE {_IS_ON_DAY} AND {is_theirs}"
            for key in database.query(sql, [*_bounds(day), *params]):
                _rename(database, table.name, key, "user", forgotten.NOBODY)
        for table in _rollups_with("tags"):
            sql = f"SELECT started_at, digest, tags FROM {table.name} WHERE {_IS_ON_DAY}"
            for started_at, digest, stored in database.query(sql, _bounds(day)):
                tags = msgspec.json.decode(stored)
                named = {tag: forgotten.NOBODY for tag, value in tags.items() if forgotten.mentions(value, names)}
                if named:
                    _rename(database, table.name, (started_at, digest), "tags", to_json(tags | named).decode())


def _rename(database: Database, table: str, key: Sequence[str], column: str, value: str) -> None:
    # The digest was made from the name, so it goes too. A group may have several rows.
    sql = f'UPDATE {table} SET "{column}" = ?, digest = ? WHERE started_at = ? AND digest = ?'
    database.execute(sql, [value, secrets.token_hex(12), *key])


def days_to_copy(source: Database, target: Database) -> list[str]:
    """Those with a file that the target does not know. Raises if their sums could not be copied exactly."""
    here, there = ArchiveStore(source).files(), ArchiveStore(target).files()
    if not all(file.is_finished for file in here):
        raise UserError("an archive file is unfinished; run `tallygate archive` again, and then copy")
    days = _days_of_others(here, there)
    if shared := days & _days_of_others(there, here):
        raise UserError(f"both ledgers have archived calls of {min(shared)}; copy into a database that has none")
    return sorted(days)


def _days_of_others(files: Collection[ArchiveFile], known: Collection[ArchiveFile]) -> set[str]:
    names = {file.name for file in known}
    return {file.day for file in files if file.name not in names}


def copy_days(source: Database, target: Database, days: Sequence[str]) -> None:
    """After the source's calls have been booked in the target."""
    for day in days:
        with target.transaction(wait=PATIENT_WAIT):
            _copy_day(source, target, day)
    if days:
        cap_store.recount(target)


def _copy_day(source: Database, target: Database, day: str) -> None:
    """The source's sums take the place of the target's, which then get the target's own calls back."""
    for table in _rollups_with("digest"):
        target.execute(f"DELETE FROM {table.name} WHERE {_IS_ON_DAY}", _bounds(day))
        _copy_rows(source, target, table.name, _IS_ON_DAY, _bounds(day))
    is_of_day = "file IN (SELECT name FROM _archives WHERE day = ?)"
    target.execute(f"DELETE FROM _archived_ids WHERE {is_of_day}", [day])
    target.execute("DELETE FROM _archives WHERE day = ?", [day])
    _copy_rows(source, target, "_archives", "day = ?", [day])
    _copy_rows(source, target, "_archived_ids", is_of_day, [day])
    there = (call_id for (call_id,) in target.query(f"SELECT id FROM calls WHERE {_IS_ON_DAY}", _bounds(day)))
    while call_ids := list(islice(there, ROWS_AT_ONCE)):
        # An earlier copy may have brought calls that have been archived since.
        delete_calls(target, list(ArchiveStore(source).among(call_ids)))
        own = set(call_ids) - CallStore(source).already_booked(call_ids)
        rollups.apply(target, *target.one_of("id", list(own)))


def _copy_rows(source: Database, target: Database, table: str, where: str, params: Sequence[str]) -> None:
    columns = list(schema.tables()[table].columns)
    rows = source.stream(f"SELECT {quoted(columns)} FROM {table} WHERE {where}", params)
    while batch := list(islice(rows, ROWS_AT_ONCE)):
        target.insert(table, columns, batch)
