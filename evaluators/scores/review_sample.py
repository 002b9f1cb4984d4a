"""The blind random sample that a reviewer is given to label. No verdict is read here, so none can bend it."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice

from tallygate.accounting import timestamps
from tallygate.accounting.database.interface import Database, Params
from tallygate.accounting.ledger.selection import Selection
from tallygate.evaluators.interface import NOT_APPLICABLE
from tallygate.evaluators.judges.judged import ONLY_CALLED_TOOLS
from tallygate.evaluators.scores.label_store import REVIEW_IS_OF_SCORE, UNNAMED, WRITTEN_FOR_SCORE, Task
from tallygate.evaluators.scores.questions import Wordings

MOST_SEARCHED = 10_000
"""About how many scores a quick draw looks at, picked at random from those of the period."""
_CANDIDATES_PER_TASK = 100
_CALLS_AT_ONCE = 500
# Without answers that two people have labelled, there is no agreement to measure.
_SECOND_OPINIONS = 0.5

_WAS_JUDGED = f"COALESCE(reason, '') <> '{NOT_APPLICABLE}' AND substr(COALESCE(reason, ''), 1, 7) <> 'skipped'"
_ONLY_TOOLS = f"reason = '{NOT_APPLICABLE}' AND feedback = '{ONLY_CALLED_TOOLS}'"
_HAS_TEXT = "EXISTS (SELECT 1 FROM transcripts WHERE transcripts.call_id = calls.id)"
_IS_LABELLED = (
    f"(EXISTS (SELECT 1 FROM reviews WHERE {REVIEW_IS_OF_SCORE}) "
    f"OR EXISTS (SELECT 1 FROM labels WHERE {WRITTEN_FOR_SCORE}))"
)
_TASK_COLUMNS = "call_id, evaluator, evaluator_version"
_OF_EVALUATOR = "evaluator = COALESCE(?, evaluator)"
_NEWEST = (
    f"SELECT {_TASK_COLUMNS}, reason FROM scores WHERE created_at >= ? ORDER BY created_at DESC LIMIT {MOST_SEARCHED}"
)


@dataclass
class ReviewSample:
    """The answers that one reviewer has yet to label. The correction of pass rates rests on their being random."""

    database: Database
    selection: Selection
    wordings: Wordings
    evaluator: str | None = None
    reviewer: str = UNNAMED
    is_quick: bool = False
    """Gives up after MOST_SEARCHED scores."""

    def draw(self, most: int) -> list[Task]:
        """About half are answers that others have labelled, while there are any. Tool calls come when those run out."""
        tasks = self._draw(_WAS_JUDGED, most)
        return tasks or self.draw_tool_calls(most)

    def draw_tool_calls(self, most: int) -> list[Task]:
        """Answers that are nothing but tool calls. No judge rates them, so their labels correct no rate."""
        return self._draw(_ONLY_TOOLS, most)

    def obstacles(self) -> dict[str, int]:
        """Why the period's newest scores cannot be drawn: how many have each cause."""
        where, params = self.selection.where(self.database)
        sql = (
            f"SELECT evaluator, evaluator_version, CASE WHEN {_IS_LABELLED} THEN 'labelled' "
            f"WHEN NOT {_HAS_TEXT} THEN 'no_text' WHEN forced = 1 THEN 'forced' "
            f"WHEN NOT ({_WAS_JUDGED}) THEN 'not_judged' ELSE 'other' END, COUNT(*) "
            f"FROM ({_NEWEST}) scores CROSS JOIN calls WHERE id = call_id AND {_OF_EVALUATOR} AND {where} "
            "GROUP BY 1, 2, 3"
        )
        counts: dict[str, int] = {}
        for evaluator, version, found, count in self.database.query(sql, [self._since, self.evaluator, *params]):
            cause = "question_lost" if found == "other" and not self.wordings.of(evaluator, version) else found
            counts[cause] = counts.get(cause, 0) + count
        return counts

    def evaluators(self) -> list[str]:
        """Those that gave the selected calls their newest scores."""
        where, params = self.selection.where(self.database)
        sql = f"SELECT DISTINCT evaluator FROM ({_NEWEST}) scores CROSS JOIN calls WHERE id = call_id AND {where}"
        return sorted(name for (name,) in self.database.query(sql, [self._since, *params]))

    def is_partly_searched(self) -> bool:
        return self.is_quick and self._scores_in_reach > MOST_SEARCHED

    @property
    def _since(self) -> str:
        return timestamps.from_datetime(self.selection.since) if self.selection.since else ""

    @cached_property
    def _scores_in_reach(self) -> int:
        [(count,)] = self.database.query(
            "SELECT COUNT(*) FROM scores WHERE created_at >= ?", [self._earliest_with_text]
        )
        return int(count)

    @cached_property
    def _earliest_with_text(self) -> str:
        """No score is older than its call, so none before this can be drawn."""
        [(oldest_text,)] = self.database.query("SELECT MIN(started_at) FROM transcripts")
        return max(self._since, oldest_text or timestamps.now())

    def _draw(self, kind: str, most: int) -> list[Task]:
        fresh, shared = self._unlabelled(kind, most), self._labelled_by_others(kind)
        tasks: dict[tuple[str, str], Task] = {}
        while len(tasks) < most:
            sources = (shared, fresh) if random.random() < _SECOND_OPINIONS else (fresh, shared)
            task = next(chain(*sources), None)
            if task is None:
                break
            tasks.setdefault((task.call_id, task.evaluator), task)
        return list(tasks.values())

    def _unlabelled(self, kind: str, most: int) -> Iterator[Task]:
        """A few candidates nearly always suffice, and the others' rows are not read. Each later search is wider."""
        # Each search walks the period's index, and answers that are only tool calls are too rare for a narrow one.
        sizes = [MOST_SEARCHED] if kind == _ONLY_TOOLS else [most * _CANDIDATES_PER_TASK, MOST_SEARCHED]
        if not self.is_quick:
            sizes.append(self._scores_in_reach)
        for size in sorted({min(size, self._scores_in_reach) for size in sizes} - {0}):
            is_picked = self.database.by_chance(size / self._scores_in_reach)
            # The LIMIT keeps the database from joining the calls first, and so reading every row.
            candidates = (
                f"SELECT {_TASK_COLUMNS} FROM scores WHERE created_at >= ? AND {is_picked} "
                f"AND {kind} AND {_OF_EVALUATOR} LIMIT {self._scores_in_reach:d}"
            )
            found = self._askable(candidates, f"NOT {_IS_LABELLED}", [self._earliest_with_text, self.evaluator])
            yield from islice(found, most)

    def _labelled_by_others(self, kind: str) -> Iterator[Task]:
        if self.reviewer == UNNAMED:
            return  # Their own labels could not be told from those of others.
        call_ids = self._calls_labelled_by_others()
        reviews = f"SELECT 1 FROM reviews WHERE {REVIEW_IS_OF_SCORE}"
        is_for_this_reviewer = f"EXISTS ({reviews}) AND NOT EXISTS ({reviews} AND reviewer = ?)"
        # By their ids, a few at a time: to join all reviews to their scores, PostgreSQL would read every score.
        for start in range(0, len(call_ids), _CALLS_AT_ONCE):
            is_among, ids = self.database.one_of("call_id", call_ids[start : start + _CALLS_AT_ONCE])
            candidates = f"SELECT {_TASK_COLUMNS} FROM scores WHERE {is_among} AND {kind} AND {_OF_EVALUATOR}"
            yield from self._askable(candidates, is_for_this_reviewer, [*ids, self.evaluator], [self.reviewer])

    def _calls_labelled_by_others(self) -> list[str]:
        """In a random order. No label is older than its call, which narrows the search."""
        sql = (
            f"SELECT call_id FROM reviews WHERE labelled_at >= ? AND {_OF_EVALUATOR} "
            f"GROUP BY {_TASK_COLUMNS} HAVING COUNT(CASE WHEN reviewer = ? THEN 1 END) = 0"
        )
        rows = self.database.query(sql, [self._earliest_with_text, self.evaluator, self.reviewer])
        call_ids = list({call_id for (call_id,) in rows})
        random.shuffle(call_ids)
        return call_ids[:MOST_SEARCHED] if self.is_quick else call_ids

    def _askable(
        self, candidates: str, condition: str, params: Params, condition_params: Params = ()
    ) -> Iterator[Task]:
        """Those of the candidates that chance picked for the judge, and whose text and question are still known."""
        where, call_params = self.selection.where(self.database)
        sql = (
            f"SELECT {_TASK_COLUMNS} FROM ({candidates}) scores CROSS JOIN calls "
            f"WHERE id = call_id AND forced = 0 AND {where} AND {_HAS_TEXT} AND {condition} ORDER BY random()"
        )
        tasks = (Task(*row) for row in self.database.query(sql, [*params, *call_params, *condition_params]))
        return (task for task in tasks if self.wordings.of(task.evaluator, task.version))
