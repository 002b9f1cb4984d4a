"""Small look-ups among scores and labels, which cost the same however many there are."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from tallygate.accounting import timestamps
from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger.selection import Selection
from tallygate.evaluators.interface import NOT_APPLICABLE

_DAY_SECONDS = 24 * 60 * 60


class Outcome(NamedTuple):
    """The part of a score that tells whether its judge worked."""

    call_id: str
    evaluator: str
    version: str
    judge: str | None
    verdict: str
    reason: str | None
    feedback: str
    escalated: int | None
    at: str


class ScoreSearch:
    def __init__(self, database: Database) -> None:
        self._database = database

    def reach(self, selection: Selection, scores: int) -> datetime | None:
        """How far back the period's newest `scores` scores go, whatever the filters. None if that is all of them."""
        since = timestamps.from_datetime(selection.since) if selection.since else ""
        until = timestamps.from_datetime(selection.until) if selection.until else timestamps.now(_DAY_SECONDS)
        rows = self._database.query(
            "SELECT created_at FROM scores WHERE created_at >= ? AND created_at < ? "
            f"ORDER BY created_at DESC LIMIT 1 OFFSET {scores:d}",
            [since, until],
        )
        return datetime.fromisoformat(rows[0][0]) if rows else None

    def recent_evaluators(self, scores: int = 2000) -> list[str]:
        """The evaluators that gave the newest `scores` scores."""
        recent = f"SELECT evaluator FROM scores ORDER BY created_at DESC LIMIT {scores:d}"
        rows = self._database.query(f"SELECT DISTINCT evaluator FROM ({recent}) recent ORDER BY 1")
        return [name for (name,) in rows]

    def newest_outcomes(self, scores: int = 2000) -> list[Outcome]:
        rows = self._database.query(
            "SELECT call_id, evaluator, evaluator_version, judge_model, verdict, reason, feedback, escalated, "
            f"created_at FROM scores ORDER BY created_at DESC LIMIT {scores:d}"
        )
        return [Outcome(*row) for row in rows]

    def recent_feedback(
        self, calls: Selection, since: datetime, reason: str, words: str, scores: int = 20_000
    ) -> list[tuple[str, str]]:
        """The call and feedback of those among the newest scores that have this reason, or these words."""
        where, params = calls.where(self._database)
        recent = (
            "SELECT call_id, reason, feedback FROM scores WHERE created_at >= ? "
            f"ORDER BY created_at DESC LIMIT {scores:d}"
        )
        sql = (
            f"SELECT call_id, feedback FROM ({recent}) recent CROSS JOIN calls "
            f"WHERE id = call_id AND (reason = ? OR feedback LIKE ?) AND {where}"
        )
        return self._database.query(sql, [timestamps.from_datetime(since), reason, f"%{words}%", *params])

    def verdicts(self, call_ids: Sequence[str]) -> dict[str, set[str]]:
        """Each call's verdicts, except those of evaluators that did not apply."""
        condition, params = self._database.one_of("call_id", call_ids)
        sql = f"SELECT call_id, verdict FROM scores WHERE {condition} AND COALESCE(reason, '') <> ?"
        found = defaultdict(set)
        for call_id, verdict in self._database.query(sql, [*params, NOT_APPLICABLE]):
            found[call_id].add(verdict)
        return dict(found)

    def labels_of(self, call_id: str) -> dict[str, str]:
        """People's labels on a call, by evaluator."""
        return dict(self._database.query("SELECT evaluator, label FROM labels WHERE call_id = ?", [call_id]))
