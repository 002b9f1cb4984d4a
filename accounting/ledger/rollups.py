"""Private tables of running sums, changed in the transaction that changes the calls, and the queries that use them."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from operator import add, itemgetter
from typing import Any, NamedTuple

from tallygate.accounting import money
from tallygate.accounting.database.interface import Database, Params, Row
from tallygate.accounting.ledger.selection import COLUMN_OF, PERIOD_FORMATS, Grouping, Selection

TOKEN_SUMS = (
    *("prompt_tokens", "completion_tokens", "total_tokens"),
    *("cache_read_tokens", "cache_write_tokens", "reasoning_tokens"),
)
_ESTIMATED = "CASE WHEN usage_source = 'estimated' THEN {} END"
_WAS_USED = "(usage_source <> 'none' OR api = 'other' AND outcome = 'ok')"
# What each call adds to each sum.
MEASURES = {
    "calls": "1",
    **{name: name for name in (*TOKEN_SUMS, "cost_micros", "cost_picos", "savings_micros", "savings_picos")},
    "estimated_calls": _ESTIMATED.format("1"),
    "estimated_micros": _ESTIMATED.format("cost_micros"),
    "estimated_picos": _ESTIMATED.format("cost_picos"),
    "unpriced_calls": "CASE WHEN cost IS NULL THEN 1 END",
    "no_price_calls": f"CASE WHEN cost IS NULL AND {_WAS_USED} THEN 1 END",
    "failed_calls": "CASE WHEN outcome IN ('upstream_error', 'timeout') THEN 1 END",
    "rejected_calls": "CASE WHEN outcome = 'rejected' THEN 1 END",
}
_SUMS_OF_CALLS = ", ".join(f"COALESCE(SUM({value}), 0)" for value in MEASURES.values())
_SUMS_OF_SUMS = ", ".join(f"SUM({name})" for name in MEASURES)
_SHARED = ("kind", "upstream", "provider", "model", "key", "currency")
_EXTRAS = ("tags", "user", "prompt_hash")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Every time zone's offset is a whole number of these.
_QUARTER, _DAY = timedelta(minutes=15), timedelta(days=1)


@dataclass(frozen=True)
class _Rollup:
    table: str
    width: timedelta
    extra: tuple[str, ...] = ()

    def can_answer(self, dimensions: Sequence[str], selection: Selection) -> bool:
        periods = PERIOD_FORMATS.keys() & dimensions
        if self.width == _DAY and periods and ("hour" in periods or selection.zone is not UTC):
            return False
        columns = {COLUMN_OF.get(name, "tags") for name in {*dimensions, *selection.filters} - periods}
        return columns <= {*_SHARED, *self.extra}

    def floor(self, moment: datetime) -> datetime:
        return moment - (moment - _EPOCH) % self.width

    def start_of(self, minute: str) -> str:
        clock = "00:00" if self.width == _DAY else f"{minute[11:14]}{int(minute[14:16]) // 15 * 15:02d}"
        return f"{minute[:11]}{clock}:00.000000Z"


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
    columns = [f"COALESCE(CAST(\"{name}\" AS TEXT), '')" for name in (*_SHARED, *_EXTRAS)]
    sql = _grouped(["substr(started_at, 1, 16)", *columns], _SUMS_OF_CALLS, "calls", where)
    groups = [(row, [sign * int(value) for value in row[len(columns) + 1 :]]) for row in database.query(sql, params)]
    minutes = {row[0] for row, _ in groups}
    for rollup in _ROLLUPS:
        names_of = itemgetter(*[1 + (*_SHARED, *_EXTRAS).index(name) for name in (*_SHARED, *rollup.extra)])
        starts = {minute: rollup.start_of(minute) for minute in minutes}
        parts: dict[tuple[str, Row], list[list[int]]] = defaultdict(list)
        for row, values in groups:
            parts[starts[row[0]], names_of(row)].append(values)
        additions = ", ".join(f"{name} = {rollup.table}.{name} + excluded.{name}" for name in MEASURES)
        database.insert(
            rollup.table,
            ("digest", "started_at", *_SHARED, *rollup.extra, *MEASURES),
            [(_digest(names), start, *names, *_summed(values)) for (start, names), values in parts.items()],
            f"ON CONFLICT (started_at, digest) DO UPDATE SET {additions}",
        )
    cost_at = list(MEASURES).index("cost_micros")
    return [
        Spend(minute, currency, key, user, tags, picos)
        for (minute, _, _, _, _, key, currency, tags, user, *_), values in groups
        if (picos := money.join(*values[cost_at : cost_at + 2]))
    ]


def _summed(rows: Sequence[list[int]]) -> Iterable[int]:
    return rows[0] if len(rows) == 1 else map(sum, zip(*rows, strict=True))


def _digest(names: Row) -> str:
    """Stands for a row's names in its key, as they may be longer than PostgreSQL can index."""
    return hashlib.blake2b("\0".join(names).encode(), digest_size=12).hexdigest()


def rebuild(database: Database) -> None:
    with database.transaction(wait=60):
        for rollup in _ROLLUPS:
            database.execute(f"DELETE FROM {rollup.table}")
        last = database.query("SELECT COALESCE(MAX(seq), 0) FROM calls")[0][0]
        for start in range(0, last, 50_000):
            apply(database, "seq > ? AND seq <= ?", [start, start + 50_000])


def can_answer(dimensions: Sequence[str], selection: Selection) -> bool:
    return any(rollup.can_answer(dimensions, selection) for rollup in _ROLLUPS)


def sums(
    database: Database, selection: Selection, by: Sequence[str], *, from_calls: bool = False
) -> dict[tuple[str | None, ...], dict[str, int]]:
    """Each group's measures. Whole buckets come from a roll-up, and only the ragged ends from the calls."""
    grouping = Grouping(database, by, selection.zone)
    usable = [] if from_calls else [rollup for rollup in _ROLLUPS if rollup.can_answer(by, selection)]
    totals: dict[tuple[str | None, ...], list[Any]] = {}
    for rollup, part in _plan(selection, usable):
        where, params = part.where(database)
        measures, table = (_SUMS_OF_SUMS, rollup.table) if rollup else (_SUMS_OF_CALLS, "calls")
        for row in database.query(_grouped(grouping.columns, measures, table, where), [*grouping.params, *params]):
            key, values = grouping.key(row), row[len(by) :]
            if values[0]:
                totals[key] = list(map(add, totals[key], values) if key in totals else values)
    return {key: dict(zip(MEASURES, map(int, values), strict=True)) for key, values in totals.items()}


def _plan(selection: Selection, usable: Sequence[_Rollup]) -> Iterator[tuple[_Rollup | None, Selection]]:
    since, until = selection.since, selection.until
    if since and until and since >= until:
        return
    if not usable:
        yield None, selection
        return
    rollup = usable[0]
    finer = [other for other in usable if other.width < rollup.width]
    start = since and rollup.floor(since + rollup.width - timedelta.resolution)
    end = until and rollup.floor(until)
    if start and end and start >= end:
        yield from _plan(selection, finer)
        return
    yield rollup, replace(selection, since=start, until=end)
    if since:
        yield from _plan(replace(selection, until=start), finer)
    if until:
        yield from _plan(replace(selection, since=end), finer)


def _grouped(columns: Sequence[str], measures: str, table: str, where: str) -> str:
    grouped = f" GROUP BY {', '.join(str(n + 1) for n in range(len(columns)))}" if columns else ""
    return f"SELECT {', '.join([*columns, measures])} FROM {table} WHERE {where}{grouped}"
