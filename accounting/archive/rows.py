"""A call as it is archived and compared: every column of `calls`, and then its scores as JSON."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import msgspec

from tallygate.accounting import money
from tallygate.accounting.database import schema
from tallygate.accounting.database.interface import Database, Params, Row, quoted
from tallygate.accounting.record import Record

_OF_CALLS = schema.tables()["calls"].columns
_OF_SCORES = [name for name in schema.tables()["scores"].columns if name != "call_id"]
COLUMNS: dict[str, schema.ColumnType] = {**_OF_CALLS, "scores": "json"}
SEQ_AT, ID_AT, STARTED_AT = (list(COLUMNS).index(name) for name in ("seq", "id", "started_at"))
_MONEY_AT = [place for place, kind in enumerate(COLUMNS.values()) if kind == "money"]


def read(database: Database, condition: str, params: Params) -> list[Row]:
    """Amounts are spelt in one way, whichever database they come from."""
    found = database.query(f"SELECT {quoted(_OF_CALLS)} FROM calls WHERE {condition}", params)
    scores = _scores_of(database, [row[ID_AT] for row in found])
    rows = []
    for row in found:
        values: list[Any] = [*row, scores.get(row[ID_AT])]
        for place in _MONEY_AT:
            if values[place] is not None:
                values[place] = money.spell(Decimal(values[place]))
        rows.append(tuple(values))
    return rows


def put_back(database: Database, rows: Sequence[Row]) -> None:
    """Into `calls` and `scores` alone, as the sums never lost them. Each call gets a new `seq`."""
    calls = [dict(zip(COLUMNS, row, strict=True)) for row in rows]
    columns = [name for name in _OF_CALLS if name != "seq"]
    database.insert("calls", columns, [tuple(call[name] for name in columns) for call in calls])
    scores = [
        (call["id"], *map(score.get, _OF_SCORES))
        for call in calls
        for score in msgspec.json.decode(call["scores"] or "[]")
    ]
    database.insert("scores", ["call_id", *_OF_SCORES], scores)


def _scores_of(database: Database, call_ids: Sequence[str]) -> dict[str, str]:
    is_theirs, params = database.one_of("call_id", call_ids)
    sql = f"SELECT call_id, {quoted(_OF_SCORES)} FROM scores WHERE {is_theirs} ORDER BY evaluator, evaluator_version"
    scores: dict[str, list[Record]] = defaultdict(list)
    for call_id, *values in database.query(sql, params):
        scores[call_id].append(dict(zip(_OF_SCORES, values, strict=True)))
    return {call_id: msgspec.json.encode(of_call).decode() for call_id, of_call in scores.items()}
