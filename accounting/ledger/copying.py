"""Copies a SQLite ledger into another database, and checks what arrived."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice

from tallygate.accounting import money
from tallygate.accounting.call import Call
from tallygate.accounting.database.interface import Database, quoted
from tallygate.accounting.database.sqlite import SQLite
from tallygate.accounting.errors import UserError
from tallygate.accounting.journal.writer import VERSION, Entry
from tallygate.accounting.ledger import call_rows
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.record import Record

_BATCH = 2000
# The sums are rebuilt by booking the calls.
_OTHER_TABLES = (
    "transcripts",
    "scores",
    "labels",
    "runs",
    "run_attempts",
    "keys",
    "_jobs",
    "_settlements",
    "_cap_holds",
)


def copy_ledger(source: SQLite, destination: Ledger) -> list[Record]:
    """What is already there is left alone, so it can be run again. Returns the totals of both sides, by currency."""
    sent: dict[str | None, Counter[str]] = {}
    arrived: dict[str | None, Counter[str]] = {}
    target = destination.database
    _check_keys(source, target)
    for batch in CallStore(source).in_batches(Selection(), _BATCH):
        destination.book([Entry(VERSION, "ended", call) for call in batch])
        condition, params = target.one_of("id", [call.id for call in batch])
        rows = target.query(f"SELECT {call_rows.SELECT_FIELDS} FROM calls WHERE {condition}", params)
        _tally(sent, batch)
        _tally(arrived, list(map(call_rows.from_row, rows)))
    for table in _OTHER_TABLES:
        _copy_table(source, target, table)
    _catch_up(source, target)
    return [
        _record(currency, sent.get(currency, Counter()), arrived.get(currency, Counter()))
        for currency in sent | arrived
    ]


def _check_keys(source: SQLite, target: Database) -> None:
    theirs: dict[str, str] = dict(target.query("SELECT name, hash FROM keys"))
    for name, hashed in source.query("SELECT name, hash FROM keys"):
        if theirs.get(name, hashed) != hashed:
            raise UserError(f"the destination has another key called {name}; copy into a database without it")


def _catch_up(source: SQLite, target: Database) -> None:
    """What has changed on either side since an earlier copy."""
    with target.transaction(wait=60):
        for revoked_at, name in source.query("SELECT revoked_at, name FROM keys WHERE revoked_at IS NOT NULL"):
            target.execute("UPDATE keys SET revoked_at = COALESCE(revoked_at, ?) WHERE name = ?", [revoked_at, name])
        settled = (
            "SELECT 1 FROM calls WHERE calls.id = _cap_holds.call_id AND cost IS NOT NULL AND outcome <> 'interrupted'"
        )
        target.execute(f"DELETE FROM _cap_holds WHERE EXISTS ({settled})")


def _copy_table(source: SQLite, target: Database, table: str) -> None:
    columns = [name for (name,) in source.query("SELECT name FROM pragma_table_info(?)", [table])]
    rows = source.stream(f"SELECT {quoted(columns)} FROM {table}")
    while batch := list(islice(rows, _BATCH // 10)):
        with target.transaction(wait=60):
            target.insert(table, columns, batch, "ON CONFLICT DO NOTHING")


def _tally(totals: dict[str | None, Counter[str]], calls: Sequence[Call]) -> None:
    for call in calls:
        counts = {"calls": 1, "tokens": call.total_tokens or 0, "picos": money.to_picos(call.cost or "0")}
        totals.setdefault(call.currency, Counter()).update(counts)


def _record(currency: str | None, sent: Counter[str], arrived: Counter[str]) -> Record:
    record: Record = {"currency": currency}
    for side, sums in (("source", sent), ("destination", arrived)):
        cost = money.from_picos(sums["picos"]) if currency else None
        record |= {f"{side}_calls": sums["calls"], f"{side}_tokens": sums["tokens"], f"{side}_cost": cost}
    return record | {"equal": sent == arrived}
