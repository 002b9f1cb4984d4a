"""The journal: each process appends what happens to its own files, before the ledger hears of it."""

import fcntl
import logging
import os
import secrets
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from tallygate.accounting.call import Call
from tallygate.accounting.clues import Clues
from tallygate.accounting.errors import UserError
from tallygate.accounting.file_identity import identity
from tallygate.accounting.incidents import Incidents
from tallygate.accounting.journal.segment import Segment
from tallygate.accounting.late_news import News
from tallygate.accounting.shape import Toolset
from tallygate.accounting.storable import to_json
from tallygate.accounting.transcript import Transcript

VERSION = 2
_SEGMENT_BYTES = 4 << 20
_MOST_SEGMENTS_KEPT_OPEN = 32
_MOST_UNWRITTEN_BYTES = 16 << 20
# Empty lines, which readers skip. A whole block of them, as a full disk may still have room in the file's last one.
_PROBE = b"\n" * 4096
log = logging.getLogger(__name__)


class Hold(Struct, frozen=True, array_like=True, gc=False):
    """What a call goes on counting at under spend caps, if it is booked without its whole cost."""

    amount: str
    currency: str
    scopes: tuple[str, ...]


class Entry(Struct, omit_defaults=True, gc=False):
    """`ended` is complete in itself. `settled` carries the result of a background call, seen by a later read.

    `seen` carries only news of a batch, and its call is booked only if the news makes it a new line.
    """

    version: int
    event: Literal["began", "ended", "settled", "seen"]
    call: Call
    transcript: Transcript | None = None
    held_ids: tuple[str, ...] = ()
    """Of the files, batches and so on that the reply showed its upstream to hold."""
    clues: Clues | None = None
    toolset: Toolset | None = None
    news: tuple[News, ...] = ()
    hold: Hold | None = None


class Line(Struct, gc=False):
    """An entry as it is written."""

    data: bytes
    has_ended: bool


def line_of(entry: Entry) -> Line:
    return Line(to_json(entry) + b"\n", entry.event != "began")


def segments_of(lock_path: Path) -> list[Path]:
    """A journal is a lock file, and numbered files of entries beside it. These are the latter, oldest first."""
    return sorted(lock_path.parent.glob(f"{lock_path.stem}.*.jsonl"))


def try_lock(lock_path: Path) -> int | None:
    """Takes over the journal of a process that has died. Returns the descriptor that holds its lock."""
    try:
        descriptor = os.open(lock_path, os.O_RDWR)
    except FileNotFoundError:
        return None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def _make_lock(lock_path: Path, ledger_id: str) -> int:
    """Makes the lock file of a new journal, which names its ledger. Returns the descriptor that holds the lock."""
    # Locked before it has its name, so that nobody can adopt it in between.
    unnamed = lock_path.with_suffix(".new")
    descriptor = os.open(unnamed, os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    with suppress(OSError):  # a full disk must not keep the proxy from starting
        os.write(descriptor, ledger_id.encode())
    unnamed.rename(lock_path)
    return descriptor


class Journal:
    """Appending never raises. What the disk refuses waits in memory, up to a bound, and the rest is counted."""

    def __init__(self, directory: Path, ledger_id: str = "") -> None:
        self.ledger_id = ledger_id
        self.lock_path = directory / f"{os.getpid()}-{secrets.token_hex(4)}.lock"
        self.error: str | None = None
        self.lost_calls = 0
        self._unwritten: deque[bytes] = deque()
        self._unwritten_bytes = 0
        self._mutex = threading.Lock()
        self._segment: Segment | None = None
        self._unbooked: dict[Path, Segment] = {}
        self._segment_number = 0
        try:
            directory.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._lock = _make_lock(self.lock_path, ledger_id)
        except OSError as error:
            raise UserError(f"cannot write the journal in {directory}: {error.strerror}; set `journal_dir`") from error

    def settled(self, result: Call) -> None:
        self.append(Entry(VERSION, "settled", result))

    def seen(self, entries: Sequence[Entry]) -> None:
        if entries:
            self.append_lines([line_of(entry) for entry in entries])

    def append(self, entry: Entry) -> None:
        self.append_lines([line_of(entry)])

    def append_lines(self, lines: Sequence[Line]) -> None:
        """In one write. If that fails half-way, a call may be told of twice, and is still booked once."""
        # A call's beginning is of use only after a crash, which memory would not survive.
        endings = [line.data for line in lines if line.has_ended]
        if not self._write(b"".join([line.data for line in lines]), calls=len(endings)):
            for ending in endings:
                self._keep_in_memory(ending)

    @property
    def unwritten(self) -> int:
        """How many entries wait in memory."""
        return len(self._unwritten)

    def current_segment(self) -> Path | None:
        """The file that may still grow."""
        with self._mutex:
            return None if self._segment is None else self._segment.path

    def unwritten_lines(self) -> list[bytes]:
        with self._mutex:
            return list(self._unwritten)

    def forget_unwritten(self, count: int) -> None:
        with self._mutex:
            for _ in range(count):
                self._unwritten_bytes -= len(self._unwritten.popleft())

    def probe(self) -> None:
        """Finds out whether a failed disk takes writes again, and if so gives it what waits in memory."""
        if self.error:
            self._write(_PROBE, calls=0)
        for line in self.unwritten_lines():
            if self.error or not self._write(line, calls=1):
                return
            self.forget_unwritten(1)

    def belong_to(self, ledger_id: str) -> None:
        """Names the ledger that may adopt this journal. Any may adopt one that names none."""
        self.ledger_id = ledger_id
        with suppress(OSError):
            os.ftruncate(self._lock, 0)
            os.pwrite(self._lock, ledger_id.encode(), 0)

    def discard(self, path: Path) -> None:
        """Deletes a segment whose entries are all booked."""
        path.unlink(missing_ok=True)
        with self._mutex:
            segment = self._unbooked.pop(path, None)
        if segment:
            segment.close()

    def repair(self, incidents: Incidents) -> list[Path]:
        """Puts back whatever was deleted or replaced. Returns the segments that must be read from their start again."""
        with self._mutex:
            segments = list(self._unbooked.values())
        missing = [segment for segment in segments if not segment.is_in_place]
        has_lock = identity(self.lock_path) == identity(self._lock)
        if missing or not has_lock:
            folder = self.lock_path.parent
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            if not has_lock:
                old_lock, self._lock = self._lock, _make_lock(self.lock_path, self.ledger_id)
                os.close(old_lock)
            lost = sum(map(self._put_back, missing))
            outcome = f"up to {lost} calls were lost with them" if lost else "no call was lost"
            incidents.note(
                "journal_restored", f"the journal's files in {folder} were gone, and are made again; {outcome}"
            )
        emptied = [segment for segment in segments if segment.was_cut_short]
        for segment in emptied:
            with self._mutex:
                segment.size = 0
            incidents.note("journal_emptied", f"{segment.path} was cut short; calls not yet booked from it are lost")
        return [segment.path for segment in emptied]

    def _put_back(self, segment: Segment) -> int:
        """Returns the number of calls that cannot be had back."""
        with self._mutex:
            if segment.descriptor is not None:
                segment.put_back()
                return 0
            del self._unbooked[segment.path]
            self.lost_calls += segment.calls
            return segment.calls

    def end_segment(self) -> None:
        with self._mutex:
            self._close_segment()

    def close(self) -> None:
        """Releases the journal. Whatever is still in it is left for another process to adopt."""
        self.end_segment()
        for segment in self._unbooked.values():
            segment.close()
        if not segments_of(self.lock_path):
            self.lock_path.unlink(missing_ok=True)
        os.close(self._lock)

    def _keep_in_memory(self, line: bytes) -> None:
        with self._mutex:
            if self._unwritten_bytes + len(line) > _MOST_UNWRITTEN_BYTES:
                self.lost_calls += 1
            else:
                self._unwritten.append(line)
                self._unwritten_bytes += len(line)

    def _write(self, line: bytes, calls: int) -> bool:
        """Returns whether the disk took it."""
        with self._mutex:
            try:
                if self._segment is None:
                    self._segment_number += 1
                    self._segment = Segment(self._path(self._segment_number))
                    self._unbooked[self._segment.path] = self._segment
                # After a failure the file may end in half a line, which must not swallow this one.
                self._segment.write(b"\n" + line if self.error else line)
            except OSError as error:
                if not self.error:
                    log.error("cannot write the journal: %s; calls still flow and wait in memory", error.strerror)
                self.error = error.strerror or "write failed"
                return False
            if self.error:
                log.warning("the journal is being written again")
                self.error = None
            self._segment.calls += calls
            if self._segment.size > _SEGMENT_BYTES:
                self._close_segment()
            return True

    def _close_segment(self) -> None:
        if self._segment is not None and len(self._unbooked) > _MOST_SEGMENTS_KEPT_OPEN:
            self._segment.close()
        self._segment = None

    def _path(self, number: int) -> Path:
        return self.lock_path.with_suffix(f".{number:010d}.jsonl")
