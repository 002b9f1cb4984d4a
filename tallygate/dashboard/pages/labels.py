"""The labels that were given: how far reviewers agree, and a list in which to mend one's own."""

from collections import defaultdict
from collections.abc import Sequence

from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures
from tallygate.dashboard import prose
from tallygate.dashboard.missing_text import why_no_text
from tallygate.dashboard.pages.review import name_of, reviewer_of
from tallygate.dashboard.tables import Cell, Column, Table
from tallygate.dashboard.visit import Page, Visit
from tallygate.evaluators.scores import agreement
from tallygate.evaluators.scores.label_store import UNNAMED, LabelStore, Review
from tallygate.evaluators.scores.questions import Wordings
from tallygate.evaluators.thinking import answer_in

_MOST_READ = 20_000
_PER_PAGE = 50
_LONGEST_EXCERPT = 140
_NO_NAME = "(no name)"
_LISTS = {"mine": "Mine", "all": "Everyone's", "disputed": "Reviewers differ", "judge": "Judge differs"}
_Answers = dict[tuple[str, str, str], list[Review]]
_Asked = dict[tuple[str, str], str | None]


def page(visit: Visit) -> Page:
    most = None if visit.reads_all else _MOST_READ
    reviews = LabelStore(visit.database).reviews(visit.selection, most)
    evaluator = visit.address.get("evaluator")
    chosen = [review for review in reviews if evaluator in (None, review.evaluator)]
    wordings = Wordings(visit.database, visit.config.evaluation.evaluators)
    asked = {(each.evaluator, each.question): wordings.of(each.evaluator, each.evaluator_version) for each in chosen}
    answers = agreement.by_answer(chosen)
    only = visit.address.get("only") or "mine"
    listed = _listed(visit, only, chosen, answers)
    before = visit.address.get("before")
    remaining = [review for review in listed if not before or review.labelled_at < before]
    values = {
        "reviewer": reviewer_of(visit),
        "no_name": _NO_NAME,
        "evaluator": evaluator,
        "evaluators": sorted({review.evaluator for review in reviews}),
        "most_read": most if len(reviews) == most else None,
        "fewest_pairs": agreement.FEWEST_PAIRS,
        "reviewers": _agreement(visit, "reviewers", _worded(agreement.between_reviewers(chosen), asked)),
        "judge": _agreement(visit, "judge", _worded(agreement.with_judge(chosen), asked)),
        "lists": _LISTS,
        "only": only,
        "labels": Table("labels", Review._fields, [review._asdict() for review in listed]),
        "rows": [_row(visit, review, answers, asked) for review in remaining[:_PER_PAGE]],
        "older": remaining[_PER_PAGE - 1].labelled_at if len(remaining) > _PER_PAGE else None,
    }
    return Page("labels.html", values)


def _listed(visit: Visit, only: str, reviews: Sequence[Review], answers: _Answers) -> list[Review]:
    """`by`, `with`, `question` and `version` narrow the list to what is behind one row of agreement."""
    if only not in _LISTS:
        raise UserError(f"there is no list {only!r}; use {', '.join(_LISTS)}")
    by = _name(reviewer_of(visit)) if only == "mine" else visit.address.get("by")
    partner, question, version = (visit.address.get(name) for name in ("with", "question", "version"))
    listed = []
    for review in reviews:
        others = [other for other in _others(review, answers) if partner in (None, _name(other.reviewer))]
        is_wanted = [
            by in (None, _name(review.reviewer)),
            partner is None or bool(others),
            question in (None, review.question),
            version in (None, review.evaluator_version),
            only != "disputed" or any(other.label != review.label for other in others),
            only != "judge" or {review.label, review.verdict} == {"pass", "fail"},
        ]
        if all(is_wanted):
            listed.append(review)
    return listed


def _others(review: Review, answers: _Answers) -> list[Review]:
    return [other for other in answers[review.call_id, review.evaluator, review.question] if other is not review]


def _row(visit: Visit, review: Review, answers: _Answers, asked: _Asked) -> Record:
    transcript = CallStore(visit.database).transcript(review.call_id)
    excerpt = None
    if transcript:
        tools = ", ".join(f"{call.name}(…)" for call in transcript.tool_calls)
        excerpt = prose.excerpt(answer_in(transcript.answer), _LONGEST_EXCERPT) or tools or "(no text)"
    return {
        "review": review,
        "link": visit.address.to("/ui/review", answer=name_of(review.task)),
        "excerpt": excerpt,
        "why_no_text": None if transcript else why_no_text(visit, review.call_id),
        "question": asked[review.evaluator, review.question],
        "others": _others(review, answers),
    }


def _name(reviewer: str) -> str:
    return _NO_NAME if reviewer == UNNAMED else reviewer


def _worded(records: list[Record], asked: _Asked) -> list[Record]:
    return [record | {"wording": asked[record["evaluator"], record["question"]]} for record in records]


def _agreement(visit: Visit, name: str, records: list[Record]) -> Table:
    is_of_judge = name == "judge"

    def link(row: Record, only: str) -> str:
        narrowing = {"version": row["other"]} if is_of_judge else {"with": _name(row["other"])}
        narrowing |= {"evaluator": row["evaluator"], "question": row["question"], "by": _name(row["reviewer"])}
        return visit.address.to(visit.address.path, only=only, **narrowing) + "#labels"

    first_rows = {(row["evaluator"], row["question"]): row for row in reversed(records)}
    versions = defaultdict(set)
    for record in records:
        versions[record["evaluator"]].add(record["other"])

    def question(row: Record) -> Cell:
        if row is not first_rows[row["evaluator"], row["question"]]:
            return Cell("")
        return Cell(row["evaluator"], note=row["wording"] or "An earlier question")

    def who(row: Record) -> Cell:
        if is_of_judge:
            has_versions = len(versions[row["evaluator"]]) > 1
            return Cell(_name(row["reviewer"]), note=f"and judge version {row['other'][:6]}" if has_versions else None)
        return Cell(f"{_name(row['reviewer'])} and {_name(row['other'])}")

    def differing(row: Record) -> Cell:
        count = row["n"] - row["agreed"]
        if not count:
            return Cell("0")
        note = f"judge passed {row['only_other_passed']:,}" if is_of_judge else None
        return Cell(f"{count:,}", link(row, "judge" if is_of_judge else "disputed"), note)

    columns = [
        Column("Question", question, "prose"),
        Column("Who", who, "name"),
        Column("Agree", lambda row: Cell(f"{row['agreed']:,} of {row['n']:,}", link(row, "all"))),
        Column("Differ", differing, is_minor=True),
        Column("Share", _share),
        Column("Kappa", _kappa, is_minor=True),
    ]
    return Table(name, (*agreement.FIELDS, "wording"), records, columns, most_shown=100)


def _share(row: Record) -> Cell:
    if row["agreement"] is None:
        return Cell("too few")
    return Cell(figures.share(row["agreement"]), note=f"{row['ci_low']:.0%}–{row['ci_high']:.0%}")


def _kappa(row: Record) -> Cell:
    if row["kappa"] is None:
        return Cell(figures.UNKNOWN)
    return Cell(f"{row['kappa']:.2f}", note=f"{row['kappa_ci_low']:.2f} to {row['kappa_ci_high']:.2f}")
