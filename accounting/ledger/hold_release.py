"""What becomes of a call's holds under spend caps once it is booked: they go, shrink or stay."""

import os
import socket
from collections.abc import Iterable, Sequence

from tallygate.accounting import money
from tallygate.accounting.call import Call
from tallygate.accounting.database.interface import Database, Row
from tallygate.accounting.journal.writer import Entry, Hold
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.cap_store import HOLD_COLUMNS, Account
from tallygate.accounting.ledger.forgotten import FLAG as FORGOTTEN

_RELEASE_WAIT = 30


def release(database: Database, calls: Sequence[Call]) -> None:
    """In the transaction that books them. A call whose cost is not wholly known goes on counting at its hold."""
    if not calls:
        return
    lock_own_holds(database)
    if not database.query("SELECT 1 FROM _cap_holds LIMIT 1"):
        return
    wholly_known = []
    for call in calls:
        if is_wholly_known(call):
            wholly_known.append(call.id)
        elif call.cost is not None:
            hold_the_rest(database, call.id, call.cost)
    is_known, params = database.one_of("call_id", wholly_known)
    database.execute(f"DELETE FROM _cap_holds WHERE {is_known}", params)


def keep_holding(database: Database, just_booked: Iterable[Entry]) -> None:
    """Before `release`. A hold that outlives its call is rough no longer, and gets a row if it was part of a lease."""
    exact: list[Row] = []
    estimated: list[Row] = []
    of_unknown_cost = []
    for entry in just_booked:
        call = entry.call
        if entry.hold:
            was_killed = call.outcome == "interrupted" and call.completed_at is None
            (estimated if was_killed else exact).extend(_rows_for(call, entry.hold))
        if call.cost is None:
            of_unknown_cost.append(call.id)
    if not (exact or estimated or of_unknown_cost):
        return
    lock_own_holds(database)
    replace = "DO UPDATE SET amount = excluded.amount, reserved = excluded.reserved"
    database.insert("_cap_holds", HOLD_COLUMNS, exact, f"ON CONFLICT (call_id, scope, currency) {replace}")
    # A row that is there already has the same estimate, or has since been made exact.
    database.insert("_cap_holds", HOLD_COLUMNS, estimated, "ON CONFLICT DO NOTHING")
    is_unknown, params = database.one_of("call_id", of_unknown_cost)
    database.execute(f"UPDATE _cap_holds SET amount = reserved WHERE {is_unknown}", params)


def _rows_for(call: Call, hold: Hold) -> list[Row]:
    # A forgotten call's user and tags are gone, and so are their accounts.
    scopes = [scope for scope in hold.scopes if FORGOTTEN not in call.flags or scope.endswith((" all", " key"))]
    accounts = [Account.of(scope, call.started_at, hold.currency, call.key, call.user, call.tags) for scope in scopes]
    return [(call.id, *account, hold.amount, hold.amount) for account in accounts]


def is_wholly_known(call: Call) -> bool:
    return call.cost is not None and not (call.outcome == "interrupted" and call.billable)


def lock_own_holds(database: Database) -> None:
    """A process books its own calls. With this it cannot write a call's hold just as it books that call."""
    database.lock([f"holds of {socket.gethostname()} {os.getpid()}"])


def release_booked(database: Database) -> None:
    """Applies `release` to holds that came in after their calls, as copied ones do. Call it inside a transaction."""
    release(database, CallStore(database).matching("id IN (SELECT call_id FROM _cap_holds)"))


def release_older(database: Database, before: str) -> int:
    """Frees the holds of booked calls, whatever is known of their cost. Those of calls still under way stay."""
    with database.transaction(wait=_RELEASE_WAIT):
        booked = "SELECT 1 FROM calls WHERE calls.id = _cap_holds.call_id AND started_at < ?"
        return database.execute(f"DELETE FROM _cap_holds WHERE EXISTS ({booked})", [before])


def hold_the_rest(database: Database, call_id: str, cost: str) -> None:
    """The known part of the cost of an interrupted call or a batch is charged, so its hold shrinks by as much."""
    for (reserved,) in database.query("SELECT reserved FROM _cap_holds WHERE call_id = ? LIMIT 1", [call_id]):
        rest = max(0, money.to_picos(reserved) - money.to_picos(cost))
        database.execute("UPDATE _cap_holds SET amount = ? WHERE call_id = ?", [money.from_picos(rest), call_id])
