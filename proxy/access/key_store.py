"""The proxy's own keys. Only their hashes are stored."""

import hashlib
import secrets
from collections.abc import Mapping, Sequence

import msgspec

from tallygate.accounting import timestamps
from tallygate.accounting.database.interface import Database, Params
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
    views: dict[str, str] = {}
    """A key that has these makes no calls. It opens the dashboard, for the calls that have all of these tags."""

    @property
    def may_view(self) -> bool:
        return self.status == "active" and (self.admin or bool(self.views))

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
        self,
        name: str,
        models: Sequence[str],
        tags: Mapping[str, str],
        admin: bool,
        expires_at: str | None,
        views: Mapping[str, str] | None = None,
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
            to_json(views).decode() if views else None,
        )
        with self._database.transaction(wait=30):
            if self._database.query("SELECT 1 FROM keys WHERE name = ?", [name]):
                raise UserError(f"the books already know a key called {name}; choose another name")
            self._database.insert(
                "keys", ("name", "hash", "models", "tags", "admin", "created_at", "expires_at", "views"), [row]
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
        return self._matching("1 = 1", [])

    def with_hash(self, hashed: str) -> Key | None:
        return self._matching("hash = ?", [hashed]).get(hashed)

    def _matching(self, where: str, params: Params) -> dict[str, Key]:
        columns = "hash, name, models, tags, admin, created_at, expires_at, revoked_at, views"
        rows = self._database.query(f"SELECT {columns} FROM keys WHERE {where} ORDER BY created_at", params)
        decode = msgspec.json.decode
        return {
            hashed: Key(name, decode(models), decode(tags), bool(admin), created, ends, revoked, decode(views or "{}"))
            for hashed, name, models, tags, admin, created, ends, revoked, views in rows
        }
