"""Divides a period into the minutes, hours, days or months of a chart."""

from datetime import datetime, timedelta
from typing import NamedTuple

from tallygate.accounting.ledger.call_search import CallSearch
from tallygate.accounting.ledger.selection import PERIOD_FORMATS, Selection
from tallygate.dashboard.scope import MOST_CALLS
from tallygate.dashboard.visit import Visit

_LABELS = {"minute": "%H:%M", "hour": "%H:00", "day": "%b %d", "month": "%b %Y"}
# No longer than the shortest slot of each unit, so that a walk in such steps misses none. Some clocks change by half
# an hour.
_STEPS = {
    "minute": timedelta(minutes=1),
    "hour": timedelta(minutes=30),
    "day": timedelta(hours=12),
    "month": timedelta(days=14),
}
_SHORTEST_CHART = timedelta(hours=11)
_LONGEST_BY_MINUTE = timedelta(minutes=90)
_LONGEST_BY_HOUR = timedelta(days=2)
_LONGEST_BY_DAY = timedelta(days=120)


class Slots(NamedTuple):
    """The time axis of a chart."""

    unit: str
    labels: dict[str, str]
    """By the name that reports give each slot, in order, with no gaps."""
    zone: str


def slots_of(visit: Visit, selection: Selection, may_be_minutes: bool = False) -> Slots:
    start, end = _span(visit, selection)
    length = end - start
    # Minutes have no running sums, so they are drawn only where the calls are few enough to be read one by one.
    if may_be_minutes and length <= _LONGEST_BY_MINUTE and not CallSearch(visit.database).reach(selection, MOST_CALLS):
        unit = "minute"
    elif length <= _LONGEST_BY_HOUR:
        unit = "hour"
    elif length <= _LONGEST_BY_DAY:
        unit = "day"
    else:
        unit = "month"
    step = _STEPS[unit]
    moments = [start + step * number for number in range(length // step + 1)]
    moments.append(end)
    needs_weekday = unit == "hour" and length > timedelta(days=1)
    label_form = "%a %H:00" if needs_weekday else _LABELS[unit]
    labels = {visit.clock(moment, PERIOD_FORMATS[unit]): visit.clock(moment, label_form) for moment in moments}
    return Slots(unit, labels, str(selection.zone))


def _span(visit: Visit, selection: Selection) -> tuple[datetime, datetime]:
    """The first and the last moment to draw."""
    end = visit.now
    if selection.until:
        end = min(end, selection.until - timedelta.resolution)
    # A new ledger is drawn by the hour, not as one bar at the end of an empty month.
    start = min(visit.first_call_at or end, end - _SHORTEST_CHART)
    if selection.since:
        start = max(start, selection.since)
    return min(start, end), end
