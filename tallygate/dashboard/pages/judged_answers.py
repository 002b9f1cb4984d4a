"""The answers behind a figure on Quality, each with what its evaluator said."""

from collections.abc import Collection

from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.record import Record
from tallygate.dashboard import drill_down, prose, scope
from tallygate.dashboard.address import Address
from tallygate.dashboard.missing_text import why_no_text
from tallygate.dashboard.tables import Cell, Column, Table, badge
from tallygate.dashboard.visit import Page, Visit
from tallygate.evaluators.interface import NOT_APPLICABLE
from tallygate.evaluators.scores import reasons
from tallygate.evaluators.scores.score_listing import (
    PICKED_BY,
    PLACE,
    VERDICTS,
    ScoreFilter,
    listed_scores,
)

PAGE_SIZE = 20
_LONGEST_WHY = 400
_PATH = "/ui/quality/answers"
_FIELDS = ("call_id", "started_at", "model", "evaluator", "score", "feedback", "verdict", "reason")
_TITLES = {
    None: "Judged answers",
    "pass": "Answers that passed",
    "fail": "Answers that failed",
    "scored": "Answers with a verdict",
    "unscored": "Answers without a verdict",
    "skipped": "Answers never shown to the judge",
    "applicable": "Judged answers",
    NOT_APPLICABLE: "Answers with nothing to check",
    "escalated": "Answers that went to the hosted judge",
}


def link(
    address: Address, total: Record, verdict: str | None, picked: str | None = "chance", reason: str | None = None
) -> str:
    """To the answers that one figure in a row of a quality report counts."""
    evaluator = {"evaluator": total["evaluator"], "version": total["evaluator_version"]}
    return address.to(_PATH, **evaluator, verdict=verdict, picked=picked, reason=reason)


def link_to_scored(visit: Visit, calls: Selection, row: Record, verdict: str = "scored") -> str:
    """For a row that is about only some of the page's calls, such as a day's or a model's."""
    evaluator = {"evaluator": row["evaluator"], "version": row["evaluator_version"]}
    return drill_down.link(visit, calls, _PATH, **evaluator, verdict=verdict, picked="chance")


def page(visit: Visit) -> Page:
    address = visit.address
    wanted = ScoreFilter(
        evaluator=address.get("evaluator"),
        version=address.get("version"),
        verdict=_one_of(address, "verdict", VERDICTS),
        picked=_one_of(address, "picked", PICKED_BY),
        reason=address.get("reason"),
    )
    shown = scope.for_scores(visit, visit.selection)
    answers, older = listing(visit, "answers", shown.selection, wanted)
    values = {
        "title": _TITLES[wanted.verdict],
        "wanted": wanted,
        "why": reasons.in_words(wanted.reason) if wanted.reason else None,
        "scope": shown,
        "answers": answers,
        "older": older,
    }
    return Page("judged_answers.html", values)


def listing(visit: Visit, name: str, selection: Selection, wanted: ScoreFilter) -> tuple[Table, str | None]:
    """One page, and the link to the next if there is one. A file has all the pages."""
    if visit.is_export:
        is_asked_for = visit.address.get("csv") == name
        every = list(listed_scores(visit.database, selection, wanted, None, None)) if is_asked_for else []
        return Table(name, _FIELDS, every), None

    # One more than is shown, to learn whether there are older ones.
    found = list(listed_scores(visit.database, selection, wanted, _place(visit.address), PAGE_SIZE + 1))
    records = found[:PAGE_SIZE]
    older = None
    if len(found) > PAGE_SIZE:
        older = visit.address.link(before=",".join(records[-1][field] for field in PLACE))

    def time(row: Record) -> Cell:
        return Cell(visit.clock(row["started_at"], "%b %d %H:%M"), visit.address.to(f"/ui/calls/{row['call_id']}"))

    columns = [
        Column("Call", time, "word"),
        Column("Evaluator", lambda row: row["evaluator"], "name", is_minor=True),
        Column("Model", lambda row: row["model"] or "", "name", is_minor=True),
        *([] if wanted.verdict in ("pass", "fail") else [Column("Verdict", _verdict, "word")]),
        Column("Why", lambda row: _why(visit, row), "prose"),
    ]
    return Table(name, _FIELDS, records, columns), older


def _verdict(row: Record) -> Cell:
    return badge(NOT_APPLICABLE if row["reason"] == NOT_APPLICABLE else row["verdict"])


def _why(visit: Visit, row: Record) -> str:
    if row["feedback"]:
        # A judge writes Markdown, and quotes the answer's. The words of a rule are exact, and stay so.
        return prose.excerpt(row["feedback"], _LONGEST_WHY) if row["judge_model"] else str(row["feedback"])
    if row["reason"]:
        return reasons.in_words(row["reason"])
    return why_no_text(visit, row["call_id"]) or "The judge gave no reason."


def _place(address: Address) -> list[str] | None:
    before = address.get("before")
    if before is None:
        return None
    # The evaluator's name comes last, as it may have commas of its own.
    place = before.split(",", len(PLACE) - 1)
    if len(place) != len(PLACE):
        raise UserError(f"{before!r} is not a place in this list; remove `before` to start from the newest")
    return place


def _one_of(address: Address, name: str, known: Collection[str]) -> str | None:
    value = address.get(name)
    if value is not None and value not in known:
        raise UserError(f"{name} cannot be {value!r}; use {', '.join(known)}")
    return value
