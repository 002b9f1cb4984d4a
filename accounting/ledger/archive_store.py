"""What the ledger knows of its archive: the files, and the ids of the calls that are in them and no longer here."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from tallygate.accounting.database.interface import Database

IS_ON_AN_ARCHIVED_DAY = "substr(started_at, 1, 10) IN (SELECT day FROM _archives)"
"""For a call or a roll-up's row. The sums of such a day cannot be worked out again from the ledger's calls."""
# Ids begin with their time. Those that share this much of it, about 17 seconds, share a row.
_STRETCH_LENGTH = 8


class ArchiveFile(NamedTuple):
    name: str
    folder: str
    day: str
    """In UTC. All of its calls began on it."""
    first_started_at: str
    calls: int = 0
    """Those that have left the ledger for it. Until it is finished, it may hold others too."""
    is_finished: int = 0

    @property
    def path(self) -> Path:
        return Path(self.folder, self.name)


class ArchiveStore:
    """The methods that write must be called inside a transaction."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def files(self) -> list[ArchiveFile]:
        sql = f"SELECT {', '.join(ArchiveFile._fields)} FROM _archives ORDER BY name"
        return [ArchiveFile(*row) for row in self._database.query(sql)]

    def days(self) -> tuple[str, str] | None:
        """The first and the last that have a file."""
        [(first, last)] = self._database.query("SELECT MIN(day), MAX(day) FROM _archives")
        return (first, last) if first else None

    def newest_call(self) -> str | None:
        """The id of the archived call that began last."""
        sql = "SELECT ids FROM _archived_ids WHERE stretch = (SELECT MAX(stretch) FROM _archived_ids WHERE ids <> '')"
        return max((each for (ids,) in self._database.query(sql) for each in ids.split()), default=None)

    def add(self, file: ArchiveFile) -> None:
        self._database.insert("_archives", ArchiveFile._fields, [file])

    def mark_finished(self, name: str) -> None:
        self._database.execute("UPDATE _archives SET is_finished = 1 WHERE name = ?", [name])

    def drop_if_empty(self, name: str) -> bool:
        """A file whose calls were all taken back is dropped too: the ledger has them again."""
        return bool(self._database.execute("DELETE FROM _archives WHERE name = ? AND calls = 0", [name]))

    def add_calls(self, name: str, call_ids: Collection[str]) -> bool:
        """False if another run has finished or dropped the file, which then takes no more."""
        sql = "UPDATE _archives SET calls = calls + ? WHERE name = ? AND is_finished = 0"
        if not self._database.execute(sql, [len(call_ids), name]):
            return False
        by_stretch = defaultdict(list)
        for call_id in call_ids:
            by_stretch[call_id[:_STRETCH_LENGTH]].append(call_id)
        rows = [(stretch, name, " ".join(ids)) for stretch, ids in by_stretch.items()]
        append = "ON CONFLICT (stretch, file) DO UPDATE SET ids = _archived_ids.ids || ' ' || excluded.ids"
        self._database.insert("_archived_ids", ("stretch", "file", "ids"), rows, append)
        return True

    def remove_calls(self, name: str, call_ids: Collection[str]) -> None:
        """The file still holds them, so it is unfinished again."""
        leaving = set(call_ids)
        for stretch, file, ids in self._rows_about(leaving):
            if file == name:
                staying = " ".join(call_id for call_id in ids.split() if call_id not in leaving)
                sql = "UPDATE _archived_ids SET ids = ? WHERE stretch = ? AND file = ?"
                self._database.execute(sql, [staying, stretch, name])
        sql = "UPDATE _archives SET calls = calls - ?, is_finished = 0 WHERE name = ?"
        self._database.execute(sql, [len(leaving), name])

    def among(self, call_ids: Collection[str], name: str | None = None) -> set[str]:
        """Those that are archived: in any file, or in this one."""
        archived: set[str] = set()
        for _, file, ids in self._rows_about(call_ids):
            if name in (None, file):
                archived.update(ids.split())
        return archived.intersection(call_ids)

    def starting_with(self, prefix: str) -> str | None:
        """The one archived call's id that begins so."""
        found = [each for _, _, ids in self._rows_about([prefix]) for each in ids.split() if each.startswith(prefix)]
        return found[0] if len(found) == 1 else None

    def _rows_about(self, call_ids: Iterable[str]) -> list[tuple[str, str, str]]:
        is_among, params = self._database.one_of("stretch", list({each[:_STRETCH_LENGTH] for each in call_ids}))
        return self._database.query(f"SELECT stretch, file, ids FROM _archived_ids WHERE {is_among}", params)
