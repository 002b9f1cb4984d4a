"""Upper bounds on one call's cost and times in each minute, which say where to look for the dearest and slowest.

Change them with the calls. A bound only rises: one that has become too high costs a wasted look, and no wrong answer.
"""

from collections.abc import Iterator

from tallygate.accounting import timestamps
from tallygate.accounting.database.interface import Database, Params
from tallygate.accounting.ledger.selection import MINUTE_LENGTH, Selection
from tallygate.accounting.tasks.summaries import WORTH

# What calls can be ranked by, each a column of `_peaks`. An unknown value ranks below every known one.
VALUE_OF = {
    "cost": f"COALESCE({WORTH}, -1)",
    "duration": "COALESCE(duration_ms, -1)",
    "ttft": "COALESCE(ttft_ms, -1)",
}
_GREATEST = ", ".join(f"MAX({value})" for value in VALUE_OF.values())
_RAISED = ", ".join(
    f"{name} = CASE WHEN excluded.{name} > _peaks.{name} THEN excluded.{name} ELSE _peaks.{name} END"
    for name in VALUE_OF
)


def raise_to(database: Database, where: str, params: Params) -> None:
    """So that they cover the calls that match."""
    database.execute(
        f"INSERT INTO _peaks (minute, lane, {', '.join(VALUE_OF)}) "
        f"SELECT substr(started_at, 1, {MINUTE_LENGTH}), {database.lane}, {_GREATEST} FROM calls WHERE {where} "
        f"GROUP BY 1 ON CONFLICT (minute, lane) DO UPDATE SET {_RAISED}",
        params,
    )


def highest_first(database: Database, selection: Selection, name: str, most: int) -> Iterator[tuple[float, str]]:
    """The period's bounds, each with its minute. Of equal ones, the latest comes first."""
    conditions, params = ["1 = 1"], []
    for condition, moment in (("minute >= ?", selection.since), ("minute <= ?", selection.until)):
        if moment:
            conditions.append(condition)
            params.append(timestamps.from_datetime(moment)[:MINUTE_LENGTH])
    sql = (
        f"SELECT MAX({name}), minute FROM _peaks WHERE {' AND '.join(conditions)} "
        f"GROUP BY minute ORDER BY 1 DESC, 2 DESC LIMIT {most:d}"
    )
    return ((bound, minute) for bound, minute in database.query(sql, params))
