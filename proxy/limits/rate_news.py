"""How replicas learn what the others have counted: each process leaves its counts in the database, and reads theirs."""

import logging
import threading
import time
from contextlib import suppress

import msgspec

from tallygate.accounting.database.interface import Database, DatabaseUnavailable
from tallygate.proxy.limits.last_minute import MINUTE, SECOND, now_ms
from tallygate.proxy.limits.rate_file import RateFile

_SECONDS_BETWEEN_EXCHANGES = 0.25
_DATABASE_WAIT_SECONDS = 1
_MOST_UNSENT = 50_000
# Calls wait for the file while these go in, which takes about a millisecond.
_TAKEN_AT_ONCE = 100
_SECONDS_FOR_CALLS_BETWEEN = 0.0005
_KEPT_MS = 2 * MINUTE
log = logging.getLogger(__name__)


class _Count(msgspec.Struct, array_like=True, gc=False):
    account: bytes
    at: int
    requests: int
    tokens: int


class RateNews:
    """One row of `_rate_news` holds all that one process counted between two exchanges."""

    def __init__(self, database: Database, file: RateFile) -> None:
        self.failed_exchanges = 0
        self._database = database
        self._file = file
        self._unsent: dict[tuple[bytes, int], _Count] = {}
        """By account and second. The file's lock guards it."""
        self._sending: list[_Count] = []
        self._is_cut_off = False

    def tell(self, account: bytes, at: int, requests: int, tokens: int) -> None:
        """Call it with the file's lock."""
        key = account, at // SECOND
        if count := self._unsent.get(key):
            count.at = max(count.at, at)
            count.requests += requests
            count.tokens += tokens
        elif len(self._unsent) < _MOST_UNSENT:
            self._unsent[key] = _Count(account, at, requests, tokens)

    def run(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            self.exchange()
            stopping.wait(_SECONDS_BETWEEN_EXCHANGES)
        with suppress(DatabaseUnavailable):
            self._send()

    def exchange(self) -> None:
        try:
            self._receive()
            self._send()
        except DatabaseUnavailable:
            self.failed_exchanges += 1
            if not self._is_cut_off:
                log.warning("the database does not answer; until it does, rate limits count only this machine's calls")
            self._is_cut_off = True
        else:
            self._is_cut_off = False

    def _send(self) -> None:
        with self._file:
            unsent, self._unsent = self._unsent, {}
        now, database = now_ms(), self._database
        waiting = [count for count in (*self._sending, *unsent.values()) if count.at > now - MINUTE]
        self._sending = waiting[-_MOST_UNSENT:]
        if not self._sending:
            return
        counts = msgspec.json.encode(self._sending).decode()
        with database.transaction_on("rate news", _DATABASE_WAIT_SECONDS):
            # Numbers rise in the order of the commits. They follow the clock, so they also rise in a restored ledger.
            [(newest,)] = database.query("SELECT MAX(number) FROM _rate_news")
            number = max(now, (newest or 0) + 1)
            database.execute("INSERT INTO _rate_news VALUES (?, ?, ?)", [number, self._file.name, counts])
            database.execute("DELETE FROM _rate_news WHERE number < ?", [now - _KEPT_MS])
        self._sending = []

    def _receive(self) -> None:
        file = self._file
        with file:
            last = file.last_news()
        sql = "SELECT number, counts FROM _rate_news WHERE number > ? AND sender <> ? ORDER BY number"
        for number, counts in self._database.query(sql, [last, file.name]):
            with file:
                if number <= file.last_news():
                    continue  # another worker has taken it
                file.note_news(number)
            self._take_in(msgspec.json.decode(counts, type=list[_Count]))

    def _take_in(self, counts: list[_Count]) -> None:
        for first in range(0, len(counts), _TAKEN_AT_ONCE):
            with self._file:
                now = now_ms()
                for count in counts[first : first + _TAKEN_AT_ONCE]:
                    # The sender's clock may be ahead of ours.
                    self._file.add(count.account, min(count.at, now), count.requests, count.tokens, now)
            time.sleep(_SECONDS_FOR_CALLS_BETWEEN)
