"""Writes a PostgreSQL ledger's tables anew, so that their files hold nothing of deleted rows."""

import time

from tallygate.accounting.database import schema
from tallygate.accounting.database.interface import USUAL_WAIT, Database, DatabaseUnavailable

_SECONDS_BETWEEN_LOOKS = 0.05
_OLDER_TRANSACTIONS = """
    SELECT 1 FROM pg_stat_activity
    WHERE pid <> pg_backend_pid() AND datname = current_database()
        AND GREATEST(age(backend_xmin), age(backend_xid)) >= age(CAST(? AS xid))
"""


def rewrite(database: Database) -> str | None:
    """Returns what stood in the way, if anything did."""
    # Whoever asks for a table queues behind a rewrite that waits for it, so it must not wait long.
    database.execute(f"SET lock_timeout = '{USUAL_WAIT}s'")
    try:
        obstacle = _rewrite_each(database, list(schema.tables()))
        if obstacle:
            return obstacle
        for table in schema.tables().values():
            _renew_statistics(database, table)
        return _rewrite_each(database, ["pg_statistic"])
    except DatabaseUnavailable as error:
        return str(error)
    finally:
        database.execute("RESET lock_timeout")


def _rewrite_each(database: Database, tables: list[str]) -> str | None:
    if not _outwait_older_transactions(database):
        return "a transaction that can still see the old rows is open"
    for table in tables:
        file_of_table = "SELECT pg_relation_filenode(CAST(? AS regclass))"
        before = database.query(file_of_table, [table])
        database.execute(f"VACUUM FULL {table}")
        # To a role that may not do it, the server gives only a warning.
        if database.query(file_of_table, [table]) == before:
            return f"this role may not run VACUUM FULL on {table}, as the database's owner may"
    return None


def _outwait_older_transactions(database: Database) -> bool:
    """A rewrite keeps every row that some transaction might yet read."""
    [(now,)] = database.query("SELECT CAST(txid_current() % 4294967296 AS TEXT)")
    deadline = time.monotonic() + USUAL_WAIT
    while database.query(_OLDER_TRANSACTIONS, [now]):
        if time.monotonic() > deadline:
            return False
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    return True


def _renew_statistics(database: Database, table: schema.Table) -> None:
    """The planner keeps samples of each column's values."""
    if database.query(f"SELECT 1 FROM {table.name} LIMIT 1"):
        database.execute(f"ANALYZE {table.name}")
        return
    # ANALYZE leaves an empty table's old samples. Giving a column its own type again drops them.
    text = database.column_types["text"]
    changes = [f'ALTER "{column}" TYPE {text}' for column, kind in table.columns.items() if kind == "text"]
    if changes:
        database.execute(f"ALTER TABLE {table.name} {', '.join(changes)}")
