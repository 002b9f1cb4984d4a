"""Reaches archived calls, by bringing them back into the ledger to be forgotten there like any other."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from tallygate.accounting.archive.locating import located
from tallygate.accounting.database.interface import Database
from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger import archived_sums
from tallygate.accounting.ledger.archive_store import ArchiveFile, ArchiveStore
from tallygate.accounting.reports.figures import plural
from tallygate.service.forgetting.subject import Subject

_MOST_FILES_NAMED = 5


class Archives:
    """The modules that need the `archive` extra are imported only for a ledger that has files."""

    def __init__(self, database: Database, usual_folder: Path, *, dry_run: bool) -> None:
        self._database = database
        self._usual_folder = usual_folder
        self._dry_run = dry_run
        self._days = {file.day for file in ArchiveStore(database).files()}
        self._faults: dict[str, tuple[ArchiveFile, str]] = {}
        self.found: set[str] = set()
        """On a dry run, the ids of the calls that would have been brought back."""

    @contextmanager
    def held(self) -> Iterator[None]:
        """No archive run may take the calls away again before they are stripped."""
        if not self._can_read():
            yield
            return
        from tallygate.accounting.archive import finishing

        files = located(self._database, self._usual_folder)
        with finishing.alone_in(file.path.parent for file in files):
            yield

    def recall(self, **wanted: Collection[str]) -> None:
        """The calls that have one of these values in any of these columns."""
        if not any(wanted.values()) or not self._can_read():
            return
        from tallygate.accounting.archive import finishing, recalling

        for file in located(self._database, self._usual_folder):
            try:
                if self._dry_run:
                    self.found |= recalling.ids_in(file, wanted)
                    continue
                if not file.is_finished:
                    finishing.finish(self._database, file)
                if file.calls:
                    recalling.recall(self._database, file, wanted)
            except UserError as error:
                self._faults[file.name] = (file, str(error))

    def drop_names(self, subject: Subject) -> None:
        """From the sums of the calls that could not be reached.

        A file that was out of reach once may be back. Stripping its calls has then moved their sums a second time,
        and what they left under the name is the negative that puts this right.
        """
        for day in sorted({file.day for file, _ in self._faults.values()} | self._days_with_losses()):
            archived_sums.drop_names(self._database, day, subject.users, subject.names)

    def not_reached(self) -> list[str]:
        faults = [fault for _, fault in self._faults.values()]
        lines = [f"An archive file: {fault}. Run it again once that has changed." for fault in faults]
        if len(lines) > _MOST_FILES_NAMED:
            others = plural(len(lines) - _MOST_FILES_NAMED, "more archive file")
            return [*lines[:_MOST_FILES_NAMED], f"{others}; `tallygate archive --list` names them all."]
        return lines

    def _days_with_losses(self) -> set[str]:
        if not self._days:
            return set()
        days = set()
        for table, name in (("_user_days", '"user"'), ("_tag_days", "tags")):
            sql = f"SELECT substr(started_at, 1, 10) FROM {table} GROUP BY started_at, {name} HAVING SUM(calls) < 0"
            days |= {day for (day,) in self._database.query(sql)}
        return days & self._days

    def _can_read(self) -> bool:
        files = ArchiveStore(self._database).files()
        if files and find_spec("pyarrow") is None:
            self._faults = {file.name: (file, f"{file.path} needs the `archive` extra") for file in files}
            return False
        return bool(files)
