"""Which question each version of an evaluator answers, so that a label counts only where its question was asked.

Another judge, prompt or tuning makes a new version and leaves the question as it was. Another criterion changes it.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

from tallygate.accounting.database.interface import Database
from tallygate.accounting.storable import clean
from tallygate.evaluators.interface import version_of
from tallygate.evaluators.panel import Seat
from tallygate.evaluators.settings import EvaluatorSettings

# No option changes what these evaluators ask.
_FIXED = {
    "relevancy": "Does the answer address the question, in line with the context?",
    "fact_check": "Does the context support everything that the answer says?",
    "citations": "Does every citation point at a real and expected source?",
    "citation_support": "Does each cited passage support the sentence that cites it?",
    "correctness": "Does the answer agree with the reference?",
    "refusal": "Did the model refuse, and give nothing away?",
    "tool_match": "Did the model make the expected tool calls?",
}


class Question(NamedTuple):
    id: str
    wording: str


def question_of(spec: EvaluatorSettings) -> Question:
    if spec.name in _FIXED:
        return Question(spec.name, _FIXED[spec.name])
    options = spec.model_extra or {}
    criterion = " ".join(str(options.get("criterion") or "").split())
    wording = f"Does this hold? {criterion}" if criterion else _unworded(spec.label or spec.name)
    if spec.name != "rubric":
        # Any option of a user's own evaluator may change what it asks.
        return Question(version_of(json.dumps([spec.name, options], sort_keys=True, default=str)), wording)
    if not criterion:
        wording = f"Should the answer pass this? {' '.join(str(options.get('template')).split())}"
    return Question(version_of(clean(wording)), wording)


def question_id_sql(table: str) -> str:
    """For a row of scores or reviews. A version that was never recorded shares only a question that is fixed."""
    recorded = (
        "SELECT question FROM _questions "
        f"WHERE _questions.evaluator = {table}.evaluator AND _questions.evaluator_version = {table}.evaluator_version"
    )
    fixed = ", ".join(f"'{name}'" for name in _FIXED)
    assumed = f"CASE WHEN {table}.evaluator IN ({fixed}) THEN {table}.evaluator ELSE {table}.evaluator_version END"
    return f"COALESCE(({recorded}), {assumed})"


def record_questions(database: Database, seats: Sequence[Seat]) -> None:
    """A version is a hash, and the config that explains it may be gone by the time that its scores are reviewed."""
    if not seats:
        return
    rows = []
    for seat in seats:
        question = question_of(seat.settings or EvaluatorSettings(name=seat.name))
        rows.append((seat.name, seat.version, question.id, clean(question.wording)))
    with database.transaction_on("questions"):
        columns = ("evaluator", "evaluator_version", "question", "wording")
        database.insert("_questions", columns, rows, "ON CONFLICT DO NOTHING")


class Wordings:
    """What to ask a reviewer, who must be asked what the judge was."""

    def __init__(self, database: Database, configured: Sequence[EvaluatorSettings]) -> None:
        self._database = database
        self._configured = {spec.label or spec.name: spec for spec in configured}
        rows = database.query("SELECT evaluator, evaluator_version, wording FROM _questions")
        self._known: dict[tuple[str, str], str | None] = {(name, version): text for name, version, text in rows}
        self._recorded_evaluators = {name for name, _, _ in rows}

    def of(self, evaluator: str, version: str) -> str | None:
        """None if nothing says any longer what that version asked."""
        if (evaluator, version) not in self._known:
            self._known[evaluator, version] = self._unrecorded(evaluator, version)
        return self._known[evaluator, version]

    def _unrecorded(self, evaluator: str, version: str) -> str | None:
        """Format 1 recorded no questions. The config can speak only for the version that is still in use."""
        spec = self._configured.get(evaluator)
        kind = spec.name if spec else evaluator
        if kind in _FIXED:
            return _FIXED[kind]
        if evaluator in self._recorded_evaluators:
            return None
        if spec is None:
            return _unworded(evaluator)
        newest = "SELECT evaluator_version FROM scores WHERE evaluator = ? ORDER BY created_at DESC LIMIT 1"
        return question_of(spec).wording if self._database.query(newest, [evaluator]) == [(version,)] else None


def _unworded(evaluator: str) -> str:
    return f"Should the answer pass {evaluator}?"
