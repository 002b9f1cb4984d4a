"""People's labels on judged answers.

`reviews` has what each reviewer said. `labels` has one row for each answer and evaluator: the label that stands.
"""

from typing import Literal, NamedTuple

from tallygate.accounting import timestamps
from tallygate.accounting.database.interface import Database, at_most
from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger.selection import Selection
from tallygate.evaluators.interface import NOT_APPLICABLE
from tallygate.evaluators.scores.questions import question_id_sql

Label = Literal["pass", "fail"]
UNNAMED = ""
"""The reviewer of labels that came with no name, as all did in format 1."""
LONGEST_NAME = 64

REVIEW_IS_OF_SCORE = (
    "reviews.call_id = scores.call_id AND reviews.evaluator = scores.evaluator "
    f"AND {question_id_sql('reviews')} = {question_id_sql('scores')}"
)
WRITTEN_FOR_SCORE = (
    "labels.call_id = scores.call_id AND labels.evaluator = scores.evaluator AND NOT EXISTS "
    "(SELECT 1 FROM reviews WHERE reviews.call_id = labels.call_id AND reviews.evaluator = labels.evaluator)"
)
"""A row that a user's own program put straight into `labels` names no question, and counts for every version."""
# The majority, and in a tie the first label. To drop the ties would leave only easy answers, and flatter the judge.
_STANDING = """CASE
    WHEN 2 * COUNT(CASE WHEN label = 'pass' THEN 1 END) > COUNT(*) THEN 'pass'
    WHEN 2 * COUNT(CASE WHEN label = 'pass' THEN 1 END) < COUNT(*) THEN 'fail'
    WHEN MIN(CASE WHEN label = 'pass' THEN labelled_at END) = MIN(labelled_at) THEN 'pass'
    ELSE 'fail' END"""
LABELS_OF_SCORES = f"""
    SELECT scores.call_id, scores.evaluator, scores.evaluator_version, {_STANDING} AS label
    FROM reviews CROSS JOIN scores WHERE {REVIEW_IS_OF_SCORE} GROUP BY 1, 2, 3
    UNION ALL
    SELECT scores.call_id, scores.evaluator, scores.evaluator_version, label
    FROM labels CROSS JOIN scores WHERE {WRITTEN_FOR_SCORE}
"""
"""A query for the one label that stands for each score that has any."""


class Task(NamedTuple):
    """One judged answer for a person to label."""

    call_id: str
    evaluator: str
    version: str = ""
    """Of the score whose question is asked. If it is not given, that is the answer's newest score."""


class Review(NamedTuple):
    """One person's label, beside the judge's verdict on the same question."""

    call_id: str
    evaluator: str
    evaluator_version: str
    question: str
    reviewer: str
    label: str
    labelled_at: str
    verdict: str | None

    @property
    def task(self) -> Task:
        return Task(self.call_id, self.evaluator, self.evaluator_version)


class LabelStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def reviewer_named(self, typed: str) -> str:
        """A name as it was first spelt here, so that `ann` and `Ann` are one reviewer."""
        name = " ".join(typed.split())
        if not name or len(name) > LONGEST_NAME or not name.isprintable():
            raise UserError(f"a reviewer's name is 1 to {LONGEST_NAME} printable characters")
        known = self._database.query("SELECT DISTINCT reviewer FROM reviews ORDER BY 1")
        return next((other for (other,) in known if other.casefold() == name.casefold()), name)

    def find(self, task: Task) -> Task | None:
        """The task with its version, if there is such a score."""
        sql = "SELECT evaluator_version FROM scores WHERE call_id = ? AND evaluator = ? ORDER BY created_at DESC"
        for (version,) in self._database.query(sql, [task.call_id, task.evaluator]):
            if task.version in ("", version):
                return task._replace(version=version)
        return None

    def add(self, task: Task, label: Label, reviewer: str = UNNAMED) -> bool:
        """In place of this reviewer's earlier label, and of nobody else's. False if there is no such score."""
        found = self.find(task)
        if found is None:
            return False
        with self._database.transaction_on("labels"):
            if self.label_by(reviewer, found) != label:
                self._delete(found, reviewer)
                columns = ("call_id", "evaluator", "evaluator_version", "reviewer", "label", "labelled_at")
                self._database.insert("reviews", columns, [(*found, reviewer, label, timestamps.now())])
                self._settle(found)
        return True

    def remove(self, task: Task, reviewer: str) -> None:
        with self._database.transaction_on("labels"):
            found = self.find(task)
            if found and self._delete(found, reviewer):
                self._settle(found)

    def label_by(self, reviewer: str, task: Task) -> str | None:
        return next((label for _, label in self._own(task, reviewer)), None)

    def given(self, selection: Selection, evaluator: str) -> list[tuple[str, bool]]:
        """Each labelled call's id, and whether it should pass the evaluator's latest question. Oldest first."""
        where, params = selection.where(self._database)
        sql = (
            f"SELECT scores.call_id, label, {question_id_sql('scores')}, created_at "
            f"FROM ({LABELS_OF_SCORES}) standing CROSS JOIN scores CROSS JOIN calls "
            "WHERE scores.call_id = standing.call_id AND scores.evaluator = standing.evaluator "
            "AND scores.evaluator_version = standing.evaluator_version AND id = scores.call_id "
            f"AND scores.evaluator = ? AND COALESCE(reason, '') <> ? AND {where} ORDER BY started_at, id"
        )
        rows = self._database.query(sql, [evaluator, NOT_APPLICABLE, *params])
        if not rows:
            return []
        _, _, latest, _ = max(rows, key=lambda row: row[-1])
        return list({call_id: label == "pass" for call_id, label, question, _ in rows if question == latest}.items())

    def counts(self) -> dict[str, int]:
        """How many labelled answers each evaluator has."""
        return dict(self._database.query("SELECT evaluator, COUNT(*) FROM labels GROUP BY 1 ORDER BY 1"))

    def count_by(self, reviewer: str, selection: Selection, evaluator: str | None) -> int:
        where, params = selection.where(self._database)
        sql = (
            "SELECT COUNT(*) FROM reviews CROSS JOIN calls "
            f"WHERE id = call_id AND reviewer = ? AND evaluator = COALESCE(?, evaluator) AND {where}"
        )
        return int(self._database.query(sql, [reviewer, evaluator, *params])[0][0])

    def reviews(self, selection: Selection, limit: int | None = None) -> list[Review]:
        """Those of the selected calls, the newest first."""
        where, params = selection.where(self._database)
        verdict = (
            "SELECT verdict FROM scores WHERE scores.call_id = reviews.call_id "
            "AND scores.evaluator = reviews.evaluator AND scores.evaluator_version = reviews.evaluator_version"
        )
        sql = (
            f"SELECT call_id, evaluator, evaluator_version, {question_id_sql('reviews')}, reviewer, label, "
            f"labelled_at, ({verdict}) FROM reviews CROSS JOIN calls WHERE id = call_id AND {where} "
            f"ORDER BY labelled_at DESC {at_most(limit)}"
        )
        return [Review(*row) for row in self._database.query(sql, params)]

    def _own(self, task: Task, reviewer: str) -> list[tuple[str, str]]:
        """The version and label of what a reviewer said to the task's question, under whichever version."""
        sql = (
            f"SELECT reviews.evaluator_version, label FROM scores CROSS JOIN reviews WHERE {REVIEW_IS_OF_SCORE} "
            "AND scores.call_id = ? AND scores.evaluator = ? AND scores.evaluator_version = ? AND reviewer = ?"
        )
        return [(version, label) for version, label in self._database.query(sql, [*task, reviewer])]

    def _delete(self, task: Task, reviewer: str) -> bool:
        own = self._own(task, reviewer)
        for version, _ in own:
            self._database.execute(
                "DELETE FROM reviews WHERE call_id = ? AND evaluator = ? AND evaluator_version = ? AND reviewer = ?",
                [task.call_id, task.evaluator, version, reviewer],
            )
        return bool(own)

    def _settle(self, task: Task) -> None:
        """Rewrites the answer's row in `labels`. If two questions were asked of it, the later score's has the row."""
        answer = [task.call_id, task.evaluator]
        self._database.execute("DELETE FROM labels WHERE call_id = ? AND evaluator = ?", answer)
        self._database.execute(
            "INSERT INTO labels (call_id, evaluator, label, labelled_at) "
            f"SELECT scores.call_id, scores.evaluator, {_STANDING}, MAX(labelled_at) FROM scores CROSS JOIN reviews "
            f"WHERE {REVIEW_IS_OF_SCORE} AND scores.call_id = ? AND scores.evaluator = ? "
            "GROUP BY 1, 2, scores.evaluator_version, created_at ORDER BY created_at DESC LIMIT 1",
            answer,
        )
