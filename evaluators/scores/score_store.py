"""Stores what the evaluators said of live answers."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from tallygate.accounting import timestamps
from tallygate.accounting.database.interface import Database, Row, quoted
from tallygate.accounting.ledger.forgotten import forgotten_among
from tallygate.accounting.ledger.selection import Grouping, Selection
from tallygate.accounting.storable import clean, to_json
from tallygate.evaluators.interface import NOT_APPLICABLE, EvaluationResponse, Verdict
from tallygate.evaluators.judges.escalating import ESCALATED
from tallygate.evaluators.panel import Seat
from tallygate.evaluators.scores.label_store import LABELS_OF_SCORES


class Score(msgspec.Struct):
    """One evaluator's result on one call: a row of the table `scores`."""

    call_id: str
    evaluator: str
    evaluator_version: str
    verdict: Verdict
    score: float | None
    feedback: str
    reason: str | None
    judge_model: str | None
    context_source: str | None
    metadata: dict[str, Any]
    created_at: str
    escalated: bool | None = None
    """Whether the hosted judge was asked. None without `escalate_to`, or if no judge had anything to decide."""

    @classmethod
    def of(cls, call_id: str, seat: Seat, response: EvaluationResponse, context_source: str | None) -> "Score":
        return cls(
            call_id=call_id,
            evaluator=seat.name,
            evaluator_version=seat.version,
            verdict=response.verdict,
            score=response.score,
            feedback=clean(response.feedback),
            reason=response.reason,
            judge_model=seat.judge_name,
            context_source=context_source,
            metadata=response.metadata,
            created_at=timestamps.now(),
            escalated=response.metadata.get(ESCALATED) if seat.escalates else None,
        )


class Tally(NamedTuple):
    """How many calls have scores that are alike in all that a quality report tells apart."""

    evaluator: str
    version: str
    judge: str | None
    verdict: Verdict
    reason: str | None
    why_not_applicable: str | None
    label: str | None
    forced: int
    sample_probability: float | None
    escalated: int | None
    calls: int

    @property
    def is_sampled(self) -> bool:
        """Whether chance picked these calls, and not a header."""
        return not self.forced and bool(self.sample_probability)

    @property
    def is_skipped(self) -> bool:
        """Whether they were given up before a judge saw them."""
        return (self.reason or "").startswith("skipped")


_FIELDS = Score.__struct_fields__
# In the order of Tally's fields.
_TALLY_COLUMNS = (
    "scores.evaluator",
    "scores.evaluator_version",
    "judge_model",
    "verdict",
    "reason",
    f"CASE WHEN reason = '{NOT_APPLICABLE}' THEN feedback END",
    "label",
    "forced",
    "sample_probability",
    "escalated",
)


class ScoreStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, scores: Sequence[Score]) -> None:
        with self._database.transaction_on("scores"):
            # A call may be forgotten while a judge is reading it.
            gone = forgotten_among(self._database, {score.call_id for score in scores})
            rows = [_row(_wordless(score) if score.call_id in gone else score) for score in scores]
            self._database.insert("scores", _FIELDS, rows, "ON CONFLICT DO NOTHING")

    def of_call(self, call_id: str) -> list[Score]:
        sql = f"SELECT {quoted(_FIELDS)} FROM scores WHERE call_id = ? ORDER BY created_at"
        return [_score(row) for row in self._database.query(sql, [call_id])]

    def newest(self, selection: Selection, limit: int | None, verdict: str | None = None) -> Iterator[Score]:
        where, params = selection.where(self._database)
        sql = f"SELECT {quoted(_FIELDS)} FROM scores CROSS JOIN calls WHERE id = call_id AND {where}"
        if verdict:
            sql += " AND verdict = ?"
            params = [*params, verdict]
        sql += " ORDER BY created_at DESC"
        if limit:
            sql += f" LIMIT {limit:d}"
        return map(_score, self._database.stream(sql, params))

    def tallies(self, selection: Selection, by: Sequence[str]) -> Iterator[tuple[tuple[str | None, ...], Tally]]:
        """Each tally comes with its values of the dimensions in `by`."""
        grouping = Grouping(self._database, by, selection.zone)
        where, params = selection.where(self._database)
        columns = [*grouping.columns, *_TALLY_COLUMNS]
        positions = [str(position) for position in range(1, len(columns) + 1)]
        # No score is older than its call, which narrows the search.
        earliest = timestamps.from_datetime(selection.since) if selection.since else ""
        sql = (
            f"SELECT {', '.join(columns)}, COUNT(*) FROM scores "
            f"LEFT JOIN ({LABELS_OF_SCORES}) labels ON labels.call_id = scores.call_id "
            "AND labels.evaluator = scores.evaluator AND labels.evaluator_version = scores.evaluator_version "
            f"CROSS JOIN calls WHERE id = scores.call_id AND created_at >= ? AND {where} "
            f"GROUP BY {', '.join(positions)}"
        )
        for row in self._database.query(sql, [*grouping.params, earliest, *params]):
            yield grouping.key(row), Tally(*row[len(by) :])


def _wordless(score: Score) -> Score:
    return msgspec.structs.replace(score, feedback="", metadata={})


def _row(score: Score) -> Row:
    fields = msgspec.structs.asdict(score)
    fields["metadata"] = to_json(score.metadata).decode()
    fields["escalated"] = None if score.escalated is None else int(score.escalated)
    return tuple(fields.values())


def _score(row: Row) -> Score:
    fields = dict(zip(_FIELDS, row, strict=True))
    fields["metadata"] = msgspec.json.decode(fields["metadata"])
    fields["escalated"] = None if fields["escalated"] is None else bool(fields["escalated"])
    return Score(**fields)
