"""The list of calls: the newest, dearest or slowest first."""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from tallygate.accounting.call import Call
from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger import call_rows
from tallygate.accounting.ledger.call_criteria import VERDICTS, WITHOUT_A_SCORE, Criteria
from tallygate.accounting.ledger.call_ranking import CallRanking, Rank
from tallygate.accounting.ledger.call_search import CallSearch, Place
from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures
from tallygate.dashboard import call_choices
from tallygate.dashboard.tables import Cell, Column, Table, badge, tokens_cell, who_cell
from tallygate.dashboard.trouble import may_search_refusals, record_for, trouble_of
from tallygate.dashboard.visit import Page, Visit
from tallygate.evaluators.interface import NOT_APPLICABLE, worst
from tallygate.evaluators.scores.score_search import ScoreSearch
from tallygate.evaluators.scores.score_store import ScoreStore

PAGE_SIZE = 50
# How many calls one page looks through for those that match.
STRETCH = 100_000
# How many of the newest calls are sorted outright.
SORTED_AT_ONCE = 30_000
# A file is made in memory, so one of more calls than this is refused.
MOST_EXPORTED = 50_000
# A place in a URL: the timestamp, the id if there is one, and the value by which the list is sorted, if any.
_PLACE = re.compile(r"(2\d{3}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z)([^~]*)(?:~([-+.e\d]+))?", re.ASCII)
_ORDER_OF_COLUMN = {"Started": "time", "First token": "ttft", "Took": "duration", "Cost": "cost"}
_MEANINGS = {
    "errors": "The provider failed, or time ran out.",
    "refused": "Tallygate refused these, and sent nothing to a provider.",
    "capped": "A spend cap refused these.",
    "retried": "Each of these attempts failed, and another followed it.",
    "looped": "These came after their task had begun to repeat itself.",
    "wasted": "The answer was cut off by its limit, or abandoned.",
    "cached": "Tallygate's own cache answered these.",
    "estimated": "The provider gave no token counts, so Tallygate estimated them.",
    "unpriced": "The cost of these is unknown. Each call's page says why.",
    "incomplete": "Something billable in these has no rate. Each call's page names it.",
    "sampled": "These were chosen for judging or capture.",
    "unchecked": "These neither failed nor were refused, and were not sampled for judging.",
    "waiting": "These were sampled, and wait for the judge.",
    "discounted": "A cache changed what these cost.",
}
# A figure on another page leads to these. They have a tab only while they are shown, as the row is long already.
_WITHOUT_A_TAB = ("waiting", "discounted")


class _Listing(NamedTuple):
    """One page of calls, and how far the search for them went."""

    calls: list[Call]
    next_link: str | None = None
    searched_to: str | None = None
    """In the order of time: where the search stopped, short of a full page."""
    sorted_since: datetime | None = None
    """In another order: where the sorted calls begin, if that is later than was asked."""
    is_too_deep: bool = False


def page(visit: Visit) -> Page:
    criteria, order = _criteria(visit), call_choices.order_in(visit.address)
    listing = _newest(visit, criteria) if order == "time" else _ranked(visit, criteria, order)
    records = [record_for(visit.viewer, call) for call in listing.calls]
    columns = _columns(visit, _verdicts(visit, criteria, listing.calls))
    values = {
        "calls": Table("calls", call_rows.FIELDS, records, columns),
        "listing": listing,
        "troubles": [trouble_of(record) for record in records],
        "currencies": {call.currency for call in listing.calls if call.currency},
        "only": criteria.only,
        "meanings": _MEANINGS,
        "tabs": [sort for sort in _MEANINGS if sort == criteria.only or sort not in _WITHOUT_A_TAB],
        "order": order,
        "orders": call_choices.ORDERS,
        "order_of_column": _ORDER_OF_COLUMN,
        "fields": call_choices.FIELDS,
        "verdicts": list(VERDICTS),
        "is_narrowed": criteria != Criteria(),
    }
    return Page("calls.html", values)


def _criteria(visit: Visit) -> Criteria:
    criteria = call_choices.criteria_in(visit.address)
    return replace(criteria, without_refusals=not may_search_refusals(visit.viewer, criteria.error))


def every_call(visit: Visit) -> Table:
    """All that match, in the page's order, whichever page of them the reader is on."""
    criteria, order = _criteria(visit), call_choices.order_in(visit.address)
    calls = CallSearch(visit.database).every(visit.selection, criteria, order, MOST_EXPORTED)
    if calls is None:
        raise UserError(
            f"more than {MOST_EXPORTED:,} calls match, which is too many to download here; choose a shorter period, "
            "add a filter, or use `tallygate calls`, which can write them all"
        )
    return Table("calls", call_rows.FIELDS, [record_for(visit.viewer, call) for call in calls])


def _newest(visit: Visit, criteria: Criteria) -> _Listing:
    before = _place(visit)
    place = Place(before.started_at, before.id) if before else None
    calls, older = CallSearch(visit.database).page(visit.selection, criteria, place, PAGE_SIZE, STRETCH)
    if older is None:
        return _Listing(calls)
    # A place with no id is the end of the stretch, rather than the last call of a full page.
    searched_to = None if older.id else older.started_at
    return _Listing(calls, visit.address.link(before=older.started_at + older.id), searched_to)


def _ranked(visit: Visit, criteria: Criteria, order: str) -> _Listing:
    """Of the whole period if that can be done quickly, and otherwise of its newest calls."""
    selection, below = visit.selection, _place(visit, needs_value=True)
    # One call more than a page, to learn whether another page follows.
    ranking = CallRanking(visit.database, criteria, order, below, PAGE_SIZE + 1)
    start = CallSearch(visit.database).start_of_stretch(selection, criteria, SORTED_AT_ONCE)
    newest_since = datetime.fromisoformat(start) if start else None
    ranks = ranking.by_peaks(selection, STRETCH) if newest_since else None
    sorted_since = None
    if ranks is None:
        if newest_since and not visit.reads_all:
            if below:
                return _Listing([], is_too_deep=True)
            sorted_since = newest_since
            selection = replace(selection, since=newest_since)
        ranks = ranking.by_reading_all(selection)
    next_link = _link_below(visit, ranks[PAGE_SIZE - 1], sorted_since) if len(ranks) > PAGE_SIZE else None
    return _Listing(ranking.calls_at(ranks[:PAGE_SIZE]), next_link, sorted_since=sorted_since)


def _link_below(visit: Visit, last: Rank, sorted_since: datetime | None) -> str:
    before = f"{last.started_at}{last.id}~{last.value!r}"
    if sorted_since is None:
        return visit.address.link(before=before)
    # The next page must sort the same calls as this one.
    until = visit.selection.until
    since = sorted_since.isoformat()
    return visit.address.link(before=before, period=None, since=since, until=until.isoformat() if until else None)


def _place(visit: Visit, needs_value: bool = False) -> Rank | None:
    text = visit.address.get("before")
    if text is None:
        return None
    found = _PLACE.fullmatch(text)
    if found and (found[3] or not needs_value):
        started_at, call_id, value = found.groups(default="0")
        with suppress(ValueError):  # such as a 13th month
            datetime.fromisoformat(started_at)
            return Rank(float(value), started_at, call_id)
    raise UserError("`before` is not a place in the list; start again from its first page")


def _verdicts(visit: Visit, criteria: Criteria, calls: list[Call]) -> dict[str, str | None]:
    """Each call's worst, among those that the reader has asked about."""
    if criteria.only in WITHOUT_A_SCORE:
        return {}
    if criteria.verdict:
        return {call.id: criteria.verdict for call in calls}
    if criteria.evaluator:
        return {call.id: _verdict_by(visit, criteria.evaluator, call) for call in calls}
    of_all = ScoreSearch(visit.database).verdicts([call.id for call in calls])
    return {call_id: worst(verdicts) for call_id, verdicts in of_all.items()}


def _verdict_by(visit: Visit, evaluator: str, call: Call) -> str:
    scores = [score for score in ScoreStore(visit.database).of_call(call.id) if score.evaluator == evaluator]
    return worst([score.verdict for score in scores if score.reason != NOT_APPLICABLE]) or NOT_APPLICABLE


def _columns(visit: Visit, verdicts: dict[str, str | None]) -> list[Column]:
    def time(call: Record) -> Cell:
        return Cell(visit.clock(call["started_at"], "%b %d %H:%M:%S"), visit.address.to(f"/ui/calls/{call['id']}"))

    def model(call: Record) -> Cell:
        return Cell(call["model"] or call["endpoint"] or "", note=figures.note_on_call(call["kind"], call["flags"]))

    def verdict(call: Record) -> Cell | str:
        word = verdicts.get(call["id"])
        return badge(word) if word else ""

    def tokens(call: Record, field: str) -> str:
        return tokens_cell(call[field], call["usage_source"] == "estimated")

    return [
        Column("Started", time, "word"),
        Column("Model", model, "name"),
        Column("User and tags", lambda call: who_cell(call, "user"), "name", is_minor=True),
        Column("Outcome", lambda call: badge(call["outcome"]), "word"),
        Column("Verdict", verdict, "word"),
        Column("Tokens in", lambda call: tokens(call, "prompt_tokens"), is_minor=True),
        Column("Tokens out", lambda call: tokens(call, "completion_tokens"), is_minor=True),
        Column("First token", lambda call: figures.milliseconds(call["ttft_ms"])),
        Column("Took", lambda call: figures.milliseconds(call["duration_ms"])),
        Column("Cost", figures.cost_of_call),
    ]
