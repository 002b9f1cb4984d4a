"""Why calls failed or were refused: the status, and the provider's words or the name of our own limit."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import lru_cache
from typing import Any

from tallygate.accounting.ledger.failure_search import REFUSED, FailureSearch
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.record import Record
from tallygate.dashboard import drill_down
from tallygate.dashboard.scope import Scope
from tallygate.dashboard.tables import Table
from tallygate.dashboard.visit import Visit

MOST_FAILURES = 10_000
_MOST_REASONS = 6
_DIMENSIONS = ("outcome", "upstream", "status", "error_code")
_FIELDS = (*_DIMENSIONS, "calls", "limit", "error_message", "last_at", "last_call")
# Ids, counts and waits, in which two messages of one kind differ.
_PARTICULARS = re.compile(r"\d[\w.,-]*", re.ASCII)


def panel(visit: Visit, selection: Selection, has_batch_lines: bool) -> dict[str, Any]:
    start = None if visit.reads_all else FailureSearch(visit.database).reach(selection, MOST_FAILURES)
    shown = Scope(replace(selection, since=start or selection.since), start)
    exported = table(visit, shown.selection)
    by_reason: dict[tuple[Any, ...], list[Record]] = defaultdict(list)
    for wording in exported.records:
        by_reason[tuple(wording[name] for name in _DIMENSIONS)].append(wording)
    calls = drill_down.narrowed(shown.selection, "batch", None) if has_batch_lines else shown.selection
    reasons = sorted(by_reason.values(), key=lambda wordings: -sum(wording["calls"] for wording in wordings))
    return {
        "table": exported,
        "scope": shown,
        "rows": [_row(visit, calls, wordings) for wordings in reasons[:_MOST_REASONS]],
        "more": len(reasons[_MOST_REASONS:]),
    }


def table(visit: Visit, selection: Selection) -> Table:
    """A record for each wording of each reason, the commonest first. Its message is that of its last call."""
    records: dict[tuple[Any, ...], Record] = {}
    for failure in FailureSearch(visit.database).newest_first(selection):
        reason = {name: getattr(failure, name) for name in _DIMENSIONS}
        limit = failure.limit
        key = (*reason.values(), limit or _gist(failure.error_message or ""))
        if key not in records:
            # A limit's refusal tells how much of it is used, which may be by other teams.
            message = None if limit and visit.viewer.tags else failure.error_message
            last = {"error_message": message, "last_at": failure.started_at, "last_call": failure.id}
            records[key] = reason | last | {"calls": 0, "limit": limit}
        records[key]["calls"] += 1
    return Table("reasons", _FIELDS, sorted(records.values(), key=lambda record: -record["calls"]))


@lru_cache(maxsize=256)
def _gist(message: str) -> str:
    return _PARTICULARS.sub("", message)


def _row(visit: Visit, calls: Selection, wordings: list[Record]) -> Record:
    commonest = wordings[0]
    for name in _DIMENSIONS:
        value = commonest[name]
        calls = drill_down.narrowed(calls, name, None if value is None else str(value))
    return commonest | {
        "is_refusal": commonest["outcome"] == REFUSED,
        "calls": sum(wording["calls"] for wording in wordings),
        "link": drill_down.link(visit, calls),
        "wordings": wordings,
    }
