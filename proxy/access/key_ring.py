"""The keys in memory. Calls are checked against this copy, so known keys work while the database is away."""

import asyncio
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import parse_qsl

from tallygate.accounting.database.interface import DatabaseUnavailable
from tallygate.proxy.access.key_store import Key, KeyStore, hash_of
from tallygate.proxy.dialects import KEY_HEADERS
from tallygate.proxy.key_shapes import AWS_SIGNATURE, OWN_PREFIX, access_key_in

_REFRESH_SECONDS = 0.5
_WAIT_FOR_NEW_KEY = 0.25


def presented_keys(headers: Mapping[str, str]) -> list[str]:
    """There can be several: an SDK sends one from its arguments, and another that it finds in the environment."""
    if OWN_PREFIX not in "".join(headers.values()):
        return []
    secrets = [headers[name].rpartition(" ")[2] for name in KEY_HEADERS if name in headers]
    authorization = headers.get("authorization", "")
    if authorization.startswith(AWS_SIGNATURE):
        secrets.append(access_key_in(authorization))
    return [secret for secret in secrets if secret.startswith(OWN_PREFIX)]


def keys_in_query(query: str, parameters: Sequence[str]) -> list[str]:
    return [value for name, value in parse_qsl(query) if name in parameters and value.startswith(OWN_PREFIX)]


class KeyRing:
    def __init__(self, store: KeyStore) -> None:
        self._store = store
        self._revision = store.revision()
        self._by_hash = store.by_hash()
        self._seen: dict[str, Key] = {}
        self._refreshed = asyncio.Event()
        self._wanted = asyncio.Event()

    @property
    def is_in_use(self) -> bool:
        """Revoking the last key does not open the door again."""
        return bool(self._by_hash)

    def known(self, secret: str) -> Key | None:
        key = self._seen.get(secret) or self._by_hash.get(hash_of(secret))
        if key:
            self._seen[secret] = key
        return key

    def seen_before(self, secret: str) -> Key | None:
        return self._seen.get(secret)

    async def find(self, secrets: Sequence[str]) -> list[Key]:
        """The active ones among the keys, or else those that are revoked or expired.

        An unknown key may have been made a moment ago, so this waits for one fresh look at the database.
        """
        keys = self._all_known(secrets)
        if len(keys) < len(secrets) and not _active(keys):
            self._wanted.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(_WAIT_FOR_NEW_KEY):
                    await self._refreshed.wait()
            keys = self._all_known(secrets)
        return _active(keys) or keys

    async def keep_fresh(self) -> None:
        # A thread of its own, which a database that hangs takes from nobody else.
        thread = ThreadPoolExecutor(1, "keys")
        try:
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_REFRESH_SECONDS):
                        await self._wanted.wait()
                self._wanted.clear()
                waiting = self._refreshed
                self._refreshed = asyncio.Event()
                with suppress(DatabaseUnavailable):
                    keys = await asyncio.get_running_loop().run_in_executor(thread, self._changed_keys)
                    # Keys are never deleted. None at all means another ledger, which must not open the door.
                    if keys:
                        self._by_hash = keys
                        self._seen = {}
                waiting.set()
                await asyncio.sleep(0.05)  # a flood of bad keys must not become a flood of queries
        finally:
            thread.shutdown(wait=False)

    def _all_known(self, secrets: Sequence[str]) -> list[Key]:
        return list(filter(None, map(self.known, secrets)))

    def _changed_keys(self) -> dict[str, Key] | None:
        revision = self._store.revision()
        if revision == self._revision:
            return None
        keys = self._store.by_hash()
        self._revision = revision
        return keys


def _active(keys: list[Key]) -> list[Key]:
    return [key for key in keys if key.status == "active"]
