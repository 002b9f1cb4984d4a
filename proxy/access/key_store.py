"""The proxy's own keys. Only their hashes are stored."""

import hashlib
import secrets
from collections.abc import Mapping, Sequence

import msgspec

from tallygate.accounting import timestamps
from tallygate.accounting.database.interface import Database
from tallygate.accounting.errors import UserError
from tallygate.accounting.storable import to_json
from tallygate.proxy.key_shapes import OWN_PREFIX


class Key(msgspec.Struct, frozen=True):
    name: str
    models: list[str]
    """Empty means all."""
    tags: dict[str, str]
    admin: bool
    created_at: str
    expires_at: str | None
    revoked_at: str | None

    @property
    def status(self) -> str:
        if self.revoked_at:
            return "revoked"
        return "expired" if self.expires_at and self.expires_at <= timestamps.now() else "active"


def hash_of(secret: str) -> str:
    # The secret is 192 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class KeyStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def create(
        self, name: str, models: Sequence[str], tags: Mapping[str, str], admin: bool, expires_at: str | None
    ) -> str:
        secret = OWN_PREFIX + secrets.token_hex(24)
        row = (
            name,
            hash_of(secret),
            to_json(models).decode(),
            to_json(tags).decode(),
            int(admin),
            timestamps.now(),
            expires_at,
        )
        with self._database.transaction(wait=30):
            if self._database.query("SELECT 1 FROM keys WHERE name = ?", [name]):
                raise UserError(f"the books already know a key called {name}; choose another name")
            self._database.insert(
                "keys", ("name", "hash", "models", "tags", "admin", "created_at", "expires_at"), [row]
            )
        return secret

    def revoke(self, name: str) -> None:
        with self._database.transaction(wait=30):
            sql = "UPDATE keys SET revoked_at = COALESCE(revoked_at, ?) WHERE name = ?"
            if not self._database.execute(sql, [timestamps.now(), name]):
                raise UserError(f"there is no key called {name}; see `tallygate keys list`")

    def revision(self) -> tuple[int, int, int]:
        """Changes whenever a key is made or revoked, and when another file takes the ledger's place."""
        [(made, revoked)] = self._database.query("SELECT COUNT(*), COUNT(revoked_at) FROM keys")
        return made, revoked, self._database.replacements

    def by_hash(self) -> dict[str, Key]:
        sql = "SELECT hash, name, models, tags, admin, created_at, expires_at, revoked_at FROM keys ORDER BY created_at"
        return {
            hashed: Key(name, msgspec.json.decode(models), msgspec.json.decode(tags), bool(admin), *times)
            for hashed, name, models, tags, admin, *times in self._database.query(sql)
        }
