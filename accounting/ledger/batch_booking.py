"""Books each line of a batch once, in its submitter's name, and settles the batch when no more cost can come.

News of a batch may come from several processes, so in any order. Lines that come before it is known whose they are
get booked at once, and are moved when that is known. All of this runs inside the ledger's transaction.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Protocol

from msgspec.structs import replace

from tallygate.accounting import money, timestamps
from tallygate.accounting.call import Call, new_id
from tallygate.accounting.database.interface import Database
from tallygate.accounting.late_news import BatchEnded, FileRead, Line, News, Submitted, Uploaded
from tallygate.accounting.ledger import forgotten, hold_release, task_booking
from tallygate.accounting.ledger.batch_store import Batch, BatchStore, BookedLine, is_stand_in, stand_in
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.poll_store import PollStore
from tallygate.accounting.prices.pricing import Pricer

SUBMITTER_UNKNOWN = "submitter_unknown"
_FROM_SUBMITTER = ("upstream", "provider", "key", "user", "session", "tags", "trace_id", "task")
_MOVED_AT_ONCE = 1000


class Books(Protocol):
    """The ledger, as late results need it."""

    database: Database
    pricer: Pricer

    def add(self, calls: Sequence[Call]) -> None: ...
    def replace(self, changed: Sequence[Call]) -> None: ...


class BatchBooking:
    def __init__(self, books: Books) -> None:
        self._books = books
        self._store = BatchStore(books.database)
        self._calls = CallStore(books.database)

    def take(self, call: Call, news: News) -> None:
        """`call` is the one that brought the news."""
        match news:
            case Uploaded() if forgotten.FLAG not in call.flags:
                self._store.note_upload(news.file_id, call.upstream, news.manifest)
            case Submitted():
                self._submitted(call, news)
            case BatchEnded():
                self._ended(news)
            case FileRead():
                self._store.note_read(news.file_id)
                if batch_id := news.batch_id or self._store.batch_of(news.file_id):
                    self._review(self._store.get(batch_id))

    def book_lines(self, lines: Sequence[tuple[Call, Line]]) -> int:
        """They are all from one file. Returns how many were new."""
        first = lines[0][1]
        batch_id = first.batch_id or self._store.batch_of(first.file_id)
        if batch_id is None:
            return 0
        batch = self._store.get(batch_id)
        booked = self._store.lines_marked([line.mark for _, line in lines])
        new: dict[str, Call] = {}
        misplaced: dict[str, BookedLine] = {}
        for call, line in lines:
            twin = _twin_of(line, batch_id, booked[line.mark])
            if twin is None:
                new[line.mark] = call
            elif _knows_better(line, batch_id, twin):
                misplaced[line.mark] = twin._replace(is_imported=int(line.is_imported))
        if new or misplaced:
            self._add(new, batch, first.is_imported)
            self._move(list(misplaced.values()), batch)
            self._review(batch)
        return len(new)

    def _submitted(self, call: Call, news: Submitted) -> None:
        batch = self._store.get(news.batch_id)
        earlier = self._submitter_of(batch)
        if earlier and earlier.outcome == "pending":
            # A repeated request got the same batch back, which is paid for once.
            self._settle(call, None)
            return
        manifest = news.manifest or (self._store.manifest_of(news.input_file) if news.input_file else None)
        batch = Batch(news.batch_id, call.id, news.input_file, manifest, None if earlier else batch.end)
        if earlier is None:
            # Lines that came first are counted again as they are moved.
            self._move_all(batch.id, batch)
        self._review(batch)

    def _ended(self, end: BatchEnded) -> None:
        batch = self._store.get(end.batch_id)
        if batch.end == end:
            return
        batch.end = end
        for file_id in filter(None, (end.answers_file, end.errors_file)):
            self._store.note_results_file(file_id, batch.id)
            self._move_all(stand_in(file_id), batch)
        self._review(batch)

    def _add(self, by_mark: dict[str, Call], batch: Batch, is_imported: bool) -> None:
        submitter = self._submitter_of(batch)
        calls = [self._placed(call, batch, submitter) for call in by_mark.values()]
        for call in calls:
            call.id = call.request_id = new_id(int(datetime.fromisoformat(call.started_at).timestamp() * 1e6))
        self._books.add(calls)
        marked = zip(by_mark, calls, strict=True)
        self._store.add_lines([BookedLine(batch.id, mark, call.id, int(is_imported)) for mark, call in marked])

    def _move_all(self, kept_under: str, batch: Batch) -> None:
        after_mark = ""
        while lines := self._store.lines_of(kept_under, after_mark, _MOVED_AT_ONCE):
            self._move(lines, batch)
            after_mark = lines[-1].mark

    def _move(self, lines: Sequence[BookedLine], batch: Batch) -> None:
        if not lines:
            return
        submitter = self._submitter_of(batch)
        calls = self._calls.matching(*self._books.database.one_of("id", [line.call_id for line in lines]))
        placed = [self._placed(call, batch, submitter) for call in calls]
        self._books.replace(placed)
        if submitter and submitter.task:
            remembered = [call.id for call in placed if forgotten.FLAG not in call.flags]
            task_booking.put_in(self._books.database, submitter.task, remembered)
        self._store.remove_lines(lines)
        self._store.add_lines([line._replace(batch=batch.id) for line in lines])

    def _placed(self, line: Call, batch: Batch, submitter: Call | None) -> Call:
        """The line as one of this batch, priced. The batch's counts now include it."""
        call = replace(line, batch_id=None if is_stand_in(batch.id) else batch.id)
        if submitter:
            _put_in_name_of(submitter, call, batch.lines + 1)
        else:
            call.flag(SUBMITTER_UNKNOWN)
        if batch.manifest and len(batch.manifest.requests) == 1:
            # A line that failed does not say what it was for, and no line has the name that the request used.
            [requests] = batch.manifest.requests
            call.api, call.endpoint, call.request_model = requests.api, requests.endpoint, requests.model
            call.model = call.model or requests.model
        self._books.pricer.price(call)
        batch.lines += 1
        batch.answered += call.status == 200
        batch.cost = money.from_picos(money.to_picos(batch.cost) + money.to_picos(call.cost or "0"))
        is_forgotten = forgotten.FLAG in (*call.flags, *(submitter.flags if submitter else ()))
        return forgotten.stripped(call) if is_forgotten else call

    def _submitter_of(self, batch: Batch) -> Call | None:
        return self._calls.get(batch.call_id) if batch.call_id else None

    def _review(self, batch: Batch) -> None:
        """Saves a batch that has changed, and brings its submitter's call and hold into line with it."""
        if is_stand_in(batch.id):
            return
        self._store.save(batch)
        submitter = self._submitter_of(batch)
        if submitter is None:
            return
        has_every_line = batch.manifest is not None and batch.lines >= batch.manifest.lines > 0
        if not (has_every_line or self._has_every_answer(batch)):
            hold_release.hold_the_rest(self._books.database, submitter.id, batch.cost)
            return
        self._settle(submitter, batch.end)
        if has_every_line or self._is_all_read(batch):
            PollStore(self._books.database).remove(submitter.upstream, batch.id)

    def _settle(self, submitter: Call, end: BatchEnded | None) -> None:
        """The lines carry the cost, so the call that submitted them ends up free, which releases its hold."""
        call = replace(submitter, billable=False, outcome="ok", finish_reason=end.status if end else None)
        if end and end.error_code:
            call.outcome, call.error_code = "upstream_error", end.error_code
        self._books.pricer.price(call)
        if call != submitter:
            self._books.replace([forgotten.stripped(call) if forgotten.FLAG in call.flags else call])

    def _has_every_answer(self, batch: Batch) -> bool:
        """Only answered lines cost money, so the others are not waited for."""
        end = batch.end
        if end is None:
            # Results that are read by the batch's own id exist only once it has ended.
            return self._store.is_read(batch.id)
        if end.answered is not None and batch.answered >= end.answered:
            return True
        if end.answers_file is None:
            return not end.answered
        return self._store.is_read(end.answers_file) and batch.lines >= (end.answered or 0)

    def _is_all_read(self, batch: Batch) -> bool:
        files = (batch.end.answers_file, batch.end.errors_file) if batch.end else (batch.id,)
        return all(map(self._store.is_read, filter(None, files)))


def _twin_of(line: Line, batch_id: str, same_mark: Sequence[BookedLine]) -> BookedLine | None:
    """The same line, if it is booked already. An import may not know a line's batch, so there the ids decide."""
    for other in same_mark:
        if other.batch == batch_id:
            return other
    for other in same_mark:
        if line.has_own_id and (line.is_imported or other.is_imported):
            return other
        if other.is_imported and is_stand_in(other.batch) and not is_stand_in(batch_id):
            return other
    return None


def _knows_better(line: Line, batch_id: str, twin: BookedLine) -> bool:
    """Whether this sighting of a line says more surely which batch it is from."""
    if twin.batch == batch_id:
        return False
    if is_stand_in(twin.batch):
        return not (line.is_imported and is_stand_in(batch_id))
    return not line.is_imported and not is_stand_in(batch_id)


def _put_in_name_of(submitter: Call, call: Call, number: int) -> None:
    for name in _FROM_SUBMITTER:
        setattr(call, name, getattr(submitter, name))
    call.add_terms(submitter.terms or ())
    call.unflag(SUBMITTER_UNKNOWN)
    # The cost falls in the period that held its estimate. A microsecond for each line keeps them in order.
    started = datetime.fromisoformat(submitter.started_at) + timedelta(microseconds=number)
    call.started_at = timestamps.from_datetime(started)
    call.completed_at = max(call.completed_at or "", call.started_at)
