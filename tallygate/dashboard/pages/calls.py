"""The list of calls, newest first."""

import re
from contextlib import suppress
from datetime import datetime

from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger import call_rows
from tallygate.accounting.ledger.call_search import SORTS_OF_CALL, CallSearch, Place
from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures
from tallygate.dashboard.tables import Cell, Column, Table, badge
from tallygate.dashboard.visit import Page, Visit
from tallygate.evaluators.interface import worst
from tallygate.evaluators.scores.score_search import ScoreSearch

PAGE_SIZE = 50
# How many calls one page looks through for those that match.
STRETCH = 100_000
# A file is made in memory, so one of more calls than this is refused.
MOST_EXPORTED = 50_000
# A `Place` in a URL: the timestamp, then the id if there is one.
_PLACE = re.compile(r"(2\d{3}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z)(.*)", re.ASCII)


def page(visit: Visit) -> Page:
    only = _only(visit)
    found = CallSearch(visit.database).page(visit.selection, only, _place(visit), PAGE_SIZE, STRETCH)
    verdicts = ScoreSearch(visit.database).verdicts([call.id for call in found.calls])
    records = [call_rows.to_record(call) for call in found.calls]
    older = found.older
    # A place with no id is the end of the stretch, rather than the last call of a full page.
    ran_out = older is not None and not older.id
    values = {
        "calls": Table("calls", call_rows.FIELDS, records, _columns(visit, verdicts)),
        "only": only,
        "sorts": list(SORTS_OF_CALL),
        "older": visit.address.link(before=older.started_at + older.id) if older else None,
        "searched_to": older.started_at if older and ran_out else None,
    }
    return Page("calls.html", values)


def every_call(visit: Visit) -> Table:
    """All that match, whichever page of them the reader is on."""
    calls = CallSearch(visit.database).every(visit.selection, _only(visit), MOST_EXPORTED)
    if calls is None:
        raise UserError(
            f"more than {MOST_EXPORTED:,} calls match, which is too many to download here; choose a shorter period, "
            "or run `tallygate calls --limit 0 --format csv` with your --since and --where"
        )
    return Table("calls", call_rows.FIELDS, [call_rows.to_record(call) for call in calls])


def _only(visit: Visit) -> str | None:
    only = visit.address.get("only")
    if only and only not in SORTS_OF_CALL:
        raise UserError(f"`only` cannot be {only!r}; use {', '.join(SORTS_OF_CALL)}")
    return only


def _place(visit: Visit) -> Place | None:
    text = visit.address.get("before")
    if text is None:
        return None
    if found := _PLACE.fullmatch(text):
        started_at, call_id = found.groups()
        with suppress(ValueError):  # such as a 13th month
            datetime.fromisoformat(started_at)
            return Place(started_at, call_id)
    raise UserError("`before` is not a place in the list; start again from the newest calls")


def _columns(visit: Visit, verdicts: dict[str, set[str]]) -> list[Column]:
    def time(call: Record) -> Cell:
        return Cell(visit.clock(call["started_at"], "%b %d %H:%M:%S"), visit.address.to(f"/ui/calls/{call['id']}"))

    def model(call: Record) -> Cell:
        return Cell(call["model"] or call["endpoint"] or "", note=figures.note_on_call(call["kind"], call["flags"]))

    def who(call: Record) -> str:
        tags = [f"{name}={value}" for name, value in call["tags"].items()]
        return " · ".join([call["user"], *tags] if call["user"] else tags)

    def verdict(call: Record) -> Cell | str:
        word = worst(verdicts.get(call["id"], ()))
        return badge(word) if word else ""

    def tokens(call: Record, field: str) -> str:
        if call[field] is None:
            return figures.UNKNOWN
        about = "~" if call["usage_source"] == "estimated" else ""
        return about + figures.count(call[field])

    return [
        Column("Started", time, "word"),
        Column("Model", model, "name"),
        Column("User and tags", who, "name", is_minor=True),
        Column("Outcome", lambda call: badge(call["outcome"]), "word"),
        Column("Verdict", verdict, "word", is_minor=True),
        Column("In", lambda call: tokens(call, "prompt_tokens"), is_minor=True),
        Column("Out", lambda call: tokens(call, "completion_tokens"), is_minor=True),
        Column("Took", lambda call: figures.milliseconds(call["duration_ms"]), is_minor=True),
        Column("Cost", figures.cost_of_call),
    ]
