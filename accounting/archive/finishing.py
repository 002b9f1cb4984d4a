"""Makes a file hold exactly the calls that the ledger says are in it, and only then gives it its name.

The ledger decides where each call is, in the transaction that deletes it or takes it back. So whichever step a run
was killed at, `finish` is all that the next one needs.
"""

import errno
import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tallygate.accounting.archive import parquet
from tallygate.accounting.archive.locating import draft_of
from tallygate.accounting.archive.rows import ID_AT
from tallygate.accounting.database.interface import PATIENT_WAIT, Database, Row
from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger.archive_store import ArchiveFile, ArchiveStore


@contextmanager
def alone_in(folders: Iterable[Path]) -> Iterator[None]:
    """Keeps other runs on this machine out of those folders that exist. The locks end with the process."""
    with ExitStack() as stack:
        for folder in {folder.resolve() for folder in folders if os.access(folder, os.R_OK)}:
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UserError(f"another `archive` or `forget` is at work in {folder}; try again after it") from None
        yield


def finish(database: Database, file: ArchiveFile) -> None:
    store = ArchiveStore(database)
    path, draft, trimmed = file.path, draft_of(file.path), file.path.with_suffix(".trimmed")
    [(calls,)] = database.query("SELECT COALESCE(SUM(calls), 0) FROM _archives WHERE name = ?", [file.name])
    try:
        if calls:
            source = draft if draft.exists() else path
            if parquet.count_rows(source) != calls:
                if parquet.write_verified(trimmed, _rows_that_belong(store, file, source)) != calls:
                    raise parquet.FileFault(f"{source} lacks some of its {calls:,} calls; restore it from a backup")
                trimmed.replace(source)
            source.replace(path)
            sync_folder(path.parent)
        else:
            # A folder that took no file refuses even to delete a missing one, and the ledger must still drop its name.
            for leftover in filter(os.path.exists, (path, draft, trimmed)):
                leftover.unlink()
                sync_folder(path.parent)
    except OSError as error:
        raise parquet.FileFault(f"cannot finish {path}: {error.strerror}") from error
    with database.shared_transaction(PATIENT_WAIT):
        if calls:
            store.mark_finished(file.name)
        else:
            store.drop_if_empty(file.name)


def sync_folder(folder: Path) -> None:
    """A file's name is on the disk only when its folder is."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network file systems have no such step for a folder.
        if error.errno != errno.EINVAL:
            raise
    finally:
        os.close(descriptor)


def _rows_that_belong(store: ArchiveStore, file: ArchiveFile, source: Path) -> Iterator[list[Row]]:
    for rows in parquet.read(source, parquet.ROWS_PER_GROUP):
        belonging = store.among([row[ID_AT] for row in rows], file.name)
        yield [row for row in rows if row[ID_AT] in belonging]
