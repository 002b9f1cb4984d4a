"""Finds the ledger's files, which may have moved with it. It works without the `archive` extra."""

import os
from pathlib import Path

from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger.archive_store import ArchiveFile, ArchiveStore


def draft_of(path: Path) -> Path:
    """A reader of `*.parquet` does not see it."""
    return path.with_suffix(".unfinished")


def located(database: Database, usual_folder: Path) -> list[ArchiveFile]:
    """Each where it was written, or else in the usual folder."""
    files = []
    for file in ArchiveStore(database).files():
        beside = file._replace(folder=str(usual_folder))
        # A ledger that was copied together with its folder must change its own files, and not the original's.
        was_copied = file.path.parent.suffix == usual_folder.suffix
        files.append(beside if _exists(beside) and (was_copied or not _exists(file)) else file)
    return files


def _exists(file: ArchiveFile) -> bool:
    return os.path.exists(file.path) or os.path.exists(draft_of(file.path))
