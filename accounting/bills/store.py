"""Keeps the last reconciliation of each upstream's bill."""

import msgspec

from tallygate.accounting.bills.result import Reconciliation
from tallygate.accounting.database.interface import Database
from tallygate.accounting.storable import to_json


def save(database: Database, result: Reconciliation) -> None:
    row = (to_json(sorted(result.upstreams)).decode(), result.made_at, to_json(result).decode())
    replace = "ON CONFLICT (upstreams) DO UPDATE SET made_at = excluded.made_at, result = excluded.result"
    with database.transaction():
        database.insert("_reconciliations", ("upstreams", "made_at", "result"), [row], replace)


def last(database: Database) -> list[Reconciliation]:
    """The newest first."""
    rows = database.query("SELECT result FROM _reconciliations ORDER BY made_at DESC")
    return [msgspec.json.decode(result, type=Reconciliation) for (result,) in rows]
