"""Writes calls to the books. Booking the same entry again changes nothing."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from tallygate.accounting.call import Call
from tallygate.accounting.database import side_by_side
from tallygate.accounting.database.interface import PATIENT_WAIT, Database
from tallygate.accounting.journal.writer import Entry
from tallygate.accounting.ledger import call_rows, cap_store, forgotten, hold_release, peaks, rollups, task_booking
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.home_store import HomeStore
from tallygate.accounting.ledger.late_results import LateResults
from tallygate.accounting.ledger.toolset_store import ToolsetStore
from tallygate.accounting.prices.pricing import Pricer
from tallygate.accounting.storable import to_json
from tallygate.accounting.tasks import summaries
from tallygate.accounting.transcript import Transcript

# A short wait for the write lock, as the calls are safe in the journal and the bookkeeper comes back for them.
_BOOKING_WAIT = 1
# A batch's lines come by the ten thousand. Short transactions with a pause between let the checks of caps in.
_NEWS_AT_ONCE = 200
_PAUSE_SECONDS = 0.005


class Ledger:
    """The one way in which calls are written, so that the roll-ups and the caps' accounts always agree with them.

    What is billed after its call has ended, it leaves to `LateResults`.
    """

    def __init__(self, database: Database, pricer: Pricer) -> None:
        self.database = database
        self.pricer = pricer
        self.long_work: AbstractContextManager[None] = nullcontext()
        """Entered for work that may go on for many seconds, so that the process can favour its other threads."""

    def book(self, entries: Sequence[Entry], *, patiently: bool = False) -> None:
        wait = PATIENT_WAIT if patiently else _BOOKING_WAIT
        side_by_side.write(self.database, partial(self._book, entries), wait)
        if self.database.has_many_writers:
            task_booking.join_missed(self.database, entries, wait)
        self.take_news([entry for entry in entries if entry.event == "seen"], patiently=patiently)

    def take_news(self, entries: Sequence[Entry], *, patiently: bool = False) -> int:
        """For entries that are no call of their own. Returns how many lines of batches were new."""
        new_lines = 0
        for start in range(0, len(entries), _NEWS_AT_ONCE):
            time.sleep(_PAUSE_SECONDS)
            take = partial(LateResults(self).take_news, entries[start : start + _NEWS_AT_ONCE])
            with self.long_work:
                new_lines += side_by_side.write(self.database, take, PATIENT_WAIT if patiently else _BOOKING_WAIT)
        return new_lines

    def add(self, calls: Sequence[Call]) -> None:
        """For calls that are known to be new, and come with no text. Call it inside a transaction."""
        if calls:
            self._charge(self._insert(calls, {call.task for call in calls if call.task}), calls)

    def replace(self, changed: Sequence[Call]) -> None:
        """Puts new versions of booked calls in place of the old. Call it inside a transaction."""
        # A call that was forgotten after the caller read it must not get its names back.
        stale = forgotten.forgotten_among(
            self.database, [call.id for call in changed if forgotten.FLAG not in call.flags]
        )
        changed = [call for call in changed if call.id not in stale]
        self._charge(self._overwrite(changed), changed)

    def rename(self, changed: Sequence[Call]) -> None:
        """As `replace`, for calls that changed only in whom they name. What they used of a cap stays used."""
        self._overwrite(changed)
        task_booking.detach(self.database, changed)

    def _book(self, entries: Sequence[Entry]) -> None:
        """If another writer is booking one of these calls too, its id clashes, and the next try finds it booked."""
        entries = forgotten.obeying_notices(self.database, entries)
        ended = {entry.call.id: entry for entry in entries if entry.event == "ended"}
        results = [entry.call for entry in entries if entry.event == "settled"]
        for call_id in CallStore(self.database).already_booked(list(ended)):
            del ended[call_id]
        calls = [entry.call for entry in ended.values()]
        with task_booking.undone_on_failure(calls):
            tasks = task_booking.assign(self.database, ended.values())
            spends = self._insert(calls, tasks)
            self._store_text([(entry.call, entry.transcript) for entry in ended.values() if entry.transcript])
            HomeStore(self.database).add(ended.values())
            ToolsetStore(self.database).add(ended.values())
            hold_release.keep_holding(self.database, ended.values())
            LateResults(self).follow(ended.values(), results)
            # Last, since other writers may need the same accounts, and must then wait for the commit.
            self._charge(spends, calls)

    def _overwrite(self, changed: Sequence[Call]) -> list[rollups.Spend]:
        is_changed, params = self.database.one_of("id", [call.id for call in changed])
        taken_out = rollups.apply(self.database, is_changed, params, sign=-1)
        # The caller's copy of a call may be from before it joined its task.
        columns = [name for name in call_rows.COLUMNS if name not in ("id", "task")]
        updates = ", ".join(f'"{name}" = excluded."{name}"' for name in columns)
        self._write(call_rows.to_columns(changed), f"ON CONFLICT (id) DO UPDATE SET {updates}")
        summaries.sum_again(self.database, task_booking.tasks_where(self.database, is_changed, params))
        summaries.raise_bounds(self.database, is_changed, params)
        peaks.raise_to(self.database, is_changed, params)
        return taken_out + rollups.apply(self.database, is_changed, params)

    def _insert(self, calls: Sequence[Call], tasks: set[str]) -> list[rollups.Spend]:
        last = call_rows.last_seq(self.database)
        is_new, params = f"seq > ? AND {self.database.written_here}", [last]
        columns = call_rows.to_columns(calls)
        if calls and not self.database.has_many_writers:
            # SQLite would count on from the highest that it still has, and so repeat an archived call's.
            columns["seq"] = range(last + 1, last + 1 + len(calls))
        self._write(columns)
        peaks.raise_to(self.database, is_new, params)
        spends = rollups.apply(self.database, is_new, params)
        summaries.add_booked(self.database, is_new, params, tasks)
        return spends

    def _charge(self, spends: Sequence[rollups.Spend], calls: Sequence[Call]) -> None:
        hold_release.release(self.database, calls)
        cap_store.charge(self.database, spends)

    def _write(self, columns: call_rows.Columns, on_conflict: str = "") -> None:
        rows = list(zip(*columns.values(), strict=True))
        self.database.insert("calls", list(columns), rows, on_conflict)

    def _store_text(self, with_text: Sequence[tuple[Call, Transcript]]) -> None:
        """Also queues the sampled calls for the judges."""
        texts = [(call.id, call.started_at, to_json(transcript).decode()) for call, transcript in with_text]
        self.database.insert("transcripts", ("call_id", "started_at", "transcript"), texts)
        jobs = [(call.id, call.started_at) for call, transcript in with_text if transcript.to_judge]
        self.database.insert("_jobs", ("call_id", "due_at"), jobs)
