"""The files of a SQLite ledger, which somebody may delete or replace while they are open.

SQLite does not notice: it goes on writing to the file that it opened, which by then has no name.
"""

import fcntl
import os
import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tallygate.accounting.file_identity import Identity, identity


class Files(NamedTuple):
    ledger: Identity | None
    log: Identity | None
    log_index: Identity | None


class SQLiteFiles:
    def __init__(self, path: Path) -> None:
        self._ledger = path
        # SQLite keeps its log beside the file that a symbolic link leads to.
        real = os.path.realpath(path)
        self._log, self._log_index = Path(f"{real}-wal"), Path(f"{real}-shm")

    def now(self) -> Files:
        return Files(identity(self._ledger), identity(self._log), identity(self._log_index))

    def are_still(self, opened: Files) -> bool:
        return identity(self._ledger) == opened.ledger and identity(self._log) == opened.log

    def let_go(self, connection: sqlite3.Connection, opened: Files) -> None:
        """For a connection whose files have changed, before it is closed."""
        is_same_ledger = identity(self._ledger) == opened.ledger
        has_new_log = is_same_ledger and identity(self._log) is not None and self._log.stat().st_size > 0
        if not has_new_log:
            # The newest calls are only in the log. They belong in the old file, wherever that is now.
            with suppress(sqlite3.Error):
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        if not is_same_ledger:
            with suppress(FileNotFoundError):
                self._remove_log(opened)

    def _remove_log(self, opened: Files) -> None:
        """SQLite would apply the old file's log to the new file, and ruin it."""
        folder = os.open(self._log.parent, os.O_RDONLY)
        try:
            # Another worker may be doing the same, and must not lose the log that it makes next.
            fcntl.flock(folder, fcntl.LOCK_EX)
            for path, old in ((self._log_index, opened.log_index), (self._log, opened.log)):
                if identity(path) == old:
                    path.unlink(missing_ok=True)
        finally:
            os.close(folder)
