"""Which browsers are signed in to the dashboard, and with which key.

A browser holds a random token, and the ledger only its hash. So every process knows every sign-in, signing out ends it
for all of them, and neither the cookie nor a copy of the ledger gives away a key.
"""

import secrets
from datetime import UTC, datetime, timedelta

from tallygate.accounting import timestamps
from tallygate.accounting.database.interface import Database
from tallygate.proxy.access.key_store import Key, KeyStore, hash_of

LIFETIME = timedelta(days=14)
_SECONDS_FOR_THE_WRITE_LOCK = 3


class SignInStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def begin(self, secret: str, replaced_token: str | None) -> str:
        """Signs in with a key that the caller has checked. Returns the browser's token."""
        token = secrets.token_hex(32)
        ends_at = timestamps.from_datetime(datetime.now(UTC) + LIFETIME)
        with self._database.transaction_on("sign-ins", _SECONDS_FOR_THE_WRITE_LOCK):
            sql = "DELETE FROM _sign_ins WHERE ends_at <= ? OR hash = ?"
            self._database.execute(sql, [timestamps.now(), hash_of(replaced_token or "")])
            self._database.execute("INSERT INTO _sign_ins VALUES (?, ?, ?)", [hash_of(token), hash_of(secret), ends_at])
        return token

    def key_of(self, token: str) -> Key | None:
        """None if the sign-in has ended, or its key has."""
        sql = "SELECT key_hash FROM _sign_ins WHERE hash = ? AND ends_at > ?"
        rows = self._database.query(sql, [hash_of(token), timestamps.now()])
        key = KeyStore(self._database).with_hash(rows[0][0]) if rows else None
        return key if key and key.status == "active" else None

    def end(self, token: str) -> None:
        # Looking first keeps a stranger's made-up tokens away from the write lock.
        if self.key_of(token):
            with self._database.transaction_on("sign-ins", _SECONDS_FOR_THE_WRITE_LOCK):
                self._database.execute("DELETE FROM _sign_ins WHERE hash = ?", [hash_of(token)])
