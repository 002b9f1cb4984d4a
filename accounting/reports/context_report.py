"""How well the token estimator does, and how close calls come to their windows."""

from collections import defaultdict
from collections.abc import Sequence

from tallygate.accounting.database.interface import Database, group_by_first
from tallygate.accounting.ledger.call_store import NEAR_WINDOW
from tallygate.accounting.ledger.selection import Grouping, GroupKey, Selection, by_names
from tallygate.accounting.record import Record, Report
from tallygate.accounting.reports.model_names import beside_failures, with_requested

# The calls for which there is both our count and the provider's.
_COMPARED = "usage_source = 'reported' AND prompt_tokens > 0 AND counted_prompt_tokens IS NOT NULL"
_ERROR = "(counted_prompt_tokens - prompt_tokens) * 1.0 / prompt_tokens"
# What each call adds to each field. The two means are sums until `_record` divides them.
_SUMS = {
    "calls": "1",
    "compared": f"CASE WHEN {_COMPARED} THEN 1 END",
    "mean_error": f"CASE WHEN {_COMPARED} THEN {_ERROR} END",
    "mean_absolute_error": f"CASE WHEN {_COMPARED} THEN ABS({_ERROR}) END",
    "near_window": f"CASE WHEN {NEAR_WINDOW} THEN 1 END",
    "rejected": "CASE WHEN outcome = 'rejected' AND error_code = 'context_length_exceeded' THEN 1 END",
    "trimmed": "CASE WHEN trimmed IS NOT NULL THEN 1 END",
    "truncated": "CASE WHEN CAST(flags AS TEXT) LIKE ? THEN 1 END",
}
_TRUNCATED_FLAG = '%"prompt_truncated"%'
_FAILURES = "COUNT(CASE WHEN outcome <> 'ok' THEN 1 END)"
_MEANS = ("mean_error", "mean_absolute_error")
FIELDS = tuple(_SUMS)


def context_report(database: Database, selection: Selection, by: Sequence[str]) -> Report:
    grouping = Grouping(database, with_requested(by), selection.zone)
    where, params = selection.where(database)
    sums = ", ".join(f"COALESCE(SUM({value}), 0)" for value in _SUMS.values())
    sql = (
        f"SELECT {', '.join(grouping.columns)}, {sums}, {_FAILURES} FROM calls "
        f"WHERE {where} AND api <> 'other' {group_by_first(len(grouping.by))}"
    )
    as_booked: dict[GroupKey, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for row in database.query(sql, [*grouping.params, _TRUNCATED_FLAG, *params]):
        group = as_booked[grouping.key(row)]
        for name, value in zip((*FIELDS, "failures"), row[len(grouping.by) :], strict=True):
            group[name] += float(value)
    groups: dict[GroupKey, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for key, group in beside_failures(by, as_booked, lambda group: group["failures"] > 0):
        for name in FIELDS:
            groups[key][name] += group[name]
    if not groups:
        return Report([], [])
    rows = [dict(zip(by, key, strict=True)) | _record(groups[key]) for key in sorted(groups, key=by_names)]
    total = {name: sum(group[name] for group in groups.values()) for name in FIELDS}
    return Report(rows, [_record(total)])


def _record(sums: dict[str, float]) -> Record:
    record: Record = {name: int(value) for name, value in sums.items()}
    for name in _MEANS:
        record[name] = sums[name] / sums["compared"] if sums["compared"] else None
    return record
