"""The list of calls, newest first."""

import re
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
STRETCH = 100_000
_PLACE = re.compile(r"(2\d{3}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z)(.*)", re.ASCII)


def page(visit: Visit) -> Page:
    only = visit.address.get("only")
    if only and only not in SORTS_OF_CALL:
        raise UserError(f"`only` cannot be {only!r}; use {', '.join(SORTS_OF_CALL)}")
    found = CallSearch(visit.database).page(visit.selection, only, _place(visit), PAGE_SIZE, STRETCH)
    verdicts = ScoreSearch(visit.database).verdicts([call.id for call in found.calls])
    records = [call_rows.to_record(call) for call in found.calls]
    values = {
        "calls": Table("calls", call_rows.FIELDS, records, _columns(visit, verdicts)),
        "only": only,
        "sorts": list(SORTS_OF_CALL),
        "older": found.older and visit.address.link(before="".join(found.older)),
        "searched_to": found.older.started_at if found.older and not found.older.id else None,
    }
    return Page("calls.html", values)


def _about(call: Record) -> str:
    return "~" if call["usage_source"] == "estimated" else ""


def _place(visit: Visit) -> Place | None:
    if (text := visit.address.get("before")) is None:
        return None
    found = _PLACE.fullmatch(text)
    try:
        datetime.fromisoformat(found[1] if found else "")
    except ValueError:
        found = None
    if not found:
        raise UserError("`before` is not a place in the list; start again from the newest calls")
    return Place(found[1], found[2])


def _columns(visit: Visit, verdicts: dict[str, set[str]]) -> list[Column]:
    def time(call: Record) -> Cell:
        return Cell(visit.clock(call["started_at"], "%b %d %H:%M:%S"), visit.address.to(f"/ui/calls/{call['id']}"))

    def model(call: Record) -> Cell:
        return Cell(call["model"] or call["endpoint"] or "", note=None if call["kind"] == "app" else call["kind"])

    def who(call: Record) -> str:
        return " · ".join(filter(None, [call["user"], *(f"{name}={value}" for name, value in call["tags"].items())]))

    def verdict(call: Record) -> Cell | str:
        return badge(word) if (word := worst(verdicts.get(call["id"], ()))) else ""

    def tokens(call: Record, field: str) -> str:
        return figures.UNKNOWN if call[field] is None else _about(call) + figures.count(call[field])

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
