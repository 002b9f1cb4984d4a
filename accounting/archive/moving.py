"""Moves calls to files: write a draft, verify it, delete the calls that still equal it, and finish it."""

import secrets
import time
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from functools import partial
from pathlib import Path

from tallygate.accounting.archive import finishing, parquet, rows
from tallygate.accounting.archive.locating import draft_of
from tallygate.accounting.archive.rows import ID_AT, SEQ_AT, STARTED_AT
from tallygate.accounting.database import side_by_side
from tallygate.accounting.database.interface import PATIENT_WAIT, Database, Row
from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger import archived_sums, late_results
from tallygate.accounting.ledger.archive_store import ArchiveFile, ArchiveStore

_GROUPS_PER_FILE = 50
# Short transactions with a pause between let the bookkeeper and the checks of caps into SQLite.
_CALLS_PER_TRANSACTION = 500
_PAUSE_SECONDS = 0.005
_IS_NEXT = "started_at >= ? AND (started_at > ? OR seq > ?) AND started_at < ?"


class Mover:
    """Goes once through the calls from before a time, oldest first. `may_go` is SQL about a call."""

    def __init__(self, database: Database, folder: Path, before: str, may_go: str) -> None:
        self._database = database
        self._store = ArchiveStore(database)
        self._folder = folder
        self._before = before
        self._may_go = may_go
        self._last_read = ("", 0)

    def files(self) -> Iterator[ArchiveFile]:
        """Each as it is finished."""
        while first := self._next(self._before, 1):
            started_at = first[0][STARTED_AT]
            day = started_at.partition("T")[0]
            file = ArchiveFile(f"calls-{day}-{secrets.token_hex(6)}.parquet", str(self._folder), day, started_at)
            # The ledger learns of the file first, so that no run can leave one behind unknown.
            with self._database.shared_transaction(PATIENT_WAIT):
                self._store.add(file)
            try:
                moved = self._fill(file)
            finally:
                finishing.finish(self._database, file)
            if moved:
                yield file._replace(calls=moved, is_finished=1)

    def _fill(self, file: ArchiveFile) -> int:
        draft = draft_of(file.path)
        parquet.write_verified(draft, self._groups_of(file.day))
        finishing.sync_folder(self._folder)
        return sum(self._delete(file, in_file) for in_file in parquet.read(draft, _CALLS_PER_TRANSACTION))

    def _groups_of(self, day: str) -> Iterator[list[Row]]:
        next_day = (date.fromisoformat(day) + timedelta(days=1)).isoformat()
        for _ in range(_GROUPS_PER_FILE):
            group = self._next(min(next_day, self._before), parquet.ROWS_PER_GROUP)
            if not group:
                return
            self._last_read = (group[-1][STARTED_AT], group[-1][SEQ_AT])
            yield group

    def _next(self, before: str, most: int) -> list[Row]:
        started_at, seq = self._last_read
        condition = f"{_IS_NEXT} AND {self._may_go} ORDER BY started_at, seq LIMIT {most:d}"
        return rows.read(self._database, condition, [started_at, started_at, seq, before])

    def _delete(self, file: ArchiveFile, in_file: Sequence[Row]) -> int:
        """Beside the other writers: a check of a cap that had to wait for this would give up and let its call pass."""
        time.sleep(_PAUSE_SECONDS)
        return side_by_side.write(self._database, partial(self._delete_unchanged, file, in_file), PATIENT_WAIT)

    def _delete_unchanged(self, file: ArchiveFile, in_file: Sequence[Row]) -> int:
        """A call that was repriced, forgotten or scored since it was written stays, for the next run."""
        by_id = {row[ID_AT]: row for row in in_file}
        is_among, params = self._database.one_of("id", list(by_id))
        # Late results rewrite calls that they have read, which would bring a deleted one back.
        self._database.lock([late_results.TURN])
        in_ledger = rows.read(self._database, f"{is_among} AND {self._may_go} {self._database.for_update}", params)
        same = [row[ID_AT] for row in in_ledger if row == by_id[row[ID_AT]]]
        if not self._store.add_calls(file.name, same):
            raise UserError("another `tallygate archive` is at work on this ledger; run one at a time")
        archived_sums.delete_calls(self._database, same)
        return len(same)
