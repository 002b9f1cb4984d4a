"""Reads the calls that failed or were refused, and no others."""

import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger.rollups import IS_BATCH_LINE
from tallygate.accounting.ledger.selection import Selection, expression
from tallygate.accounting.settings import Cap

FAILED = ("upstream_error", "timeout")
REFUSED = "rejected"
OVER_A_CAP = "insufficient_quota"
# Word for word the condition of the index `calls_gone_wrong`, or the database would read every call.
_WENT_WRONG = "outcome IN ('upstream_error', 'timeout', 'rejected')"
# Only a refusal's words say which cap or limit it was.
_NAMES_A_LIMIT = re.compile(r"Tallygate's (cap of .+?(?= for ['\"]|: )|rate limit of .+?(?= has no room|[:,;.] |\.$))")


class Failure(NamedTuple):
    id: str
    started_at: str
    outcome: str
    upstream: str | None
    status: int | None
    error_code: str | None
    error_message: str | None

    @property
    def limit(self) -> str | None:
        """The cap or rate limit that refused it, such as `cap of 10 USD a month per user`."""
        found = _NAMES_A_LIMIT.search(self.error_message or "") if self.outcome == REFUSED else None
        return found[1] if found else None


class Refusals(NamedTuple):
    calls: int
    last_at: str


class FailureSearch:
    def __init__(self, database: Database) -> None:
        self._database = database

    def reach(self, selection: Selection, calls: int) -> datetime | None:
        """When the period's newest so many such calls began, whatever the filters. None if it has no more."""
        where, params = replace(selection, filters={}).where(self._database)
        sql = f"SELECT started_at FROM calls WHERE {_WENT_WRONG} AND {where} ORDER BY started_at DESC"
        rows = self._database.query(f"{sql} LIMIT 1 OFFSET {calls:d}", params)
        return datetime.fromisoformat(rows[0][0]) if rows else None

    def newest_first(self, selection: Selection) -> Iterator[Failure]:
        """Without the lines of batches, which say nothing of how a provider answers now."""
        where, params = selection.where(self._database)
        sql = f"SELECT {', '.join(Failure._fields)} FROM calls WHERE {_WENT_WRONG} AND {where} AND NOT {IS_BATCH_LINE}"
        return map(Failure._make, self._database.stream(f"{sql} ORDER BY started_at DESC", params))

    def refused_by(self, cap: Cap, since: datetime | None) -> dict[str, Refusals]:
        """By whose account it was. A cap whose amount has changed since is another cap."""
        who, who_params = expression(self._database, cap.dimension) if cap.dimension else ("NULL", [])
        where, params = Selection(since).where(self._database)
        sql = (
            f"SELECT COALESCE({who}, ''), COUNT(*), MAX(started_at) FROM calls WHERE {_WENT_WRONG} AND {where} "
            f"AND error_code = '{OVER_A_CAP}' AND (error_message LIKE ? OR error_message LIKE ?) GROUP BY 1"
        )
        named = f"%Tallygate's cap of {cap.words}"
        rows = self._database.query(sql, [*who_params, *params, f"{named}:%", f"{named} for %"])
        return {name: Refusals(calls, last_at) for name, calls, last_at in rows}
