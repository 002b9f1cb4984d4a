"""Reads and overwrites single lines of journals, whose writers may still be appending to them."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from tallygate.accounting.journal.writer import VERSION, Entry
from tallygate.accounting.storable import to_json


class Line(NamedTuple):
    path: Path
    offset: int
    data: bytes
    entry: Entry | None
    """None if it is torn, or of a later version."""

    def overwrite(self, entry: Entry) -> bool:
        """Every other line keeps its place, which its reader relies on. Returns False if the entry does not fit."""
        data = to_json(entry)
        if len(data) > len(self.data):
            return False
        self._write(data.ljust(len(self.data)))
        return True

    def blank(self) -> None:
        self._write(b"\n" * len(self.data))

    def _write(self, data: bytes) -> None:
        with suppress(FileNotFoundError), self.path.open("r+b") as file:
            file.seek(self.offset)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())


def lines_in(directory: Path, ledger_id: str) -> Iterator[Line]:
    """Of this ledger's journals, and of the entries that were set aside. A segment may be deleted at any moment."""
    for path in sorted(directory.glob("*.jsonl")):
        if _ledger_of(path) not in ("", ledger_id):
            continue
        with suppress(FileNotFoundError), path.open("rb") as file:
            offset = 0
            for line in file:
                if data := line.removesuffix(b"\n"):
                    yield Line(path, offset, data, _entry(data))
                offset += len(line)


def _ledger_of(segment: Path) -> str:
    try:
        return segment.with_name(segment.name.partition(".")[0] + ".lock").read_text()
    except FileNotFoundError:
        return ""


def _entry(data: bytes) -> Entry | None:
    try:
        entry = msgspec.json.decode(data, type=Entry)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    return entry if entry.version <= VERSION else None
