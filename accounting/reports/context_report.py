"""How well the token estimator does, and how close calls come to their windows."""

from collections import defaultdict
from collections.abc import Sequence
from operator import add

from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger.call_store import NEAR_WINDOW
from tallygate.accounting.ledger.selection import Grouping, Selection
from tallygate.accounting.record import Record, Report

_COMPARED = "usage_source = 'reported' AND prompt_tokens > 0 AND counted_prompt_tokens IS NOT NULL"
_ERROR = "(counted_prompt_tokens - prompt_tokens) * 1.0 / prompt_tokens"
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
FIELDS = tuple(_SUMS)


def context_report(database: Database, selection: Selection, by: Sequence[str]) -> Report:
    grouping = Grouping(database, by, selection.zone)
    where, params = selection.where(database)
    sums = ", ".join(f"COALESCE(SUM({value}), 0)" for value in _SUMS.values())
    positions = ", ".join(str(n + 1) for n in range(len(by)))
    sql = (
        f"SELECT {', '.join(grouping.columns)}, {sums} FROM calls WHERE {where} AND api <> 'other' GROUP BY {positions}"
    )
    groups: dict[tuple[str | None, ...], list[float]] = defaultdict(lambda: [0.0] * len(_SUMS))
    for row in database.query(sql, [*grouping.params, '%"prompt_truncated"%', *params]):
        key = grouping.key(row)
        groups[key] = list(map(add, groups[key], map(float, row[len(by) :])))
    keys = sorted(groups, key=lambda key: [name or "" for name in key])
    rows = [dict(zip(by, key, strict=True)) | _record(groups[key]) for key in keys]
    return Report(rows, [_record(list(map(sum, zip(*groups.values(), strict=True))))] if rows else [])


def _record(values: Sequence[float]) -> Record:
    sums = dict(zip(_SUMS, values, strict=True))
    compared = sums["compared"]
    return {
        name: (value / compared if compared else None) if name.startswith("mean") else int(value)
        for name, value in sums.items()
    }
