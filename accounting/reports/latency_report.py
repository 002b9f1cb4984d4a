"""Percentiles of first-token and total time, output speed and error rate."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger import rollups
from tallygate.accounting.ledger.selection import Grouping, Selection
from tallygate.accounting.record import Record, Report

PERCENTILES = (50, 95, 99)
FIELDS = (
    *("calls", "errors", "error_rate"),
    *(name for time in ("ttft", "duration") for name in (*(f"{time}_p{p}_ms" for p in PERCENTILES), f"{time}_n")),
    *("tokens_per_second", "tokens_per_second_n", "one_call_in"),
)
# The last digits of a start time's microseconds are as good as random. The first condition has an index.
_SAMPLES = {
    1: "",
    10: " AND substr(started_at, 26, 1) = '0'",
    100: " AND substr(started_at, 26, 1) = '0' AND substr(started_at, 25, 1) = '0'",
    1000: " AND substr(started_at, 26, 1) = '0' AND substr(started_at, 24, 2) = '00'",
}


class _Group:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.ttft, self.duration, self.speed = array("d"), array("d"), array("d")

    def add(self, outcome: str, ttft: float | None, duration: float | None, tokens: int | None) -> None:
        self.counts[outcome] += 1
        if outcome != "ok" or duration is None:
            return
        self.duration.append(duration)
        if ttft is not None:
            self.ttft.append(ttft)
        if tokens and (writing := duration - (ttft or 0)) > 0:
            self.speed.append(tokens * 1000 / writing)

    def take_in(self, other: "_Group") -> None:
        self.counts += other.counts
        self.ttft += other.ttft
        self.duration += other.duration
        self.speed += other.speed

    def record(self, one_in: int) -> Record:
        calls, errors = self.counts.total(), self.counts["upstream_error"] + self.counts["timeout"]
        record: Record = {"calls": calls, "errors": errors, "error_rate": errors / calls if calls else None}
        for name, values in (("ttft", sorted(self.ttft)), ("duration", sorted(self.duration))):
            record |= {f"{name}_p{p}_ms": percentile(values, p) for p in PERCENTILES} | {f"{name}_n": len(values)}
        speed = percentile(sorted(self.speed), 50)
        return record | {"tokens_per_second": speed, "tokens_per_second_n": len(self.speed), "one_call_in": one_in}


def percentile(ordered: Sequence[float], rank: int) -> float | None:
    """By nearest rank, so it is always a value that was seen."""
    return ordered[-(-len(ordered) * rank // 100) - 1] if ordered else None


def latency_report(
    database: Database, selection: Selection, by: Sequence[str], most_calls: int | None = 200_000
) -> Report:
    """Over more than `most_calls`, every figure comes from a sample, and `one_call_in` says how thin a one."""
    one_in = _thinning(database, selection, most_calls) if most_calls else 1
    grouping = Grouping(database, by, selection.zone)
    where, params = selection.where(database)
    columns = ", ".join([*grouping.columns, "outcome", "ttft_ms", "duration_ms", "completion_tokens"])
    sql = f"SELECT {columns} FROM calls WHERE {where}{_SAMPLES[one_in]} AND outcome <> 'rejected' AND model IS NOT NULL"
    raw: dict[tuple[object, ...], _Group] = defaultdict(_Group)
    for row in database.stream(sql, [*grouping.params, *params]):
        raw[row[:-4]].add(*row[-4:])
    groups: dict[tuple[str | None, ...], _Group] = defaultdict(_Group)
    total = _Group()
    for values, group in raw.items():
        groups[grouping.key(values)].take_in(group)
        total.take_in(group)
    keys = sorted(groups, key=lambda key: [name or "" for name in key])
    rows = [dict(zip(by, key, strict=True)) | groups[key].record(one_in) for key in keys]
    return Report(rows, [total.record(one_in)] if rows else [])


def _thinning(database: Database, selection: Selection, most_calls: int) -> int:
    counted = selection if rollups.can_answer([], selection) else replace(selection, filters={})
    calls = sum(sums["calls"] for sums in rollups.sums(database, counted, []).values())
    if calls > most_calls and counted is not selection:
        where, params = selection.where(database)
        calls = 100 * database.query(f"SELECT COUNT(*) FROM calls WHERE {where}{_SAMPLES[100]}", params)[0][0]
    return next((one_in for one_in in _SAMPLES if calls <= most_calls * one_in), max(_SAMPLES))
