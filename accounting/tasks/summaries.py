"""The sums by which the dearest tasks are found without reading every call. Change them with the calls.

A call that is alone in its task has no `task` in the ledger and no row in `_tasks`. For those, `_dearest` has an upper
bound on one call's cost in each ten minutes, which says where to look.
"""

from collections.abc import Collection

from tallygate.accounting import money
from tallygate.accounting.database.interface import Database, Params, Row

STRETCH_LENGTH = len("2026-06-01T08:2")
WORTH = "(cost_micros + cost_picos / CAST(1000000 AS DOUBLE PRECISION))"
"""Good for ordering, and for no sum."""

_SUMS = {
    "calls": "COUNT(*)",
    "cost_micros": "COALESCE(SUM(cost_micros), 0)",
    "cost_picos": "COALESCE(SUM(cost_picos), 0)",
    "unpriced_calls": "COUNT(*) - COUNT(cost)",
    "loop_calls": """COUNT(CASE WHEN CAST(flags AS TEXT) LIKE '%"loop"%' THEN 1 END)""",
}
_LEAST = {"first_call": "id", "started_at": "started_at", "currency": "currency"}
_GREATEST = {"last_started_at": "started_at", "last_currency": "currency"}
_VALUE_OF = {
    **_SUMS,
    **{name: f"MIN({of})" for name, of in _LEAST.items()},
    **{name: f"MAX({of})" for name, of in _GREATEST.items()},
}
_COLUMNS = ", ".join(_VALUE_OF)
_VALUES = ", ".join(_VALUE_OF.values())
_MERGED = ", ".join(
    [
        *(f"{name} = _tasks.{name} + excluded.{name}" for name in _SUMS),
        *(
            f"{name} = CASE WHEN _tasks.{name} IS NULL OR excluded.{name} {outdoes} _tasks.{name} "
            f"THEN excluded.{name} ELSE _tasks.{name} END"
            for names, outdoes in ((_LEAST, "<"), (_GREATEST, ">"))
            for name in names
        ),
    ]
)


def add_booked(database: Database, is_new: str, params: Params, tasks: Collection[str]) -> None:
    """For the calls that were just booked, which are of these tasks or alone."""
    raise_bounds(database, is_new, params)
    if not tasks:
        return
    # Appending nothing keeps the database off the index of tasks, all of which it would read.
    _add(database, f"{is_new} AND task || '' IS NOT NULL", params)
    # A first call is held before it is counted, as another writer may be giving it its late result.
    is_first, first_params = _is_first_and_alone(database, tasks)
    if database.query(f"SELECT 1 FROM calls WHERE {is_first} {database.for_update}", first_params):
        _add(database, is_first, first_params, task="id")
        database.execute(f"UPDATE calls SET task = id WHERE {is_first}", first_params)


def sum_again(database: Database, tasks: Collection[str]) -> None:
    """For tasks whose calls have changed."""
    if not tasks:
        return
    # Writing each row, even one that is not there yet, makes other writers add their calls before this sum or after it.
    hold = "ON CONFLICT (task) DO UPDATE SET calls = _tasks.calls"
    database.insert("_tasks", ["task"], [(task,) for task in sorted(tasks)], hold)
    is_among, params = database.one_of("task", list(tasks))
    in_use = [task for (task,) in database.query(f"SELECT DISTINCT task FROM calls WHERE {is_among}", params)]
    is_first, first_params = _is_first_and_alone(database, in_use)
    database.execute(f"UPDATE calls SET task = id WHERE {is_first}", first_params)
    database.execute(f"DELETE FROM _tasks WHERE {is_among}", params)
    _add(database, is_among, params)


def raise_bounds(database: Database, where: str, params: Params) -> None:
    database.execute(
        "INSERT INTO _dearest (stretch, lane, worth) "
        f"SELECT substr(started_at, 1, {STRETCH_LENGTH}), {database.lane}, COALESCE(MAX({WORTH}), 0) "
        f"FROM calls WHERE {where} AND task IS NULL GROUP BY 1 "
        "ON CONFLICT (stretch, lane) DO UPDATE SET worth = excluded.worth WHERE excluded.worth > _dearest.worth",
        params,
    )


def bounds_highest_first(database: Database) -> list[Row]:
    """Each stretch of ten minutes, with its bound. Of equal ones, the latest comes first."""
    return database.query("SELECT stretch, MAX(worth) FROM _dearest GROUP BY stretch ORDER BY 2 DESC, 1 DESC")


def rebuild(database: Database) -> None:
    for table in ("_tasks", "_dearest"):
        database.execute(f"DELETE FROM {table}")
    _add(database, "task IS NOT NULL", [])
    raise_bounds(database, "1 = 1", [])


def of_calls(where: str) -> str:
    """A subquery with the columns of `_tasks`, summed from only the calls that match."""
    named = ", ".join(f"{value} AS {name}" for name, value in _VALUE_OF.items())
    return f"(SELECT task, {named} FROM calls WHERE {where} GROUP BY task) _tasks"


def spent(database: Database, task: str, currency: str, period: str) -> int:
    """In picos. `period` is how the timestamps of the present period begin, and is empty for all time."""
    of_summary = spent_by_each(database, "task = ?", [task], currency, period)
    return of_summary[task] if of_summary else _spent_by_calls(database, task, currency, period)


def spent_by_each(database: Database, where: str, params: Params, currency: str, period: str) -> dict[str, int]:
    """For the summaries that match."""
    is_whole = "started_at >= ? AND currency = ? AND last_currency = ?"
    sql = f"SELECT task, cost_micros, cost_picos, {is_whole} FROM _tasks WHERE {where}"
    return {
        task: money.join(micros, picos) if has_it_all else _spent_by_calls(database, task, currency, period)
        for task, micros, picos, has_it_all in database.query(sql, [period, currency, currency, *params])
    }


def _spent_by_calls(database: Database, task: str, currency: str, period: str) -> int:
    is_counted = "(task = ? OR id = ?) AND started_at || '' >= ? AND currency = ?"
    sql = f"SELECT SUM(cost_micros), SUM(cost_picos) FROM calls WHERE {is_counted}"
    [(micros, picos)] = database.query(sql, [task, task, period, currency])
    return money.join(micros, picos)


def _is_first_and_alone(database: Database, tasks: Collection[str]) -> tuple[str, Params]:
    is_first, params = database.one_of("id", list(tasks))
    return f"{is_first} AND task IS NULL", params


def _add(database: Database, where: str, params: Params, task: str = "task") -> None:
    # Every writer takes the rows in one order, so that two do not each wait for the other.
    database.execute(
        f"INSERT INTO _tasks (task, {_COLUMNS}) SELECT {task} || '', {_VALUES} FROM calls WHERE {where} GROUP BY 1 "
        f"ORDER BY 1 ON CONFLICT (task) DO UPDATE SET {_MERGED}",
        params,
    )
