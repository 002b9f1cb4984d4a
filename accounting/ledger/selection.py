"""Which calls a listing or report is about, and the dimensions that it can be grouped by."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from typing import Any

import msgspec

from tallygate.accounting import timestamps
from tallygate.accounting.database.interface import Database
from tallygate.accounting.errors import UserError
from tallygate.accounting.storable import clean

# The dimensions that are columns of `calls`. The others are the periods, and `tag:NAME`.
COLUMN_OF = {
    "model": "model",
    "request_model": "request_model",
    "booked_model": "model",
    "upstream": "upstream",
    "provider": "provider",
    "user": "user",
    "session": "session",
    "trace": "trace_id",
    "prompt": "prompt_hash",
    "prompt_version": "prompt_version",
    "key": "key",
    "kind": "kind",
    "api": "api",
    "outcome": "outcome",
    "run": "run_id",
    "batch": "batch_id",
    "currency": "currency",
    "usage_source": "usage_source",
    "task": "task",
    "tool": "tool_names",
    "status": "status",
    "error_code": "error_code",
}
_EXPRESSIONS = {"task": "COALESCE(task, id)", "tool": "CAST(tool_names AS TEXT)", "status": "CAST(status AS TEXT)"}
# A call that asked for several tools is in one group, which has all their names.
_BETWEEN_TOOLS = " + "
PERIOD_FORMATS = {"minute": "%Y-%m-%dT%H:%M", "hour": "%Y-%m-%dT%H:00", "day": "%Y-%m-%d", "month": "%Y-%m"}
# How much of a timestamp names its day, its hour and its minute.
_DAY_LENGTH = len("2026-06-01")
_HOUR_LENGTH = len("2026-06-01T08")
MINUTE_LENGTH = len("2026-06-01T08:20")
_TAG = "tag:"

Sql = tuple[str, list[Any]]
"""A piece of SQL, and its parameters."""
GroupKey = tuple[str | None, ...]
"""A group's value for each dimension."""


def check_dimension(name: str) -> str:
    """A dimension as someone typed it, in its proper spelling. A tag's own name keeps its case."""
    name = name.strip()
    lowered = name.lower()
    if lowered.startswith(_TAG) and len(name) > len(_TAG):
        return _TAG + name[len(_TAG) :]
    known = [*COLUMN_OF, *PERIOD_FORMATS]
    if lowered in known:
        return lowered
    if nearest := difflib.get_close_matches(lowered, known, n=1):
        hint = f"did you mean {nearest[0]}? For a tag, write tag:{name}"
    else:
        hint = f"use tag:{name}, or one of {', '.join(known)}"
    raise UserError(f"there is no dimension {name!r}; {hint}")


def expression(database: Database, dimension: str) -> Sql:
    """A call's value for a dimension that is not a period."""
    if dimension.startswith(_TAG):
        sql, params = database.json_field("tags", dimension.removeprefix(_TAG))
        return sql, list(params)
    return _EXPRESSIONS.get(dimension, f'"{COLUMN_OF[dimension]}"'), []


@dataclass(frozen=True)
class Selection:
    """Calls that started in [since, until) and match every filter. Values for one dimension are alternatives.

    A filter on `model` matches the name that answered or the one that was asked for. One on `booked_model`
    matches just the calls in that model's row of a report.
    """

    since: datetime | None = None
    until: datetime | None = None
    filters: dict[str, list[str]] = field(default_factory=dict)
    zone: tzinfo = UTC

    def where(self, database: Database) -> Sql:
        conditions = ["1 = 1"]
        params = []
        if self.since:
            conditions.append("started_at >= ?")
            params.append(timestamps.from_datetime(self.since))
        if self.until:
            conditions.append("started_at < ?")
            params.append(timestamps.from_datetime(self.until))
        for dimension, wanted in self.filters.items():
            condition, values = _matching(database, dimension, wanted)
            conditions.append(condition)
            params += values
        return " AND ".join(conditions), params


def _matching(database: Database, dimension: str, wanted: Sequence[str]) -> Sql:
    if dimension == "tool":
        return _asking_for(wanted)
    if dimension == "task":
        is_member, members = database.one_of("task", wanted)
        is_first, firsts = database.one_of("id", wanted)
        return f"({is_member} OR {is_first} AND task || '' IS NULL)", [*members, *firsts]
    value, value_params = expression(database, dimension)
    # An empty value selects the calls that have none.
    is_wanted, params = database.one_of(f"COALESCE({value}, '')", wanted)
    if dimension == "model":
        was_asked_for, asked_params = database.one_of("NULLIF(request_model, '')", wanted)
        return f"({is_wanted} OR {was_asked_for})", [*params, *asked_params]
    return is_wanted, [*value_params, *params]


def _asking_for(wanted: Sequence[str]) -> Sql:
    """Calls that asked for a tool, whichever others they asked for too."""
    names = _EXPRESSIONS["tool"]
    alternatives, params = [], []
    for group in wanted:
        tools = group.split(_BETWEEN_TOOLS) if group else []
        # LIKE would take `_` for any character, and in SQLite ignore the case.
        alternatives.append(" AND ".join([f"replace({names}, ?, '') <> {names}"] * len(tools)) or "tool_calls = 0")
        params += [msgspec.json.encode(clean(tool)).decode() for tool in tools]
    return f"({' OR '.join(alternatives)})", params


class Grouping:
    """Groups in SQL as far as UTC allows, and names local periods afterwards."""

    def __init__(self, database: Database, by: Sequence[str], zone: tzinfo) -> None:
        self.by = list(by)
        self._zone = zone
        self._period_names: dict[tuple[str, str], str] = {}
        columns = [self._column(database, dimension) for dimension in by]
        self.columns = [sql for sql, _ in columns]
        self.params = [param for _, params in columns for param in params]

    def key(self, values: Sequence[Any]) -> GroupKey:
        """The group of a row that begins with `columns`. Several rows may be of one group, as minutes are of a day."""
        names: list[str | None] = []
        for dimension, value in zip(self.by, values, strict=False):
            if dimension in PERIOD_FORMATS:
                names.append(self._period(dimension, value))
            elif dimension == "tool":
                names.append(_BETWEEN_TOOLS.join(sorted(set(msgspec.json.decode(value)))) or None)
            else:
                names.append(value or None)
        return tuple(names)

    def _column(self, database: Database, dimension: str) -> Sql:
        if dimension not in PERIOD_FORMATS:
            return expression(database, dimension)
        if self._zone is not UTC or dimension == "minute":
            length = MINUTE_LENGTH
        elif dimension == "hour":
            length = _HOUR_LENGTH
        else:
            length = _DAY_LENGTH
        return f"substr(started_at, 1, {length})", []

    def _period(self, dimension: str, start: str) -> str:
        name = self._period_names.get((dimension, start))
        if name is None:
            moment = datetime.fromisoformat(start).replace(tzinfo=UTC).astimezone(self._zone)
            name = moment.strftime(PERIOD_FORMATS[dimension])
            self._period_names[dimension, start] = name
        return name


def by_names(key: GroupKey) -> list[str]:
    """For sorting groups by their names, with the nameless first."""
    return [name or "" for name in key]
