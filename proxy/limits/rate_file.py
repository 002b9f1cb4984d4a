"""The file in which all the processes of one machine count rates, under one lock.

It is a hash table of a fixed size, which the system keeps in its page cache. A process that is killed leaves it in
order: the kernel frees its lock, and each change is one write within one page.
"""

import fcntl
import hashlib
import os
import secrets
import struct
import threading
import time
import weakref
from pathlib import Path

from tallygate.accounting.errors import UserError
from tallygate.proxy.limits.last_minute import MINUTE, STEP_BYTES, LastMinute

# The first row holds only the file's own random name, and the number of the last news that it has taken in.
_NAME_BYTES = 8
_NEWS_NUMBER = struct.Struct("<q")
# Each account belongs in one row, and may have any slot in it.
_ROWS = 4096
_SLOTS_IN_ROW = 16
_SLOT_BYTES = 1024
_ROW_BYTES = _SLOTS_IN_ROW * _SLOT_BYTES
# A slot has the account, the time of its newest step and the number of steps; then the steps.
_ACCOUNT_BYTES = 8
_SLOT_HEAD = struct.Struct(f"<{_ACCOUNT_BYTES}sqB")
_MOST_PLACES_REMEMBERED = 10_000
_MOST_SLOTS_REMEMBERED = 256
_LOCK_WAIT_SECONDS = 1
_LOCK_IF_FREE = fcntl.LOCK_EX | fcntl.LOCK_NB
_SECONDS_BETWEEN_TRIES = 0.0001


def account_of(per: str, party: str) -> bytes:
    """Only this hash is stored, so that no user's name is left behind in the file or the database."""
    return hashlib.blake2b(f"{per}\n{party}".encode(errors="surrogatepass"), digest_size=_ACCOUNT_BYTES).digest()


class RateFile:
    """`with` takes its lock, which every other method needs."""

    def __init__(self, folder: Path, ledger_id: str, rows: int = _ROWS) -> None:
        self.crowded_out = 0
        """Accounts that this process made forget their counts, to give their slots to others."""
        self._rows = rows
        self._mutex = threading.Lock()
        self._holder_is_stuck = False
        self._last_places: dict[bytes, int] = {}
        self._written: dict[bytes, tuple[bytes, LastMinute]] = {}
        # Several ledgers may share a folder.
        self.path = folder / f"rates-{hashlib.blake2b(ledger_id.encode(), digest_size=4).hexdigest()}.bin"
        try:
            self._file = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o600)
            weakref.finalize(self, os.close, self._file)
            with self:
                if not os.pread(self._file, _NAME_BYTES, 0):
                    os.pwrite(self._file, secrets.token_bytes(_NAME_BYTES) + _NEWS_NUMBER.pack(0), 0)
                self.name = os.pread(self._file, _NAME_BYTES, 0).hex()
        except OSError as error:
            raise UserError(f"cannot count rates in {self.path}: {error.strerror or error}") from error

    def __enter__(self) -> None:
        self._mutex.acquire()
        try:
            self._lock_out_other_processes()
        except BaseException:
            self._mutex.release()
            raise

    def __exit__(self, *error: object) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_UN)
        finally:
            self._mutex.release()

    def read(self, account: bytes, now: int) -> tuple[int | None, LastMinute]:
        """Where in the file the account is, if anywhere, and what it has used."""
        if place := self._last_places.get(account):
            slot = os.pread(self._file, _SLOT_BYTES, place)
            written = self._written.pop(account, None)
            # A short cut: what this process wrote last need not be unpacked, if no other has changed it.
            if written and slot.startswith(written[0]):
                used = written[1]
                used.move_to(now)
                return place, used
            if slot.startswith(account):
                return place, _unpack(slot, 0, now)
        start = self._start_of_row(account)
        row = os.pread(self._file, _ROW_BYTES, start)
        for offset in range(0, len(row), _SLOT_BYTES):
            if row.startswith(account, offset):
                if len(self._last_places) >= _MOST_PLACES_REMEMBERED:
                    self._last_places.clear()
                self._last_places[account] = start + offset
                return start + offset, _unpack(row, offset, now)
        return None, LastMinute()

    def write(self, account: bytes, place: int | None, used: LastMinute, now: int) -> None:
        """`place` is what `read` gave."""
        times = used.times
        if not times:
            return
        if place is None:
            place = self._make_room(account, now)
        slot = _SLOT_HEAD.pack(account, times[-1], len(times)) + used.packed()
        os.pwrite(self._file, slot, place)
        if len(self._written) >= _MOST_SLOTS_REMEMBERED:
            self._written.clear()
        self._written[account] = slot, used

    def add(self, account: bytes, at: int, requests: int, tokens: int, now: int) -> None:
        if at > now - MINUTE:
            place, used = self.read(account, now)
            used.add(at, requests, tokens)
            self.write(account, place, used, now)

    def last_news(self) -> int:
        (number,) = _NEWS_NUMBER.unpack(os.pread(self._file, _NEWS_NUMBER.size, _NAME_BYTES))
        return int(number)

    def note_news(self, number: int) -> None:
        os.pwrite(self._file, _NEWS_NUMBER.pack(number), _NAME_BYTES)

    def _start_of_row(self, account: bytes) -> int:
        return (1 + int.from_bytes(account) % self._rows) * _ROW_BYTES

    def _make_room(self, account: bytes, now: int) -> int:
        """A slot that has been idle for a minute, or else that of the party which has made the fewest requests."""
        start = self._start_of_row(account)
        row = os.pread(self._file, _ROW_BYTES, start).ljust(_ROW_BYTES, b"\0")
        offsets = range(0, _ROW_BYTES, _SLOT_BYTES)
        for offset in offsets:
            _, newest, _ = _SLOT_HEAD.unpack_from(row, offset)
            if newest <= now - MINUTE:
                return start + offset

        def weight(offset: int) -> tuple[int, int]:
            used = _unpack(row, offset, now)
            return sum(used.requests), sum(used.tokens)

        self.crowded_out += 1
        return start + min(offsets, key=weight)

    def _lock_out_other_processes(self) -> None:
        """The lock is held for microseconds. A process that was frozen with it is waited for once, not by each call."""
        deadline = None
        while True:
            try:
                fcntl.flock(self._file, _LOCK_IF_FREE)
            except BlockingIOError:
                deadline = deadline or time.monotonic() + _LOCK_WAIT_SECONDS
                if self._holder_is_stuck or time.monotonic() > deadline:
                    self._holder_is_stuck = True
                    raise TimeoutError("another process keeps the file locked") from None
                time.sleep(_SECONDS_BETWEEN_TRIES)
            else:
                self._holder_is_stuck = False
                return


def _unpack(row: bytes, offset: int, now: int) -> LastMinute:
    _, _, count = _SLOT_HEAD.unpack_from(row, offset)
    steps_start = offset + _SLOT_HEAD.size
    used = LastMinute(row[steps_start : steps_start + count * STEP_BYTES])
    used.move_to(now)
    return used
