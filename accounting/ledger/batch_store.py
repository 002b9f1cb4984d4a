"""What the ledger knows of batches, of their files, and of which lines it has booked."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct

from tallygate.accounting.database.interface import Database
from tallygate.accounting.late_news import BatchEnded, Manifest
from tallygate.accounting.storable import to_json

_STAND_IN = "file:"


class Batch(Struct, omit_defaults=True):
    id: str
    call_id: str | None = None
    """Of the call that submitted it. None if that went round the proxy, or is not booked yet."""
    input_file: str | None = None
    manifest: Manifest | None = None
    end: BatchEnded | None = None
    lines: int = 0
    answered: int = 0
    cost: str = "0"
    """These three are of the lines that are booked."""


class BookedLine(NamedTuple):
    batch: str
    """The batch's id, or a `stand_in` for it."""
    mark: str
    call_id: str
    is_imported: int


def stand_in(file_id: str) -> str:
    """What lines are kept under until it is known which batch their file belongs to."""
    return _STAND_IN + file_id


def is_stand_in(batch: str) -> bool:
    return batch.startswith(_STAND_IN)


class BatchStore:
    """The methods that write must be called inside a transaction."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, batch_id: str) -> Batch:
        """An empty one if nothing is known of it."""
        rows = self._database.query("SELECT call_id, CAST(state AS TEXT) FROM _batches WHERE id = ?", [batch_id])
        if not rows:
            return Batch(batch_id)
        [(call_id, state)] = rows
        batch = msgspec.json.decode(state, type=Batch) if state else Batch(batch_id, call_id)
        if batch.manifest is None and batch.input_file:
            batch.manifest = self.manifest_of(batch.input_file)
        return batch

    def save(self, batch: Batch) -> None:
        row = (batch.id, batch.call_id, to_json(batch).decode())
        update = "ON CONFLICT (id) DO UPDATE SET call_id = excluded.call_id, state = excluded.state"
        self._database.insert("_batches", ("id", "call_id", "state"), [row], update)

    def unsettled(self) -> list[Batch]:
        sql = "SELECT _batches.id FROM _batches JOIN calls ON calls.id = call_id WHERE outcome = 'pending' ORDER BY seq"
        return [self.get(batch_id) for (batch_id,) in self._database.query(sql)]

    # Files

    def note_upload(self, file_id: str, upstream: str | None, manifest: Manifest | None) -> None:
        self._set_on_file(file_id, uploaded_to=upstream, manifest=to_json(manifest).decode() if manifest else None)

    def note_results_file(self, file_id: str, batch_id: str) -> None:
        self._set_on_file(file_id, batch_id=batch_id)

    def note_read(self, file_id: str) -> None:
        self._set_on_file(file_id, is_read=1)

    def is_read(self, file_id: str) -> bool:
        return bool(self._database.query("SELECT 1 FROM _batch_files WHERE id = ? AND is_read = 1", [file_id]))

    def manifest_of(self, file_id: str, upstream: str | None = None) -> Manifest | None:
        sql = "SELECT uploaded_to, CAST(manifest AS TEXT) FROM _batch_files WHERE id = ? AND manifest IS NOT NULL"
        for uploaded_to, manifest in self._database.query(sql, [file_id]):
            if upstream in (None, uploaded_to):
                return msgspec.json.decode(manifest, type=Manifest)
        return None

    def batch_of(self, file_id: str) -> str | None:
        """Its id or a stand-in. None for a file that an app uploaded: whatever that holds, nobody was billed for it."""
        rows = self._database.query("SELECT batch_id, uploaded_to FROM _batch_files WHERE id = ?", [file_id])
        batch_id, uploaded_to = rows[0] if rows else (None, None)
        if batch_id:
            return str(batch_id)
        return None if uploaded_to else stand_in(file_id)

    def _set_on_file(self, file_id: str, **values: object) -> None:
        update = "ON CONFLICT (id) DO UPDATE SET " + ", ".join(f"{name} = excluded.{name}" for name in values)
        self._database.insert("_batch_files", ("id", *values), [(file_id, *values.values())], update)

    # Lines

    def lines_marked(self, marks: Sequence[str]) -> defaultdict[str, list[BookedLine]]:
        is_among, params = self._database.one_of("mark", marks)
        found = defaultdict(list)
        for line in self._lines(is_among, params):
            found[line.mark].append(line)
        return found

    def lines_of(self, batch: str, after_mark: str, most: int) -> list[BookedLine]:
        return self._lines(f"batch = ? AND mark > ? ORDER BY mark LIMIT {most:d}", [batch, after_mark])

    def add_lines(self, lines: Sequence[BookedLine]) -> None:
        self._database.insert("_batch_lines", BookedLine._fields, lines, "ON CONFLICT DO NOTHING")

    def remove_lines(self, lines: Sequence[BookedLine]) -> None:
        for batch in {line.batch for line in lines}:
            is_among, params = self._database.one_of("mark", [line.mark for line in lines if line.batch == batch])
            self._database.execute(f"DELETE FROM _batch_lines WHERE batch = ? AND {is_among}", [batch, *params])

    def _lines(self, condition: str, params: Sequence[object]) -> list[BookedLine]:
        sql = f"SELECT {', '.join(BookedLine._fields)} FROM _batch_lines WHERE {condition}"
        return [BookedLine(*row) for row in self._database.query(sql, params)]
