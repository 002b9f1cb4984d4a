"""How often reviewers agree with each other, and with the judge. It does no I/O."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations

from tallygate.accounting.record import Record
from tallygate.evaluators.scores import statistics
from tallygate.evaluators.scores.label_store import Review

FEWEST_PAIRS = 10
"""With fewer, only the counts are given: a share would mostly show which answers happened to be labelled."""
FIELDS = (
    *("evaluator", "question", "reviewer", "other", "n", "agreed", "only_reviewer_passed", "only_other_passed"),
    *("agreement", "ci_low", "ci_high", "kappa", "kappa_ci_low", "kappa_ci_high"),
)
_Pairs = list[tuple[bool, bool]]


def by_answer(reviews: Iterable[Review]) -> dict[tuple[str, str, str], list[Review]]:
    """Reviews that answer the same question about the same call."""
    groups = defaultdict(list)
    for review in reviews:
        groups[review.call_id, review.evaluator, review.question].append(review)
    return groups


def between_reviewers(reviews: Sequence[Review]) -> list[Record]:
    """A row for each question and each two people who labelled some of the same answers."""
    pairs: dict[tuple[str, str, str, str], _Pairs] = defaultdict(list)
    for group in by_answer(reviews).values():
        for one, other in combinations(sorted(group, key=lambda review: review.reviewer), 2):
            key = (one.evaluator, one.question, one.reviewer, other.reviewer)
            pairs[key].append((one.label == "pass", other.label == "pass"))
    return [_record(key, pairs[key]) for key in sorted(pairs)]


def with_judge(reviews: Sequence[Review]) -> list[Record]:
    """A row for each reviewer and each version of a judge, which is the `other`. Unscored answers are left out."""
    pairs: dict[tuple[str, str, str, str], _Pairs] = defaultdict(list)
    for review in reviews:
        if review.verdict in ("pass", "fail"):
            key = (review.evaluator, review.question, review.reviewer, review.evaluator_version)
            pairs[key].append((review.label == "pass", review.verdict == "pass"))
    return [_record(key, pairs[key]) for key in sorted(pairs)]


def _record(key: tuple[str, str, str, str], pairs: _Pairs) -> Record:
    agreed = sum(first == second for first, second in pairs)
    is_enough = len(pairs) >= FEWEST_PAIRS
    return {
        **dict(zip(("evaluator", "question", "reviewer", "other"), key, strict=True)),
        "n": len(pairs),
        "agreed": agreed,
        "only_reviewer_passed": pairs.count((True, False)),
        "only_other_passed": pairs.count((False, True)),
        **statistics.as_fields(statistics.wilson(agreed / len(pairs), len(pairs)) if is_enough else None, "agreement"),
        **statistics.as_fields(statistics.kappa(pairs) if is_enough else None, "kappa", prefix="kappa_"),
    }
