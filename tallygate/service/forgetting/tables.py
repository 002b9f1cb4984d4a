"""Takes forgotten calls' text and identifiers out of the ledger's tables."""

import time
from collections.abc import Collection, Iterator, Sequence

import msgspec

from tallygate.accounting.call import Call
from tallygate.accounting.database.interface import PATIENT_WAIT, Database
from tallygate.accounting.ledger import cap_store, forgotten, hold_store, rollups
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.storable import to_json
from tallygate.evaluators.live.text_store import drop_text
from tallygate.evaluators.runs.records import Attempt
from tallygate.evaluators.runs.run_store import RunStore
from tallygate.service.forgetting.subject import Subject

# Few enough that the ledger's other writers, and the checks of caps, are not kept waiting.
_CALLS_PER_TRANSACTION = 200
_SECONDS_TO_GIVE_LEASES_BACK = 3
_SECONDS_BETWEEN_LOOKS = 0.05


def ids_where(database: Database, condition: str, params: Sequence[str]) -> set[str]:
    return {call_id for (call_id,) in database.query(f"SELECT id FROM calls WHERE {condition}", params)}


def judges_of_forgotten(database: Database) -> set[str]:
    """Whichever run forgot the calls that they judged."""
    is_forgotten, pattern = "CAST(flags AS TEXT) LIKE ?", f'%"{forgotten.FLAG}"%'
    parents = f"SELECT id FROM calls WHERE {is_forgotten}"
    return ids_where(database, f"kind = 'judge' AND parent_call_id IN ({parents})", [pattern])


def attempts_about(database: Database, subject: Subject, call_ids: Collection[str]) -> list[tuple[str, Attempt]]:
    """Those that replay one of the calls, as `eval export` names a case after its call, or that made one of them."""
    found = []
    for run_id, attempt in RunStore(database).every_attempt():
        headers = {name.lower(): value for name, value in attempt.asked.get("headers", {}).items()}
        is_theirs = (
            attempt.case in call_ids
            or (attempt.answer and attempt.answer.call_id in call_ids)
            or headers.get("x-tallygate-user") in subject.users
            or headers.get("x-tallygate-session") in subject.sessions
        )
        if is_theirs:
            found.append((run_id, attempt))
    return found


def names_that_go(database: Database, subject: Subject, call_ids: Collection[str]) -> list[str]:
    """The subject's own, and the sessions and tag values that these calls are about to lose."""
    names = set(subject.names)
    is_theirs, params = database.one_of("id", list(call_ids))
    sql = f'SELECT DISTINCT "user", session, CAST(tags AS TEXT) FROM calls WHERE {is_theirs}'
    for user, session, tags in database.query(sql, params):
        call = Call("", "", user=user, session=session, tags=msgspec.json.decode(tags))
        names |= set(call.tags.values()) - set(forgotten.stripped(call, subject.tags).tags.values())
        names.add(session)
    return [name for name in names if name]


def strip_calls(ledger: Ledger, call_ids: Collection[str], tags: Collection[str]) -> None:
    for calls in _in_transactions(ledger.database, call_ids):
        _strip(ledger, calls, [forgotten.stripped(call, tags) for call in calls])


def strip_judges_calls(ledger: Ledger, call_ids: Collection[str]) -> None:
    """After the calls that they judged."""
    for calls in _in_transactions(ledger.database, call_ids):
        parents = forgotten.forgotten_among(ledger.database, {call.parent_call_id or "" for call in calls})
        left = [forgotten.stripped_like(parents.get(call.parent_call_id or "", call), call) for call in calls]
        _strip(ledger, calls, left)


def strip_settlements(database: Database, call_ids: Collection[str], tags: Collection[str]) -> None:
    """A settlement is a copy of the call that saw a background result, and the result may be someone else's."""
    with database.transaction(wait=PATIENT_WAIT):
        for upstream, response_id, stored in database.query("SELECT upstream, response_id, result FROM _settlements"):
            result = msgspec.json.decode(stored, type=Call)
            if result.id in call_ids:
                left = to_json(forgotten.stripped(result, tags)).decode()
                sql = "UPDATE _settlements SET result = ? WHERE upstream = ? AND response_id = ?"
                database.execute(sql, [left, upstream, response_id])


def outwait_leases(database: Database, names: Sequence[str]) -> None:
    """A process that sees the notice gives its leases back, and writes the holds that they covered. Those go too."""
    deadline = time.monotonic() + _SECONDS_TO_GIVE_LEASES_BACK
    while hold_store.has_lease(database, names) and time.monotonic() < deadline:
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def drop_unused_names(database: Database, subject: Subject, call_ids: Collection[str]) -> None:
    """Roll-ups and the caps' accounts go on naming a user or a tag's value after its last call has let go of it."""
    with database.transaction(wait=PATIENT_WAIT):
        rollups.drop_empty(database)
    with database.transaction(wait=PATIENT_WAIT):
        cap_store.drop_accounts(database, subject.users, list(call_ids))


def _in_transactions(database: Database, call_ids: Collection[str]) -> Iterator[list[Call]]:
    ordered = sorted(call_ids)
    for start in range(0, len(ordered), _CALLS_PER_TRANSACTION):
        with database.transaction(wait=PATIENT_WAIT):
            yield CallStore(database).matching(*database.one_of("id", ordered[start : start + _CALLS_PER_TRANSACTION]))


def _strip(ledger: Ledger, calls: Sequence[Call], left: Sequence[Call]) -> None:
    database = ledger.database
    ledger.rename(left)
    drop_text(database, [call.id for call in calls])
    for upstream in {call.upstream for call in calls}:
        ids = [call.response_id for call in calls if call.response_id and call.upstream == upstream]
        for table, column in (("_homes", "id"), ("_settlements", "response_id")):
            is_among, params = database.one_of(column, ids)
            database.execute(f"DELETE FROM {table} WHERE upstream = ? AND {is_among}", [upstream, *params])
        is_among, params = database.one_of("id", ids)
        database.execute(f"DELETE FROM _batch_files WHERE uploaded_to = ? AND {is_among}", [upstream, *params])
