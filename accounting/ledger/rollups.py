"""Private tables of running sums, changed in the transaction that changes the calls, and the queries that use them."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from operator import add, itemgetter
from typing import NamedTuple

from tallygate.accounting import money
from tallygate.accounting.call import FROM_CACHE
from tallygate.accounting.database.interface import PATIENT_WAIT, Database, Params, Row, group_by_first, quoted
from tallygate.accounting.ledger import call_rows, peaks
from tallygate.accounting.ledger.archive_store import IS_ON_AN_ARCHIVED_DAY
from tallygate.accounting.ledger.selection import (
    COLUMN_OF,
    MINUTE_LENGTH,
    PERIOD_FORMATS,
    Grouping,
    GroupKey,
    Selection,
)
from tallygate.accounting.tasks import summaries

TOKEN_SUMS = (
    "prompt_tokens",
    "completion_tokens",
    "total_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "reasoning_tokens",
)
_ESTIMATED = "CASE WHEN usage_source = 'estimated' THEN {} END"
# The model did some work, so a missing cost is for want of a price.
_WAS_USED = "(usage_source <> 'none' OR api = 'other' AND outcome = 'ok')"
HAS_NO_PRICE = f"cost IS NULL AND {_WAS_USED}"
PRICE_IS_INCOMPLETE = "CAST(flags AS TEXT) LIKE '%price_incomplete%'"
# By its tier and its missing times, as an imported line may not know its `batch_id`.
IS_BATCH_LINE = "(service_tier IS NOT NULL AND service_tier = 'batch' AND duration_ms IS NULL)"
_HAS_FAILED = "outcome IN ('upstream_error', 'timeout')"
# What each call adds to each sum.
MEASURES = {
    "calls": "1",
    **{name: name for name in TOKEN_SUMS},
    "cost_micros": "cost_micros",
    "cost_picos": "cost_picos",
    "savings_micros": "savings_micros",
    "savings_picos": "savings_picos",
    "estimated_calls": _ESTIMATED.format("1"),
    "estimated_micros": _ESTIMATED.format("cost_micros"),
    "estimated_picos": _ESTIMATED.format("cost_picos"),
    "unpriced_calls": "CASE WHEN cost IS NULL THEN 1 END",
    "no_price_calls": f"CASE WHEN {HAS_NO_PRICE} THEN 1 END",
    "failed_calls": f"CASE WHEN {_HAS_FAILED} THEN 1 END",
    "batch_lines": f"CASE WHEN {IS_BATCH_LINE} THEN 1 END",
    "failed_batch_lines": f"CASE WHEN {IS_BATCH_LINE} AND {_HAS_FAILED} THEN 1 END",
    "rejected_calls": "CASE WHEN outcome = 'rejected' THEN 1 END",
    "incomplete_calls": f"CASE WHEN {PRICE_IS_INCOMPLETE} THEN 1 END",
    "cache_hit_calls": f"CASE WHEN cost_source = '{FROM_CACHE}' THEN 1 END",
}
_SUMS_OF_CALLS = ", ".join(f"COALESCE(SUM({value}), 0)" for value in MEASURES.values())
_SUMS_OF_SUMS = ", ".join(f"SUM({name})" for name in MEASURES)
_COST_MICROS_AT = list(MEASURES).index("cost_micros")
_COST_PICOS_AT = list(MEASURES).index("cost_picos")

# Every roll-up is grouped by the shared columns, and by at most one of the extra ones.
_SHARED = ("kind", "upstream", "provider", "model", "request_model", "key", "currency")
_EXTRAS = ("tags", "user", "prompt_hash")
# Calls are first summed by the minute and by all of those columns. Each roll-up adds up these finest groups.
_FINEST = ("minute", *_SHARED, *_EXTRAS)
_FINEST_SQL = [
    f"substr(started_at, 1, {MINUTE_LENGTH})",
    *(f"COALESCE(CAST(\"{name}\" AS TEXT), '')" for name in (*_SHARED, *_EXTRAS)),
]
_Group = tuple[Row, list[int]]
"""The values of `_FINEST`, and those of `MEASURES`."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAY = timedelta(days=1)
# Every time zone's offset is a whole number of these.
_QUARTER_MINUTES = 15
_QUARTER = timedelta(minutes=_QUARTER_MINUTES)
_REBUILT_AT_ONCE = 50_000


@dataclass(frozen=True)
class _Rollup:
    """A table with a row for each bucket of time and each mix of its columns' values."""

    table: str
    width: timedelta
    extra: tuple[str, ...] = ()

    @property
    def columns(self) -> tuple[str, ...]:
        return (*_SHARED, *self.extra)

    def can_answer(self, dimensions: Sequence[str], selection: Selection) -> bool:
        periods = PERIOD_FORMATS.keys() & dimensions
        splits_utc_days = "hour" in periods or (bool(periods) and selection.zone is not UTC)
        if self.width == _DAY and splits_utc_days:
            return False
        others = {*dimensions, *selection.filters} - periods
        needed = {COLUMN_OF.get(name, "tags") for name in others}
        return needed <= set(self.columns)

    def floor(self, moment: datetime) -> datetime:
        return _EPOCH + (moment - _EPOCH) // self.width * self.width

    def ceiling(self, moment: datetime) -> datetime:
        return self.floor(moment.astimezone(UTC) + self.width - timedelta.resolution)

    def start_of(self, minute: str) -> str:
        """The timestamp at which the bucket of a minute, such as 2026-06-01T08:20, begins."""
        if self.width == _DAY:
            day = minute.partition("T")[0]
            return f"{day}T00:00:00.000000Z"
        hour, _, minutes = minute.partition(":")
        quarter = int(minutes) // _QUARTER_MINUTES * _QUARTER_MINUTES
        return f"{hour}:{quarter:02d}:00.000000Z"


# The smallest first. Users and prompts may be as many as the calls of a quarter hour, so they are summed by the day.
_ROLLUPS = (
    _Rollup("_days", _DAY),
    _Rollup("_quarters", _QUARTER),
    _Rollup("_tag_days", _DAY, ("tags",)),
    _Rollup("_tag_quarters", _QUARTER, ("tags",)),
    _Rollup("_user_days", _DAY, ("user",)),
    _Rollup("_prompt_days", _DAY, ("prompt_hash",)),
)


class Spend(NamedTuple):
    """What some calls that are alike have added to the books, or taken out."""

    minute: str
    currency: str
    key: str
    user: str
    tags: str
    picos: int


def apply(database: Database, where: str, params: Params, sign: int = 1) -> list[Spend]:
    """Adds the calls that match to every roll-up, or with a sign of -1 takes them out. Call it in a transaction."""
    groups: list[_Group] = []
    for row in database.query(_grouped(_FINEST_SQL, _SUMS_OF_CALLS, "calls", where), params):
        measures = [sign * int(value) for value in row[len(_FINEST) :]]
        groups.append((row[: len(_FINEST)], measures))
    minutes = {finest[0] for finest, _ in groups}
    for rollup in _ROLLUPS:
        _add_to(database, rollup, groups, minutes)
    return _spends(groups)


def _add_to(database: Database, rollup: _Rollup, groups: Sequence[_Group], minutes: set[str]) -> None:
    names_in = _picker(rollup.columns)
    start_of = {minute: rollup.start_of(minute) for minute in minutes}
    buckets: dict[tuple[str, Row], list[list[int]]] = defaultdict(list)
    for finest, measures in groups:
        buckets[start_of[finest[0]], names_in(finest)].append(measures)
    # Each lane has rows of its own, so that no writer waits for another's. Every reader sums them.
    lane = f".{database.lane}" if database.lane else ""
    rows = [(_digest(names) + lane, start, *names, *_summed(parts)) for (start, names), parts in buckets.items()]
    additions = ", ".join(f"{name} = {rollup.table}.{name} + excluded.{name}" for name in MEASURES)
    columns = ("digest", "started_at", *rollup.columns, *MEASURES)
    database.insert(rollup.table, columns, rows, f"ON CONFLICT (started_at, digest) DO UPDATE SET {additions}")


def _spends(groups: Sequence[_Group]) -> list[Spend]:
    spender_in = _picker(("minute", "currency", "key", "user", "tags"))
    spends = []
    for finest, measures in groups:
        picos = money.join(measures[_COST_MICROS_AT], measures[_COST_PICOS_AT])
        if picos:
            minute, currency, key, user, tags = spender_in(finest)
            spends.append(Spend(minute, currency, key, user, tags, picos))
    return spends


def _picker(columns: Sequence[str]) -> Callable[[Row], Row]:
    """A function that takes these columns out of the values of `_FINEST`. It runs in C, for every group."""
    return itemgetter(*(_FINEST.index(name) for name in columns))


def _summed(rows: Sequence[list[int]]) -> Iterable[int]:
    """Column by column."""
    if len(rows) == 1:
        return rows[0]
    return map(sum, zip(*rows, strict=True))


@lru_cache(maxsize=4096)
def _digest(names: Row) -> str:
    """Stands for a row's names in its key, as they may be longer than PostgreSQL can index."""
    return hashlib.blake2b("\0".join(names).encode(), digest_size=12).hexdigest()


def rebuild(database: Database) -> None:
    """A day with archived calls keeps the sums that it has."""
    is_whole = f"NOT {IS_ON_AN_ARCHIVED_DAY}"
    with database.transaction(wait=PATIENT_WAIT):
        for rollup in _ROLLUPS:
            database.execute(f"DELETE FROM {rollup.table} WHERE {is_whole}")
        for after in range(0, call_rows.last_seq(database), _REBUILT_AT_ONCE):
            apply(database, f"seq > ? AND seq <= ? AND {is_whole}", [after, after + _REBUILT_AT_ONCE])
        summaries.rebuild(database)
        peaks.raise_to(database, "1 = 1", [])


def drop_empty(database: Database) -> None:
    """Deletes the groups that have lost all their calls, and with them their names. Call it in a transaction."""
    for rollup in _ROLLUPS:
        # A group may have a row for each lane and one from a migration. It is all of them that add up to nothing.
        names = quoted(("started_at", *rollup.columns))
        with_losses = f"started_at IN (SELECT started_at FROM {rollup.table} WHERE calls <= 0)"
        empty = f"SELECT {names} FROM {rollup.table} WHERE {with_losses} GROUP BY {names} HAVING SUM(calls) = 0"
        database.execute(f"DELETE FROM {rollup.table} WHERE ({names}) IN ({empty})")


def can_answer(dimensions: Sequence[str], selection: Selection) -> bool:
    """Whether `sums` can do without reading every call of the period."""
    return any(rollup.can_answer(dimensions, selection) for rollup in _ROLLUPS)


def sources(selection: Selection, by: Sequence[str]) -> list[tuple[str, Selection]]:
    """The parts of a period, each with the smallest table that has these dimensions for it."""
    usable = [rollup for rollup in _ROLLUPS if rollup.can_answer(by, selection)]
    return [(rollup.table if rollup else "calls", part) for rollup, part in _plan(selection, usable)]


def count_calls(database: Database, selection: Selection) -> int:
    return sum(measures["calls"] for measures in sums(database, selection, []).values())


def cost_by_quarter(database: Database, selection: Selection) -> dict[datetime, int]:
    """In picos, by the start of each quarter hour that has calls. The selection must name one currency."""
    where, params = selection.where(database)
    sql = _grouped(["started_at"], "SUM(cost_micros), SUM(cost_picos)", "_quarters", where)
    return {datetime.fromisoformat(start): money.join(*cost) for start, *cost in database.query(sql, params)}


def sums(
    database: Database, selection: Selection, by: Sequence[str], *, from_calls: bool = False
) -> dict[GroupKey, dict[str, int]]:
    """Each group's measures. Whole buckets come from a roll-up, and only the ragged ends from the calls."""
    grouping = Grouping(database, by, selection.zone)
    usable = [] if from_calls else [rollup for rollup in _ROLLUPS if rollup.can_answer(by, selection)]
    totals: dict[GroupKey, Row] = {}
    for rollup, part in _plan(selection, usable):
        where, params = part.where(database)
        if rollup:
            sql = _grouped(grouping.columns, _SUMS_OF_SUMS, rollup.table, where)
        else:
            sql = _grouped(grouping.columns, _SUMS_OF_CALLS, "calls", where)
        for row in database.query(sql, [*grouping.params, *params]):
            measures = row[len(by) :]
            calls = measures[0]
            if not calls:
                continue
            key = grouping.key(row)
            totals[key] = tuple(map(add, totals[key], measures)) if key in totals else measures
    return {key: dict(zip(MEASURES, map(int, measures), strict=True)) for key, measures in totals.items()}


def _plan(selection: Selection, usable: Sequence[_Rollup]) -> Iterator[tuple[_Rollup | None, Selection]]:
    """Cuts the period into parts, each with the roll-up that has it in whole buckets, or with None for the calls."""
    if selection.since and selection.until and selection.since >= selection.until:
        return
    if not usable:
        yield None, selection
        return
    rollup = usable[0]
    finer = [other for other in usable if other.width < rollup.width]
    whole_from = rollup.ceiling(selection.since) if selection.since else None
    whole_until = rollup.floor(selection.until) if selection.until else None
    if whole_from and whole_until and whole_from >= whole_until:
        yield from _plan(selection, finer)
        return
    yield rollup, replace(selection, since=whole_from, until=whole_until)
    if selection.since:
        yield from _plan(replace(selection, until=whole_from), finer)
    if selection.until:
        yield from _plan(replace(selection, since=whole_until), finer)


def _grouped(columns: Sequence[str], measures: str, table: str, where: str) -> str:
    selected = ", ".join([*columns, measures])
    return f"SELECT {selected} FROM {table} WHERE {where} {group_by_first(len(columns))}"
