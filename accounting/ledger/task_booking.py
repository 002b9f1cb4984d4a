"""Keeps the calls' tasks, and the tasks' sums, in step with the calls. All but `join_missed` runs in a transaction."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from tallygate.accounting.call import LOOP, Call
from tallygate.accounting.database import side_by_side
from tallygate.accounting.database.interface import Database, Params
from tallygate.accounting.journal.writer import Entry
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.selection import Sql
from tallygate.accounting.storable import to_json
from tallygate.accounting.tasks import joining, summaries
from tallygate.accounting.tasks.joining import Move
from tallygate.accounting.tasks.link_store import LinkStore
from tallygate.accounting.tasks.names import is_named, named_task


def assign(database: Database, entries: Collection[Entry]) -> set[str]:
    """Gives calls their tasks before they are written, and moves the earlier calls that now prove to belong there.

    Returns the tasks that need a summary: those that a call has joined, and those that loop.
    """
    calls = [entry.call for entry in entries]
    for call in calls:
        if call.session and call.task is None:
            call.task = named_task(call.session, call.key, call.user)
    moves = joining.join(database, [(entry.call, entry.clues) for entry in entries if entry.clues])
    for call in calls:
        if call.attempt > 1 and call.task is None:
            call.task = call.request
    _move(database, moves)
    joined = {call.task or call.id for call in calls if call.task not in (None, call.id) or LOOP in call.flags}
    return joined | {move.task for move in moves}


@contextmanager
def undone_on_failure(calls: Sequence[Call]) -> Iterator[None]:
    """Takes back what `assign` set on the calls. At the next try, a task that was left there would pass for a name."""
    tasks = [call.task for call in calls]
    looping = {call.id for call in calls if LOOP in call.flags}
    try:
        yield
    except BaseException:
        for call, task in zip(calls, tasks, strict=True):
            call.task = task
            if call.id not in looping:
                call.unflag(LOOP)
        raise


def join_missed(database: Database, entries: Sequence[Entry], wait: float) -> None:
    """After the commit: joins these calls with those that other writers were booking at the same moment.

    It takes entries that were booked before as well, so a process that dies before this is made good by its journal.
    """
    arrivals = [(entry.call, entry.clues) for entry in entries if entry.clues and entry.event == "ended"]
    if waits := joining.missed(database, arrivals):
        side_by_side.write(database, lambda: _move(database, joining.join_missed(database, waits)), wait)


def put_in(database: Database, task: str, call_ids: Sequence[str]) -> None:
    """Moves booked calls to a task, as when it becomes known who submitted a batch's lines."""
    is_among, params = database.one_of("id", call_ids)
    left = tasks_where(database, is_among, params)
    database.execute(f"UPDATE calls SET task = ? WHERE {is_among}", [task, *params])
    summaries.sum_again(database, left | {task})


def detach(database: Database, calls: Sequence[Call]) -> None:
    """Takes forgotten calls out of their tasks, and drops the hashes of their text."""
    is_among, params = database.one_of("id", [call.id for call in calls])
    left = tasks_where(database, is_among, params)
    database.execute(f"UPDATE calls SET task = NULL WHERE {is_among}", params)
    summaries.raise_bounds(database, is_among, params)
    links = LinkStore(database)
    links.drop([call.request for call in calls])
    for task in list(filter(is_named, left)):
        [(first, naming_it)] = database.query(
            "SELECT MIN(id), COUNT(COALESCE(session, trace_id)) FROM calls WHERE task = ?", [task]
        )
        if naming_it:
            continue
        database.execute(
            "DELETE FROM _cap_holds WHERE who = ? AND (scope LIKE '% task' OR scope LIKE '% session')", [task]
        )
        # Calls that only carried on from the named ones must not keep the name.
        if first:
            database.execute("UPDATE calls SET task = ? WHERE task = ?", [first, task])
            links.rename_task(task, first)
            left.add(first)
    summaries.sum_again(database, left)


def tasks_where(database: Database, condition: str, params: Params) -> set[str]:
    return {task for (task,) in database.query(f"SELECT task FROM calls WHERE {condition}", params) if task}


def _move(database: Database, moves: Sequence[Move]) -> None:
    if not moves:
        return
    left = tasks_where(database, *_of_requests(database, [move.request_id for move in moves]))
    by_task = defaultdict(list)
    for move in moves:
        by_task[move.task].append(move.request_id)
    for task, request_ids in by_task.items():
        is_moved, params = _of_requests(database, request_ids)
        database.execute(f"UPDATE calls SET task = ? WHERE {is_moved}", [task, *params])
    if looping := [move.request_id for move in moves if move.is_loop]:
        for call in CallStore(database).matching(*_of_requests(database, looping)):
            call.flag(LOOP)
            database.execute("UPDATE calls SET flags = ? WHERE id = ?", [to_json(call.flags).decode(), call.id])
    summaries.sum_again(database, left | by_task.keys())


def _of_requests(database: Database, request_ids: Sequence[str]) -> Sql:
    is_request, params = database.one_of("request_id", request_ids)
    later = database.query(f"SELECT id FROM calls WHERE attempt > 1 AND {is_request}", params)
    is_among, params = database.one_of("id", [*request_ids, *(call_id for (call_id,) in later)])
    return is_among, list(params)
