"""What a task costs: the median, the 95th percentile and the mean. Each task counts under its first call."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tallygate.accounting import money
from tallygate.accounting.database.interface import Database, Row
from tallygate.accounting.ledger.selection import Grouping, GroupKey, Selection, Sql, by_names
from tallygate.accounting.ledger.task_search import IS_A_TASK_ALONE, TaskSearch, of_apps, overlapping
from tallygate.accounting.record import Record, Report
from tallygate.accounting.reports.latency_report import MOST_CALLS, SAMPLES, percentile, thinning

FIELDS = (
    *("tasks", "calls", "calls_p50", "cost_p50", "cost_p95", "cost_mean", "currency"),
    *("looped_tasks", "unpriced_tasks", "one_task_in"),
)
# The calls, the cost in two parts, its currency, whether some of it is unknown, and whether there was a loop.
_OF_A_CALL = """1, cost_micros, cost_picos, currency, cost IS NULL, CAST(flags AS TEXT) LIKE '%"loop"%'"""
_OF_A_SUMMARY = (
    "calls AS size, cost_micros AS micros, cost_picos AS picos, currency AS paid_in, "
    "(unpriced_calls > 0 OR currency <> last_currency) AS is_unknown, loop_calls > 0 AS is_looped"
)


@dataclass
class _Tasks:
    sizes: list[int] = field(default_factory=list)
    picos: list[int] = field(default_factory=list)
    """Of those whose whole cost is known, in one currency."""
    counts: Counter[str] = field(default_factory=Counter)

    def take_in(self, other: "_Tasks") -> None:
        self.sizes += other.sizes
        self.picos += other.picos
        self.counts += other.counts

    def record(self, currency: str | None, one_in: int) -> Record:
        costs = sorted(self.picos)
        amounts = {"cost_p50": percentile(costs, 50), "cost_p95": percentile(costs, 95)}
        amounts["cost_mean"] = sum(costs) // len(costs) if costs else None
        return {
            "tasks": len(self.sizes),
            "calls": sum(self.sizes),
            "calls_p50": percentile(sorted(self.sizes), 50),
            **{name: None if picos is None else money.from_picos(int(picos)) for name, picos in amounts.items()},
            "currency": currency,
            "looped_tasks": self.counts["looped"],
            "unpriced_tasks": len(self.sizes) - len(costs),
            "one_task_in": one_in,
        }


_ByCurrency = dict[str | None, _Tasks]


def task_report(
    database: Database,
    selection: Selection,
    by: Sequence[str],
    most_calls: int | None = MOST_CALLS,
    tags: Mapping[str, str] | None = None,
) -> Report:
    """Over more than `most_calls`, every figure comes from a sample of whole tasks. `tags` is as for `TaskSearch`."""
    selection = of_apps(selection)
    one_in = thinning(database, selection, most_calls) if most_calls else 1
    grouping = Grouping(database, by, selection.zone)
    as_read: dict[tuple[Row, str | None], _Tasks] = defaultdict(_Tasks)
    summaries = TaskSearch(database, tags).summaries_for(selection)
    read = _read(database, selection, summaries, grouping, one_in)
    for *values, size, micros, picos, currency, is_unknown, is_looped in read:
        tasks = as_read[tuple(values), currency]
        tasks.sizes.append(size)
        if is_looped:
            tasks.counts["looped"] += 1
        if not is_unknown:
            tasks.picos.append(money.join(micros, picos))
    groups: dict[GroupKey, _ByCurrency] = defaultdict(lambda: defaultdict(_Tasks))
    totals: _ByCurrency = defaultdict(_Tasks)
    for (names, currency), tasks in as_read.items():
        groups[grouping.key(names)][currency].take_in(tasks)
        totals[currency].take_in(tasks)
    rows = [
        dict(zip(by, key, strict=True)) | record
        for key in sorted(groups, key=by_names)
        for record in _records(groups[key], one_in)
    ]
    return Report(rows, _records(totals, one_in))


def _read(database: Database, selection: Selection, summaries: Sql, grouping: Grouping, one_in: int) -> Iterator[Row]:
    where, where_params = selection.where(database)
    columns, params = "".join(f"{column}, " for column in grouping.columns), [*grouping.params, *where_params]
    sample = SAMPLES[one_in]
    yield from database.stream(
        f"SELECT {columns}{_OF_A_CALL} FROM calls WHERE {where}{sample} AND {IS_A_TASK_ALONE}", params
    )
    table, table_params = summaries
    overlaps, period_params = overlapping(selection)
    # The subquery hides the summaries' own columns. CROSS JOIN makes SQLite begin with them.
    yield from database.stream(
        f"SELECT {columns}size, micros, picos, paid_in, is_unknown, is_looped "
        f"FROM (SELECT first_call, {_OF_A_SUMMARY} FROM {table} WHERE {overlaps}{sample}) summaries CROSS JOIN calls "
        f"WHERE id = first_call AND {where}",
        [*grouping.params, *table_params, *period_params, *where_params],
    )


def _records(group: _ByCurrency, one_in: int) -> list[Record]:
    """Free and unpriced tasks have no currency. They join their group's, where it has just one."""
    currencies = sorted(currency for currency in group if currency is not None)
    if None in group and len(currencies) == 1:
        group[currencies[0]].take_in(group.pop(None))
    return [group[currency].record(currency, one_in) for currency in (*currencies, None) if currency in group]
