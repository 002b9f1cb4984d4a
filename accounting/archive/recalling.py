"""Brings calls back from a file into the ledger, where they can be changed. The next archive run moves them again."""

from collections.abc import Collection, Mapping

from tallygate.accounting.archive import finishing, parquet, rows
from tallygate.accounting.archive.rows import ID_AT
from tallygate.accounting.database.interface import PATIENT_WAIT, Database
from tallygate.accounting.ledger import task_booking
from tallygate.accounting.ledger.archive_store import ArchiveFile, ArchiveStore
from tallygate.accounting.tasks import summaries

Wanted = Mapping[str, Collection[str]]
"""The calls that have one of these values in any of these columns."""
_CALLS_PER_TRANSACTION = 500


def ids_in(file: ArchiveFile, wanted: Wanted) -> set[str]:
    return {row[ID_AT] for found in parquet.read_matching(file.path, wanted) for row in found}


def recall(database: Database, file: ArchiveFile, wanted: Wanted) -> None:
    """The file must be finished, and is so again afterwards."""
    store = ArchiveStore(database)
    has_changed = False
    for found in parquet.read_matching(file.path, wanted):
        has_changed = True
        for start in range(0, len(found), _CALLS_PER_TRANSACTION):
            by_id = {row[ID_AT]: row for row in found[start : start + _CALLS_PER_TRANSACTION]}
            with database.transaction(wait=PATIENT_WAIT):
                call_ids = sorted(store.among(by_id, file.name))
                rows.put_back(database, [by_id[call_id] for call_id in call_ids])
                store.remove_calls(file.name, call_ids)
                summaries.sum_again(database, task_booking.tasks_where(database, *database.one_of("id", call_ids)))
    if has_changed:
        finishing.finish(database, file)
