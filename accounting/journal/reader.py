"""Reads a journal in order, remembering how far the ledger has got."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec

from tallygate.accounting.journal.writer import VERSION, Entry, segments_of

_BATCH_BYTES = 1 << 20
_decode = msgspec.json.Decoder(Entry).decode


class NewerJournal(Exception):
    """Written by a later version of the product, and left for it."""


class _Versioned(msgspec.Struct):
    """The one field that the entries of every version have."""

    version: int


def parse(lines: Iterable[bytes]) -> tuple[list[Entry], list[bytes]]:
    """The entries, and the lines that cannot be read."""
    entries, unreadable = [], []
    for line in filter(None, lines):
        try:
            entry = _decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError):
            if _is_newer(line):
                raise NewerJournal from None
            unreadable.append(line)
            continue
        if entry.version > VERSION:
            raise NewerJournal
        entries.append(entry)
    return entries, unreadable


def _is_newer(line: bytes) -> bool:
    try:
        return msgspec.json.decode(line, type=_Versioned).version > VERSION
    except (msgspec.DecodeError, UnicodeDecodeError):
        return False


class JournalReader:
    """Follows the segments of one journal, which is named by its lock file."""

    def __init__(
        self, lock_path: Path, on_unreadable: Callable[[Path, list[bytes]], None], discard: Callable[[Path], None]
    ) -> None:
        """`discard` deletes a segment that is done."""
        self._lock_path = lock_path
        self._on_unreadable = on_unreadable
        self._discard = discard
        self._offsets: dict[Path, int] = {}
        # Each call that began and has not ended, by its id, with the segment that says so.
        self._open: dict[str, tuple[Entry, Path]] = {}

    def drain(self, book: Callable[[list[Entry]], None], growing: Callable[[], Path | None]) -> None:
        """Books all that is new, then deletes the segments that are done. If `book` raises, the place is kept.

        `growing` gives the segment that is still being written, if there is one.
        """
        segments = segments_of(self._lock_path)
        # Asked after the listing and before the reading, so that a segment counted as complete is read whole.
        current = growing()
        for segment in segments:
            self._drain_segment(segment, book, is_complete=segment != current)
        needed = {segment for _, segment in self._open.values()}
        for segment in segments:
            if segment != current and segment not in needed:
                self._discard(segment)
                self._offsets.pop(segment, None)

    def rewind(self, segments: Iterable[Path]) -> None:
        for segment in segments:
            self._offsets.pop(segment, None)

    def open_calls(self) -> list[Entry]:
        """The calls that began and have not ended, as entries that end them."""
        return [msgspec.structs.replace(entry, version=VERSION, event="ended") for entry, _ in self._open.values()]

    def forget(self, call_ids: Iterable[str]) -> None:
        for call_id in call_ids:
            self._open.pop(call_id, None)

    def _drain_segment(self, segment: Path, book: Callable[[list[Entry]], None], is_complete: bool) -> None:
        offset = self._offsets.get(segment, 0)
        size = _BATCH_BYTES
        with segment.open("rb", buffering=0) as file:
            # Large reads, because each system call hands the GIL back and forth with the event loop.
            while data := os.pread(file.fileno(), size, offset):
                *lines, unfinished = data.split(b"\n")
                entries, unreadable = parse(lines)
                self._take(entries, segment, book)
                if unreadable:
                    self._on_unreadable(segment, unreadable)
                offset += len(data) - len(unfinished)
                self._offsets[segment] = offset
                if len(data) < size:
                    if unfinished and is_complete:
                        # Torn by a crash: its call was not yet forwarded, or its client did not get the last bytes.
                        self._on_unreadable(segment, [unfinished])
                        self._offsets[segment] += len(unfinished)
                    return
                # With no whole line in it, the read was shorter than one entry.
                size = _BATCH_BYTES if lines else size * 2

    def _take(self, entries: list[Entry], segment: Path, book: Callable[[list[Entry]], None]) -> None:
        book([entry for entry in entries if entry.event != "began"])
        for entry in entries:
            if entry.event == "began":
                self._open[entry.call.id] = (entry, segment)
            elif entry.event == "ended":
                self._open.pop(entry.call.id, None)
