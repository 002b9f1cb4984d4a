"""Copies a SQLite ledger into another database, and checks what arrived."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import islice

from tallygate.accounting import money
from tallygate.accounting.call import Call
from tallygate.accounting.database import schema
from tallygate.accounting.database.interface import PATIENT_WAIT, Database, quoted
from tallygate.accounting.database.sqlite import SQLite
from tallygate.accounting.errors import UserError
from tallygate.accounting.journal.writer import VERSION, Entry
from tallygate.accounting.ledger import archived_sums, hold_release
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.record import Record

_CALLS_AT_ONCE = 2000
# Fewer, as these may hold whole prompts.
_OTHER_ROWS_AT_ONCE = 200
# The sums are not among them: booking the calls builds those anew. Nor are sign-ins, which end with the move.
_OTHER_TABLES = (
    "transcripts",
    "scores",
    "labels",
    "reviews",
    "_questions",
    "runs",
    "run_attempts",
    "keys",
    "_jobs",
    "_job_setbacks",
    "_settlements",
    "_homes",
    "_toolsets",
    "_reconciliations",
    "_cap_holds",
    "_alerts",
    "_alert_turns",
    "_alert_messages",
    "_forgotten",
)
# Before the calls, as booking a pending one would list it for polling without its scope.
_LATE_TABLES = ("_polls", "_batches", "_batch_files", "_batch_lines")
_TotalsByCurrency = defaultdict[str | None, Counter[str]]


def copy_ledger(source: SQLite, destination: Ledger) -> list[Record]:
    """What is already there is left alone, so it can be run again. Returns the totals of both sides, by currency."""
    target = destination.database
    _check_keys(source, target)
    archived_days = archived_sums.days_to_copy(source, target)
    for table in _LATE_TABLES:
        _copy_table(source, target, table)
    sent: _TotalsByCurrency = defaultdict(Counter)
    arrived: _TotalsByCurrency = defaultdict(Counter)
    for batch in CallStore(source).in_batches(Selection(), _CALLS_AT_ONCE):
        destination.book([Entry(VERSION, "ended", call) for call in batch])
        is_in_batch, params = target.one_of("id", [call.id for call in batch])
        _tally(sent, batch)
        _tally(arrived, CallStore(target).matching(is_in_batch, params))
    for table in _OTHER_TABLES:
        _copy_table(source, target, table)
    _catch_up(source, target)
    archived_sums.copy_days(source, target, archived_days)
    currencies = list(sent | arrived)
    return [_record(currency, sent[currency], arrived[currency]) for currency in currencies]


def _check_keys(source: SQLite, target: Database) -> None:
    hashes_there: dict[str, str] = dict(target.query("SELECT name, hash FROM keys"))
    for name, hashed in source.query("SELECT name, hash FROM keys"):
        if name in hashes_there and hashes_there[name] != hashed:
            raise UserError(f"the destination has another key called {name}; copy into a database without it")


def _catch_up(source: SQLite, target: Database) -> None:
    """Since an earlier copy, a key may have been revoked here, or a call that has a hold here may be booked there."""
    with target.transaction(wait=PATIENT_WAIT):
        for revoked_at, name in source.query("SELECT revoked_at, name FROM keys WHERE revoked_at IS NOT NULL"):
            target.execute("UPDATE keys SET revoked_at = COALESCE(revoked_at, ?) WHERE name = ?", [revoked_at, name])
        hold_release.release_booked(target)


def _copy_table(source: SQLite, target: Database, table: str) -> None:
    columns = list(schema.tables()[table].columns)
    rows = source.stream(f"SELECT {quoted(columns)} FROM {table}")
    while batch := list(islice(rows, _OTHER_ROWS_AT_ONCE)):
        with target.transaction(wait=PATIENT_WAIT):
            target.insert(table, columns, batch, "ON CONFLICT DO NOTHING")


def _tally(totals: _TotalsByCurrency, calls: Sequence[Call]) -> None:
    for call in calls:
        total = totals[call.currency]
        total["calls"] += 1
        total["tokens"] += call.total_tokens or 0
        total["picos"] += money.to_picos(call.cost or "0")


def _record(currency: str | None, sent: Counter[str], arrived: Counter[str]) -> Record:
    record: Record = {"currency": currency}
    for side, total in (("source", sent), ("destination", arrived)):
        record[f"{side}_calls"] = total["calls"]
        record[f"{side}_tokens"] = total["tokens"]
        record[f"{side}_cost"] = money.from_picos(total["picos"]) if currency else None
    record["equal"] = sent == arrived
    return record
