"""Percentiles of first-token and total time, output speed and error rate."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tallygate.accounting.call import FROM_CACHE
from tallygate.accounting.database.interface import Database, Row
from tallygate.accounting.ledger import rollups
from tallygate.accounting.ledger.call_criteria import REFUSED_AFTER_FAILURE
from tallygate.accounting.ledger.selection import Grouping, GroupKey, Selection, by_names
from tallygate.accounting.record import Record, Report
from tallygate.accounting.reports.archive_gaps import count_archived
from tallygate.accounting.reports.model_names import beside_failures, with_requested

PERCENTILES = (50, 95, 99)
FIELDS = (
    "calls",
    "errors",
    "error_rate",
    *(f"ttft_p{rank}_ms" for rank in PERCENTILES),
    "ttft_n",
    *(f"duration_p{rank}_ms" for rank in PERCENTILES),
    "duration_n",
    "tokens_per_second",
    "tokens_per_second_n",
    "one_call_in",
    "requests",
    "failed_requests",
    "request_error_rate",
)
MOST_CALLS = 200_000
_MEDIAN = 50
_WENT_TO_A_MODEL = f"outcome <> 'rejected' AND model IS NOT NULL AND COALESCE(cost_source, '') <> '{FROM_CACHE}'"
_COUNTS = f"({_WENT_TO_A_MODEL} OR {REFUSED_AFTER_FAILURE})"
_IS_RETRIED = "outcome <> 'ok' AND CAST(flags AS TEXT) LIKE '%retried%'"
# Conditions that keep one call in so many. Characters 24 to 26 of a start time are the last digits of its
# microseconds, which are as good as random. The condition on the 26th has an index.
SAMPLES = {
    1: "",
    10: " AND substr(started_at, 26, 1) = '0'",
    100: " AND substr(started_at, 26, 1) = '0' AND substr(started_at, 25, 1) = '0'",
    1000: " AND substr(started_at, 26, 1) = '0' AND substr(started_at, 24, 2) = '00'",
}
# The sample that is counted to estimate how many calls match a filter that has no roll-up.
_COUNTED_SAMPLE = 100


class _Timings:
    """The outcomes and times of one group of calls. Arrays hold the times in a quarter of the memory of lists."""

    def __init__(self) -> None:
        self.outcomes: Counter[str] = Counter()
        self.retried: Counter[str] = Counter()
        """The outcomes of the calls that another attempt followed."""
        self.ttft = array("d")
        self.duration = array("d")
        self.speed = array("d")

    def add(
        self, outcome: str, ttft: float | None, duration: float | None, tokens: int | None, is_retried: int
    ) -> None:
        self.outcomes[outcome] += 1
        if is_retried:
            self.retried[outcome] += 1
        if outcome != "ok" or duration is None:
            return
        self.duration.append(duration)
        if ttft is not None:
            self.ttft.append(ttft)
        writing_ms = duration - (ttft or 0)
        if tokens and writing_ms > 0:
            self.speed.append(tokens * 1000 / writing_ms)

    def take_in(self, other: "_Timings") -> None:
        self.outcomes += other.outcomes
        self.retried += other.retried
        self.ttft += other.ttft
        self.duration += other.duration
        self.speed += other.speed

    def has_failures(self) -> bool:
        return self.outcomes.total() > self.outcomes["ok"]

    def record(self, one_in: int) -> Record:
        # A refusal is no attempt at the provider, but it is where a request that had failed there ended.
        refused_after_failure = self.outcomes["rejected"]
        calls = self.outcomes.total() - refused_after_failure
        errors = self.outcomes["upstream_error"] + self.outcomes["timeout"]
        record: Record = {"calls": calls, "errors": errors, "error_rate": errors / calls if calls else None}
        for name, times in (("ttft", self.ttft), ("duration", self.duration)):
            ordered = sorted(times)
            for rank in PERCENTILES:
                record[f"{name}_p{rank}_ms"] = percentile(ordered, rank)
            record[f"{name}_n"] = len(ordered)
        record["tokens_per_second"] = percentile(sorted(self.speed), _MEDIAN)
        record["tokens_per_second_n"] = len(self.speed)
        record["one_call_in"] = one_in
        requests = calls - self.retried.total() + refused_after_failure
        failed = errors - self.retried["upstream_error"] - self.retried["timeout"] + refused_after_failure
        record |= {"requests": requests, "failed_requests": failed}
        record["request_error_rate"] = failed / requests if requests else None
        return record


def percentile(ordered: Sequence[float], rank: int) -> float | None:
    """By nearest rank, so it is always a value that was seen."""
    if not ordered:
        return None
    return ordered[math.ceil(len(ordered) * rank / 100) - 1]


def latency_report(
    database: Database, selection: Selection, by: Sequence[str], most_calls: int | None = MOST_CALLS
) -> Report:
    """Over more than `most_calls`, every figure comes from a sample, and `one_call_in` says how thin a one."""
    one_in = thinning(database, selection, most_calls) if most_calls else 1
    grouping = Grouping(database, with_requested(by), selection.zone)
    as_booked: dict[GroupKey, _Timings] = defaultdict(_Timings)
    for values, timings in _read(database, selection, grouping, one_in).items():
        as_booked[grouping.key(values)].take_in(timings)
    groups: dict[GroupKey, _Timings] = defaultdict(_Timings)
    total = _Timings()
    for key, timings in beside_failures(by, as_booked, _Timings.has_failures):
        groups[key].take_in(timings)
        total.take_in(timings)
    rows = [dict(zip(by, key, strict=True)) | groups[key].record(one_in) for key in sorted(groups, key=by_names)]
    return Report(rows, [total.record(one_in)] if rows else [])


def _read(database: Database, selection: Selection, grouping: Grouping, one_in: int) -> dict[Row, _Timings]:
    """By the raw values of the grouping's columns, so that a group is named once and not for every call."""
    where, params = selection.where(database)
    columns = ", ".join([*grouping.columns, "outcome", "ttft_ms", "duration_ms", "completion_tokens", _IS_RETRIED])
    sql = f"SELECT {columns} FROM calls WHERE {where}{SAMPLES[one_in]} AND {_COUNTS}"
    sql += f" AND NOT {rollups.IS_BATCH_LINE}"
    dimensions = len(grouping.columns)
    timings: dict[Row, _Timings] = defaultdict(_Timings)
    for row in database.stream(sql, [*grouping.params, *params]):
        timings[row[:dimensions]].add(*row[dimensions:])
    return timings


def _count_timed(database: Database, selection: Selection) -> int:
    summed = sum(sums["calls"] - sums["batch_lines"] for sums in rollups.sums(database, selection, []).values())
    return max(0, summed - count_archived(database, selection))


def thinning(database: Database, selection: Selection, most_calls: int) -> int:
    """The densest sample that has no more than `most_calls`, or else the thinnest."""
    if rollups.can_answer([], selection):
        calls = _count_timed(database, selection)
    else:
        # The whole period is quick to count, and is often few enough already.
        calls = _count_timed(database, replace(selection, filters={}))
        if calls > most_calls:
            where, params = selection.where(database)
            sql = f"SELECT COUNT(*) FROM calls WHERE {where}{SAMPLES[_COUNTED_SAMPLE]} AND NOT {rollups.IS_BATCH_LINE}"
            [(sampled,)] = database.query(sql, params)
            calls = sampled * _COUNTED_SAMPLE
    for one_in in SAMPLES:
        if calls <= most_calls * one_in:
            return one_in
    return max(SAMPLES)
