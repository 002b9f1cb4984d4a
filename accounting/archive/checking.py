"""Reads a finished file again, to learn whether it has been damaged or swapped since."""

from tallygate.accounting.archive import parquet
from tallygate.accounting.archive.rows import ID_AT
from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger.archive_store import ArchiveFile, ArchiveStore


def fault_of(database: Database, file: ArchiveFile) -> str | None:
    """None if every page has its checksum, and the calls are those that the ledger gave to the file."""
    store = ArchiveStore(database)
    in_file = belonging = 0
    try:
        for rows in parquet.read(file.path, parquet.ROWS_PER_GROUP):
            in_file += len(rows)
            belonging += len(store.among([row[ID_AT] for row in rows], file.name))
    except parquet.FileFault as fault:
        return str(fault)
    if belonging < file.calls:
        return f"{file.path} has only {belonging:,} of its {file.calls:,} calls"
    if in_file > belonging:
        return f"{file.path} also has calls that were taken out of it, so it is an older copy"
    return None
