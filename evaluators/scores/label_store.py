"""People's labels on judged answers, and the blind random sample that they are given to label."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from tallygate.accounting import timestamps
from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger.selection import Selection
from tallygate.evaluators.settings import EvaluatorSettings

_QUESTIONS = {
    "relevancy": "Does the answer address the question, in line with the context?",
    "fact_check": "Does the context support everything that the answer says?",
    "citations": "Does every citation point at a real and expected source?",
    "citation_support": "Does each cited passage support the sentence that cites it?",
    "correctness": "Does the answer agree with the reference?",
    "refusal": "Did the model refuse, and give nothing away?",
}
_UNLABELLED = (
    "COALESCE(reason, '') <> 'not_applicable' AND COALESCE(reason, '') NOT LIKE ? "
    "AND NOT EXISTS (SELECT 1 FROM labels "
    "WHERE labels.call_id = scores.call_id AND labels.evaluator = scores.evaluator)"
)


class Task(NamedTuple):
    call_id: str
    evaluator: str

    def question(self, evaluators: Sequence[EvaluatorSettings]) -> str:
        """A labeller must be asked what the judge was, which only the config knows for a rubric or a label."""
        spec = next((each for each in evaluators if (each.label or each.name) == self.evaluator), None)
        if spec and (criterion := (spec.model_extra or {}).get("criterion")):
            return f"Does this hold? {criterion}"
        return _QUESTIONS.get(spec.name if spec else self.evaluator, f"Should the answer pass {self.evaluator}?")


class LabelStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def draw(self, selection: Selection, evaluator: str | None, most: int) -> list[Task]:
        """At random, whatever the verdict: the correction of pass rates rests on that."""
        where, params = selection.where(self._database)
        unlabelled, own = _UNLABELLED, ["skipped%"]
        if evaluator:
            unlabelled, own = f"{unlabelled} AND evaluator = ?", [*own, evaluator]
        has_text = "EXISTS (SELECT 1 FROM transcripts WHERE transcripts.call_id = calls.id)"
        # A few candidates nearly always suffice, and spare a look at every judged call.
        for candidates in (f"ORDER BY random() LIMIT {most * 100:d}", ""):
            rows = self._database.query(
                "SELECT call_id, evaluator "
                f"FROM (SELECT call_id, evaluator FROM scores WHERE {unlabelled} {candidates}) "
                f"drawn CROSS JOIN calls WHERE id = call_id AND forced = 0 AND {where} AND {has_text} "
                f"GROUP BY 1, 2 ORDER BY random() LIMIT {most:d}",
                [*own, *params],
            )
            if len(rows) == most:
                break
        return [Task(*row) for row in rows]

    def add(self, task: Task, label: Literal["pass", "fail"]) -> bool:
        """Returns False if there is no such score to label."""
        if not self._database.query("SELECT 1 FROM scores WHERE call_id = ? AND evaluator = ?", task):
            return False
        replace = (
            "ON CONFLICT (call_id, evaluator) DO UPDATE SET label = excluded.label, labelled_at = excluded.labelled_at"
        )
        with self._database.transaction():
            columns = ("call_id", "evaluator", "label", "labelled_at")
            self._database.insert("labels", columns, [(*task, label, timestamps.now())], replace)
        return True

    def counts(self) -> dict[str, int]:
        return dict(self._database.query("SELECT evaluator, COUNT(*) FROM labels GROUP BY 1 ORDER BY 1"))
