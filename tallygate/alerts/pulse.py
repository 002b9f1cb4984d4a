"""The job that signs in at each look, and that tells the webhooks by itself when the database does not let it.

Without the database, processes cannot agree on who speaks. So they agree beforehand: the place (a machine's journal
folder) of the oldest process speaks at once, through the one process there that owns the outage file. Other places
wait, and speak only if the outage lasts, because the speaker may be gone too.
"""

import asyncio
import logging
import secrets
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

from tallygate.accounting import timestamps
from tallygate.accounting.database.interface import DatabaseUnavailable, StatementRefused
from tallygate.alerts.alert import Alert
from tallygate.alerts.outage import Crier, Outage, OutageFile
from tallygate.alerts.roll_call import RollCall
from tallygate.alerts.site import Site
from tallygate.alerts.store import AlertStore, silence_allowed

SECONDS_BEFORE_OTHERS_SPEAK = 600
# The wait for the write lock is the interval between looks, within these bounds.
_SHORTEST_WAIT, _LONGEST_WAIT = 1, 10
# A database that hangs gives no error. It gets this much longer than the lock does.
_SECONDS_TO_ANSWER = 4
# A trouble counts when a later look still finds it. What an outage leaves behind is gone by then.
_SECONDS_TO_COUNT = 2
_NOT_WRITABLE = (DatabaseUnavailable, StatementRefused, TimeoutError)
_Result = TypeVar("_Result")
log = logging.getLogger(__name__)


class Pulse:
    def __init__(self, site: Site, troubles: Callable[[], list[str]]) -> None:
        self._site = site
        self._troubles = troubles
        folder = site.current_config().journal_path
        self._file = OutageFile(folder)
        self._place = f"{socket.gethostname()}:{folder}"
        self._process = f"{timestamps.now()} {secrets.token_hex(4)}"
        self._speaker = self._place
        self._first_seen: dict[str, float] = {}
        self._reported: list[str] = []
        self._failing_since: datetime | None = None
        self._outage: Outage | None = None
        self._crier = Crier(site, self._file)
        # Its own thread: the shared ones may all be waiting for the database, or be busy while it is well.
        self._thread = ThreadPoolExecutor(1, "pulse")

    async def run(self) -> None:
        while True:
            began = time.monotonic()
            if self._site.settings.rules or self._outage:
                await self._beat()
            await self._site.until_next_look(began)

    async def close(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(3):
                await self._crier.stop()
        with suppress(*_NOT_WRITABLE):
            await self._ask(partial(RollCall(self._site.database).sign_out, self._process), seconds=1)
        self._thread.shutdown(wait=False, cancel_futures=True)
        self._file.close()

    async def _beat(self) -> None:
        if not self._failing_since:  # a new owner would tell of the same outage again
            self._file.drop_stale_lock()
        is_owner = self._file.try_to_own()
        if is_owner and not self._outage:
            self._outage = self._file.read()
        now = datetime.now(UTC)
        try:
            await self._sign_in(now)
            self._failing_since = None
            if self._outage:
                await self._hand_over(self._outage)
        except _NOT_WRITABLE as error:
            self._failing_since = self._failing_since or now
            # What was wrong before the outage is not the outage's doing, and its alert goes on.
            self._first_seen = {each: seen for each, seen in self._first_seen.items() if each in self._reported}
            if is_owner:
                self._speak_up(self._failing_since, error)

    async def _sign_in(self, now: datetime) -> None:
        clock = time.monotonic()
        self._first_seen = {trouble: self._first_seen.get(trouble, clock) for trouble in self._troubles()}
        lasting = [trouble for trouble, seen in self._first_seen.items() if clock - seen >= _SECONDS_TO_COUNT]
        every = self._site.settings.every
        wait = min(max(every, _SHORTEST_WAIT), _LONGEST_WAIT)
        until = now + silence_allowed(every)
        sign_in = partial(RollCall(self._site.database).sign_in, self._process, self._place, lasting, until, wait)
        self._speaker = await self._ask(sign_in, wait + _SECONDS_TO_ANSWER)
        self._reported = lasting

    def _speak_up(self, since: datetime, error: Exception) -> None:
        if not self._outage:
            is_watched = any(rule.kind == "health" for rule in self._site.settings.rules)
            has_lasted = (datetime.now(UTC) - since).total_seconds() >= SECONDS_BEFORE_OTHERS_SPEAK
            if not is_watched or not (self._speaker == self._place or has_lasted):
                return
            self._outage = Outage(self._alert(since, error))
            self._file.write(self._outage)
            log.warning("a health alert is firing: the database cannot be written")
        self._crier.tell_all(self._outage)

    def _alert(self, since: datetime, error: Exception) -> Alert:
        # The database's own words may name its users and hosts, and stay in the log.
        how = "its tables were changed" if isinstance(error, StatementRefused) else "it is locked, full or out of reach"
        summary = (
            f"The proxy on {socket.gethostname()} cannot write the database: {how}. "
            "Calls wait in the journal, and other alerts are not checked. The log has the cause."
        )
        url = self._site.dashboard.removesuffix("/ui") + "/healthz"
        return Alert(secrets.token_hex(12), "", "database", "health", summary, 1, url, timestamps.from_datetime(since))

    async def _hand_over(self, outage: Outage) -> None:
        await self._crier.stop()
        alert = outage.alert.ended(timestamps.now(), "The database is being written again.", 0)
        record = partial(AlertStore(self._site.database).record_outage, alert, list(self._site.webhooks), outage.told)
        await self._ask(record, _LONGEST_WAIT)
        self._outage = None
        self._file.clear()

    async def _ask(self, work: Callable[[], _Result], seconds: float) -> _Result:
        async with asyncio.timeout(seconds):
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
