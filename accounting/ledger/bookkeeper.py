"""The job that moves journal entries to the ledger, and adopts the journals of processes that died."""

import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tallygate.accounting.database.interface import DatabaseDamaged, DatabaseUnavailable, RowRefused
from tallygate.accounting.incidents import Incidents
from tallygate.accounting.journal.reader import JournalReader, NewerJournal, parse
from tallygate.accounting.journal.writer import Entry, Journal, segments_of, try_lock
from tallygate.accounting.ledger import hold_store
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.ledger.ledger_watch import LedgerWatch
from tallygate.accounting.storable import to_json

SECONDS_BETWEEN_BATCHES = 0.2
_EAGER_SECONDS = 0.05
_OUTAGE_SECONDS = 0.4
_CHORES_INTERVAL = 5
_STALL_SECONDS = 10
log = logging.getLogger(__name__)


class Bookkeeper:
    def __init__(self, journal: Journal, ledger: Ledger, *, eager: bool = False) -> None:
        """`eager` books more often, at some cost in CPU, so that caps get their holds back soon."""
        self.error: str | None = None
        self.is_ledger_damaged = False
        self.set_aside = 0
        self.unreadable = 0
        """Records in a journal, our own or an adopted one."""
        self.incidents = Incidents()
        self.ledger_watch = LedgerWatch(ledger.database, journal, self.incidents)
        self.on_work_for_judges: Callable[[], None] = lambda: None
        self.is_eager = eager
        self._last_progress = time.monotonic()
        self._journal = journal
        self._ledger = ledger
        self._reader = JournalReader(journal.lock_path, self._note_unreadable, journal.discard)
        self._left_alone: set[Path] = set()
        self._has_finished = False

    @property
    def is_stalled(self) -> bool:
        """A database that hangs gives no error."""
        return time.monotonic() > self._last_progress + _STALL_SECONDS

    @property
    def dropped(self) -> int:
        """The calls that would be missing from the books if the process ended now."""
        return self._journal.lost_calls + self._journal.unwritten

    def _rest(self, stopping: threading.Event) -> None:
        """In short naps, as a cap may come near at any moment."""
        if self.error:
            stopping.wait(_OUTAGE_SECONDS)
            return
        nap = min(_EAGER_SECONDS, SECONDS_BETWEEN_BATCHES)
        for _ in range(round(SECONDS_BETWEEN_BATCHES / nap)):
            if stopping.wait(nap) or self.is_eager:
                return

    def run(self, stopping: threading.Event) -> None:
        """Books until `stopping` is set, and once more. An outage is waited out; any other fault is raised."""
        next_chores = 0.0
        while not stopping.is_set():
            chores_are_due = time.monotonic() >= next_chores
            if chores_are_due:
                next_chores = time.monotonic() + _CHORES_INTERVAL
            self._attempt(chores_are_due)
            self._last_progress = time.monotonic()
            self._rest(stopping)
        self._attempt(with_chores=True, is_last=True)
        self._ledger.database.close()
        self._has_finished = True

    def close(self) -> None:
        """Says what is not on the books, and gives up the journal."""
        if self.error or not self._has_finished:
            log.warning("some calls wait in %s; the next start will book them", self._journal.lock_path.parent)
        if self.dropped:
            log.error(
                "%d calls are missing from the books, or lack their usage: nothing could be written", self.dropped
            )
        self._journal.close()

    def _attempt(self, with_chores: bool, is_last: bool = False) -> None:
        try:
            self._look_after_journal()
            self.ledger_watch.follow(may_wait=not is_last)
            if with_chores and not self.error:
                # Short segments keep sampled text from lying about on a quiet proxy.
                self._journal.end_segment()
            self._book_own()
            if with_chores:
                self._adopt_orphans()
        except Exception as error:
            is_outage = isinstance(error, DatabaseUnavailable | OSError)
            is_damaged = isinstance(error, DatabaseDamaged)
            if is_outage and (not self.error or (is_damaged and not self.is_ledger_damaged)):
                log.error("cannot write the ledger: %s; calls wait in the journal", error)
            self.error = str(error)
            self.is_ledger_damaged = is_damaged
            self._sync_journal()
            if not is_outage:
                raise
        else:
            if self.error:
                log.warning("the ledger is being written again")
            self.error = None
            self.is_ledger_damaged = False

    def _look_after_journal(self) -> None:
        """A journal that cannot be mended must not keep the calls that wait in memory from the ledger."""
        try:
            self._reader.rewind(self._journal.repair(self.incidents))
        except OSError:
            # The next write goes to a new file, or else fails and says why.
            self._journal.end_segment()
        self._journal.probe()

    def _book_own(self) -> None:
        self._reader.drain(self._book, self._journal.current_segment)
        if lines := self._journal.unwritten_lines():
            entries, _ = parse(lines)
            self._book(entries)
            self._reader.forget(entry.call.id for entry in entries)
            self._journal.forget_unwritten(len(lines))

    def _adopt_orphans(self) -> None:
        own = self._journal.lock_path
        for lock_path in set(own.parent.glob("*.lock")) - {own} - self._left_alone:
            if (lock := try_lock(lock_path)) is None:
                continue
            try:
                if segments_of(lock_path) and os.read(lock, 100).decode() not in ("", self._journal.ledger_id):
                    self._leave(lock_path, "belongs to another ledger; empty that file to book its calls here")
                else:
                    self._adopt(lock_path)
            except NewerJournal:
                self._leave(lock_path, "was written by a newer Tallygate, and is left for it")
            finally:
                os.close(lock)

    def _leave(self, lock_path: Path, why: str) -> None:
        log.warning("the journal of %s %s", lock_path, why)
        self._left_alone.add(lock_path)

    def _adopt(self, lock_path: Path) -> None:
        reader = JournalReader(lock_path, self._note_unreadable, Path.unlink)
        reader.drain(self._book, lambda: None)
        self._book(reader.open_calls())
        hold_store.give_back(self._ledger.database, lock_path.stem)
        for path in [*segments_of(lock_path), lock_path]:
            path.unlink(missing_ok=True)

    def _book(self, entries: list[Entry]) -> None:
        if not entries:
            return
        try:
            self._ledger.book(entries)
            self._last_progress = time.monotonic()
        except RowRefused as error:
            if len(entries) == 1:
                self._set_aside(entries[0], error)
            else:
                self._book(entries[: len(entries) // 2])
                self._book(entries[len(entries) // 2 :])
        if any(entry.transcript for entry in entries):
            self.on_work_for_judges()

    def _set_aside(self, entry: Entry, error: RowRefused) -> None:
        path = self._journal.lock_path.with_name("refused.jsonl")
        with path.open("ab") as file:
            file.write(to_json(entry) + b"\n")
        self.set_aside += 1
        log.error("the database refused call %s, which is kept in %s: %s", entry.call.id, path, error)

    def _note_unreadable(self, segment: Path, lines: list[bytes]) -> None:
        """They are not kept: they may hold text, and nothing could tell whose it is or when it should go."""
        self.unreadable += len(lines)
        log.error("%d records in %s cannot be read; their calls may be missing, or lack usage", len(lines), segment)

    def _sync_journal(self) -> None:
        """While the ledger is away the journal is the only copy, so it must survive a power cut too."""
        with suppress(OSError):
            for segment in segments_of(self._journal.lock_path)[-2:]:
                with segment.open("rb") as file:
                    os.fsync(file.fileno())
