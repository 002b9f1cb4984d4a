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
_HAS_TEXT = "EXISTS (SELECT 1 FROM transcripts WHERE transcripts.call_id = calls.id)"
_CANDIDATES_PER_TASK = 100


class Task(NamedTuple):
    """One judged answer for a person to label."""

    call_id: str
    evaluator: str

    def question(self, evaluators: Sequence[EvaluatorSettings]) -> str:
        """A labeller must be asked what the judge was, which only the config knows for a rubric or a label."""
        kind = self.evaluator
        spec = next((each for each in evaluators if (each.label or each.name) == self.evaluator), None)
        if spec:
            kind = spec.name
            options = spec.model_extra or {}
            if options.get("criterion"):
                return f"Does this hold? {options['criterion']}"
        return _QUESTIONS.get(kind, f"Should the answer pass {self.evaluator}?")


class LabelStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def draw(self, selection: Selection, evaluator: str | None, most: int) -> list[Task]:
        """At random, whatever the verdict: the correction of pass rates rests on that."""
        # A few candidates nearly always suffice, and spare a look at every judged call.
        tasks = self._draw(selection, evaluator, most, candidates=most * _CANDIDATES_PER_TASK)
        if len(tasks) < most:
            tasks = self._draw(selection, evaluator, most, candidates=None)
        return tasks

    def add(self, task: Task, label: Literal["pass", "fail"]) -> bool:
        """Returns False if there is no such score to label."""
        if not self._database.query("SELECT 1 FROM scores WHERE call_id = ? AND evaluator = ?", task):
            return False
        replace = (
            "ON CONFLICT (call_id, evaluator) DO UPDATE SET label = excluded.label, labelled_at = excluded.labelled_at"
        )
        columns = ("call_id", "evaluator", "label", "labelled_at")
        with self._database.transaction():
            row = (task.call_id, task.evaluator, label, timestamps.now())
            self._database.insert("labels", columns, [row], replace)
        return True

    def given(self, selection: Selection, evaluator: str) -> list[tuple[str, bool]]:
        """Each labelled call's id, and whether it should pass. The oldest come first."""
        where, params = selection.where(self._database)
        sql = (
            "SELECT call_id, label FROM labels CROSS JOIN calls "
            f"WHERE id = call_id AND evaluator = ? AND {where} ORDER BY started_at, call_id"
        )
        return [(call_id, label == "pass") for call_id, label in self._database.query(sql, [evaluator, *params])]

    def counts(self) -> dict[str, int]:
        """How many labels each evaluator has."""
        return dict(self._database.query("SELECT evaluator, COUNT(*) FROM labels GROUP BY 1 ORDER BY 1"))

    def _draw(self, selection: Selection, evaluator: str | None, most: int, candidates: int | None) -> list[Task]:
        """Draws from so many random unlabelled scores, or from them all."""
        scores = f"SELECT call_id, evaluator FROM scores WHERE {_UNLABELLED}"
        score_params = ["skipped%"]
        if evaluator:
            scores += " AND evaluator = ?"
            score_params.append(evaluator)
        if candidates is not None:
            scores += f" ORDER BY random() LIMIT {candidates:d}"

        where, params = selection.where(self._database)
        sql = (
            f"SELECT call_id, evaluator FROM ({scores}) drawn CROSS JOIN calls "
            f"WHERE id = call_id AND forced = 0 AND {where} AND {_HAS_TEXT} "
            f"GROUP BY 1, 2 ORDER BY random() LIMIT {most:d}"
        )
        return [Task(*row) for row in self._database.query(sql, [*score_params, *params])]
