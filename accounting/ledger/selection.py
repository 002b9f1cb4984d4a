"""Which calls a listing or report is about, and the dimensions that it can be grouped by."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from typing import Any

from tallygate.accounting import timestamps
from tallygate.accounting.database.interface import Database
from tallygate.accounting.errors import UserError

COLUMN_OF = {
    "model": "model",
    "upstream": "upstream",
    "provider": "provider",
    "user": "user",
    "session": "session",
    "trace": "trace_id",
    "prompt": "prompt_hash",
    "key": "key",
    "kind": "kind",
    "api": "api",
    "outcome": "outcome",
    "run": "run_id",
    "currency": "currency",
    "usage_source": "usage_source",
}
PERIOD_FORMATS = {"hour": "%Y-%m-%dT%H:00", "day": "%Y-%m-%d", "month": "%Y-%m"}
Sql = tuple[str, list[Any]]


def check_dimension(name: str) -> str:
    name = name.strip()
    if name.lower().startswith("tag:") and len(name) > 4:
        return "tag:" + name[4:]
    known = [*COLUMN_OF, *PERIOD_FORMATS]
    if name.lower() in known:
        return name.lower()
    nearest = difflib.get_close_matches(name.lower(), known, n=1)
    hint = (
        f"did you mean {nearest[0]}? For a tag, write tag:{name}"
        if nearest
        else f"use tag:{name}, or one of {', '.join(known)}"
    )
    raise UserError(f"there is no dimension {name!r}; {hint}")


def expression(database: Database, dimension: str) -> Sql:
    if dimension.startswith("tag:"):
        sql, params = database.json_field("tags", dimension[4:])
        return sql, list(params)
    return f'"{COLUMN_OF[dimension]}"', []


@dataclass(frozen=True)
class Selection:
    """Calls that started in [since, until) and match every filter. Values for one dimension are alternatives."""

    since: datetime | None = None
    until: datetime | None = None
    filters: dict[str, list[str]] = field(default_factory=dict)
    zone: tzinfo = UTC

    def where(self, database: Database) -> Sql:
        conditions, params = ["1 = 1"], []
        for operator, moment in ((">=", self.since), ("<", self.until)):
            if moment:
                conditions.append(f"started_at {operator} ?")
                params.append(timestamps.from_datetime(moment))
        for dimension, values in self.filters.items():
            sql, own = expression(database, dimension)
            # An empty value selects the calls that have none.
            conditions.append(f"COALESCE({sql}, '') IN ({', '.join('?' * len(values))})")
            params += [*own, *values]
        return " AND ".join(conditions), params


class Grouping:
    """Groups in SQL as far as UTC allows, and names local periods afterwards."""

    def __init__(self, database: Database, by: Sequence[str], zone: tzinfo) -> None:
        self.by = list(by)
        self._zone = zone
        self._period_names: dict[tuple[str, str], str] = {}
        columns = [self._column(database, dimension) for dimension in by]
        self.columns = [sql for sql, _ in columns]
        self.params = [param for _, params in columns for param in params]

    def key(self, values: Sequence[Any]) -> tuple[str | None, ...]:
        return tuple(
            self._period(dimension, value) if dimension in PERIOD_FORMATS else value or None
            for dimension, value in zip(self.by, values, strict=False)
        )

    def _column(self, database: Database, dimension: str) -> Sql:
        if dimension not in PERIOD_FORMATS:
            return expression(database, dimension)
        length = 16 if self._zone is not UTC else 13 if dimension == "hour" else 10
        return f"substr(started_at, 1, {length})", []

    def _period(self, dimension: str, start: str) -> str:
        if (name := self._period_names.get((dimension, start))) is None:
            moment = datetime.fromisoformat(start).replace(tzinfo=UTC).astimezone(self._zone)
            name = self._period_names[dimension, start] = moment.strftime(PERIOD_FORMATS[dimension])
        return name
