"""The alert on a database that cannot be written. It is kept beside the journal, where it outlives a restart."""

import asyncio
import fcntl
import logging
import os
from contextlib import suppress
from itertools import count
from pathlib import Path

import msgspec

from tallygate.alerts.alert import Alert
from tallygate.alerts.site import Site
from tallygate.alerts.webhooks.posting import post
from tallygate.alerts.webhooks.webhook import Webhook

log = logging.getLogger(__name__)


class Outage(msgspec.Struct):
    alert: Alert
    told: list[str] = []
    """The webhooks that have had the message on its start."""


class OutageFile:
    """A full disk is a likely cause of an outage, so nothing here fails for want of the disk."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "outage.json"
        self._owner_path = folder / "outage.owner"
        self._owner: int | None = None

    def try_to_own(self) -> bool:
        """Of the processes that share the folder, one keeps the file for as long as it lives."""
        try:
            if self._owner is None:
                self._owner = os.open(self._owner_path, os.O_CREAT | os.O_RDWR, 0o600)
            fcntl.flock(self._owner, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            # If there is no telling who owns it, two messages are better than none.
            return not isinstance(error, BlockingIOError)
        return True

    def read(self) -> Outage | None:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=Outage)
        except (OSError, msgspec.DecodeError):
            return None

    def write(self, outage: Outage) -> None:
        with suppress(OSError):
            draft = self._path.with_suffix(".draft")
            draft.write_bytes(msgspec.json.encode(outage))
            draft.replace(self._path)

    def clear(self) -> None:
        with suppress(OSError):
            self._path.unlink()

    def close(self) -> None:
        if self._owner is not None:
            os.close(self._owner)
            self._owner = None

    def drop_stale_lock(self) -> None:
        """A lock in a folder that has been made anew keeps out no process that starts later."""
        with suppress(OSError):
            if self._owner is None or not self._owner_path.parent.is_dir():
                return
            if not (self._owner_path.exists() and os.path.samestat(os.fstat(self._owner), self._owner_path.stat())):
                self.close()


class Crier:
    """Posts an outage's start straight to the webhooks, as the outbox is in the database."""

    def __init__(self, site: Site, file: OutageFile) -> None:
        self._site = site
        self._file = file
        self._telling: dict[str, asyncio.Task[None]] = {}
        self._stopping = asyncio.Event()

    def tell_all(self, outage: Outage) -> None:
        self._stopping.clear()
        for identity, webhook in self._site.webhooks.items():
            if identity not in outage.told and identity not in self._telling:
                self._telling[identity] = asyncio.create_task(self._tell(webhook, outage))

    async def stop(self) -> None:
        """A post that is under way may end, so that it is known who was told."""
        self._stopping.set()
        tasks, self._telling = self._telling.values(), {}
        await asyncio.gather(*tasks)

    async def _tell(self, webhook: Webhook, outage: Outage) -> None:
        for failures in count():
            failure = await post(webhook, outage.alert.message("firing"))
            if failure and not failures:
                log.error("%s %s", webhook.name, failure.words)
            if failure is None or failure.is_final:
                outage.told.append(webhook.identity)
                self._file.write(outage)
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(max(webhook.style.pause, failure.pause_after(failures))):
                    await self._stopping.wait()
                    return
