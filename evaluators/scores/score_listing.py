"""The scores that a figure of a quality report counts, a page at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tallygate.accounting import timestamps
from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger.selection import Selection, Sql
from tallygate.accounting.record import Record
from tallygate.evaluators.interface import NOT_APPLICABLE

_APPLIES = f"COALESCE(reason, '') <> '{NOT_APPLICABLE}'"
_BY_CHANCE = "(forced = 0 AND COALESCE(sample_probability, 0) > 0)"
VERDICTS = {
    "pass": "verdict = 'pass'",
    "fail": "verdict = 'fail'",
    "scored": "verdict <> 'unscored'",
    "unscored": f"verdict = 'unscored' AND {_APPLIES}",
    "skipped": "substr(reason, 1, 7) = 'skipped'",
    "applicable": _APPLIES,
    NOT_APPLICABLE: f"reason = '{NOT_APPLICABLE}'",
    "escalated": "escalated = 1",
}
PICKED_BY = {"chance": _BY_CHANCE, "header": f"NOT {_BY_CHANCE}"}
# The order of a listing. Together they name one score.
PLACE = ("started_at", "call_id", "evaluator_version", "evaluator")
_FIELDS = (*PLACE, "model", "verdict", "score", "reason", "feedback", "judge_model")


class ScoreFilter(NamedTuple):
    """None takes any."""

    evaluator: str | None = None
    version: str | None = None
    verdict: str | None = None
    """One of `VERDICTS`."""
    picked: str | None = None
    """One of `PICKED_BY`."""
    reason: str | None = None

    def where(self) -> Sql:
        equal = {"evaluator": self.evaluator, "evaluator_version": self.version, "reason": self.reason}
        wanted = {column: value for column, value in equal.items() if value is not None}
        conditions = ["1 = 1", *(f"{column} = ?" for column in wanted)]
        if self.verdict:
            conditions.append(VERDICTS[self.verdict])
        if self.picked:
            conditions.append(PICKED_BY[self.picked])
        return " AND ".join(conditions), list(wanted.values())


def listed_scores(
    database: Database, selection: Selection, wanted: ScoreFilter, before: list[str] | None, limit: int | None
) -> Iterator[Record]:
    """The newest calls first. `before` is the `PLACE` of the last score on the page before."""
    of_calls, call_params = selection.where(database)
    of_scores, score_params = wanted.where()
    # No score is older than its call, which narrows the search.
    earliest = timestamps.from_datetime(selection.since) if selection.since else ""
    params: list[Any] = [earliest, *score_params, *call_params]
    sql = (
        f"SELECT {', '.join(_FIELDS)} FROM scores CROSS JOIN calls "
        f"WHERE id = call_id AND created_at >= ? AND {of_scores} AND {of_calls}"
    )
    if before:
        sql += f" AND ({', '.join(PLACE)}) < (?, ?, ?, ?)"
        params += before
    sql += f" ORDER BY {', '.join(f'{column} DESC' for column in PLACE)}"
    if limit:
        sql += f" LIMIT {limit:d}"
    return (dict(zip(_FIELDS, row, strict=True)) for row in database.stream(sql, params))
