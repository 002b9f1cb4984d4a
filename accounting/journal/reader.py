"""Reads a journal in order, remembering how far the ledger has got."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec

from tallygate.accounting.call import Call
from tallygate.accounting.journal.writer import VERSION, Entry, segments_of

_BATCH_BYTES = 1 << 20
_decode = msgspec.json.Decoder(Entry).decode


class NewerJournal(Exception):
    """Written by a later version of the product, and left for it."""


class _Versioned(msgspec.Struct):
    """The one field that the entries of every version have."""

    version: int


def parse(lines: Iterable[bytes]) -> list[Entry]:
    """A torn line is skipped: its call was not yet forwarded, or its client did not get the last bytes."""
    entries = []
    for line in lines:
        try:
            entry = _decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError):
            if _is_newer(line):
                raise NewerJournal from None
            continue
        if entry.version > VERSION:
            raise NewerJournal
        entries.append(entry)
    return entries


def _is_newer(line: bytes) -> bool:
    try:
        return msgspec.json.decode(line, type=_Versioned).version > VERSION
    except (msgspec.DecodeError, UnicodeDecodeError):
        return False


class JournalReader:
    """Follows the segments of one journal, which is named by its lock file."""

    def __init__(self, lock_path: Path) -> None:
        self._lock_path = lock_path
        self._offsets: dict[Path, int] = {}
        # Each call that began and has not ended, by its id, with the segment that says so.
        self._open: dict[str, tuple[Call, Path]] = {}

    def drain(self, book: Callable[[list[Entry]], None], growing: Callable[[], Path | None]) -> None:
        """Books all that is new, then deletes the segments that are done. If `book` raises, the place is kept.

        `growing` gives the segment that is still being written, if there is one.
        """
        segments = segments_of(self._lock_path)
        # Asked after the listing and before the reading, so that a segment counted as complete is read whole.
        current = growing()
        for segment in segments:
            self._drain_segment(segment, book)
        needed = {segment for _, segment in self._open.values()}
        for segment in segments:
            if segment != current and segment not in needed:
                segment.unlink(missing_ok=True)
                self._offsets.pop(segment, None)

    def open_calls(self) -> list[Call]:
        """Calls that began and have not ended."""
        return [call for call, _ in self._open.values()]

    def forget(self, call_ids: Iterable[str]) -> None:
        for call_id in call_ids:
            self._open.pop(call_id, None)

    def _drain_segment(self, segment: Path, book: Callable[[list[Entry]], None]) -> None:
        offset = self._offsets.get(segment, 0)
        size = _BATCH_BYTES
        with segment.open("rb", buffering=0) as file:
            # Large reads, because each system call hands the GIL back and forth with the event loop.
            while data := os.pread(file.fileno(), size, offset):
                *lines, unfinished = data.split(b"\n")
                self._take(parse(lines), segment, book)
                offset += len(data) - len(unfinished)
                self._offsets[segment] = offset
                if len(data) < size:
                    return
                # With no whole line in it, the read was shorter than one entry.
                size = _BATCH_BYTES if lines else size * 2

    def _take(self, entries: list[Entry], segment: Path, book: Callable[[list[Entry]], None]) -> None:
        book([entry for entry in entries if entry.event != "began"])
        for entry in entries:
            if entry.event == "began":
                self._open[entry.call.id] = (entry.call, segment)
            elif entry.event == "ended":
                self._open.pop(entry.call.id, None)
