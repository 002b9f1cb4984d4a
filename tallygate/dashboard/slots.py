"""Divides a period into the hours, days or months of a chart."""

from datetime import timedelta
from typing import NamedTuple

from tallygate.accounting.ledger.selection import PERIOD_FORMATS, Selection
from tallygate.dashboard.visit import Visit

_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)
_LABELS = {"hour": "%H:00", "day": "%b %d", "month": "%b %Y"}


class Slots(NamedTuple):
    unit: str
    labels: dict[str, str]
    """By the name that reports give each slot, in order, with no gaps."""
    zone: str


def slots_of(visit: Visit, selection: Selection) -> Slots:
    end = min(selection.until - timedelta.resolution, visit.now) if selection.until else visit.now
    # A new ledger is drawn by the hour, not as one bar at the end of an empty month.
    start = min((visit.first_call_at or end), end - 11 * _HOUR)
    start = min(max(start, selection.since or start), end)
    unit = "hour" if end - start <= 2 * _DAY else "day" if end - start <= 120 * _DAY else "month"
    step = {"hour": _HOUR, "day": 12 * _HOUR, "month": 14 * _DAY}[unit]
    moments = [*(start + step * n for n in range((end - start) // step + 1)), end]
    form = "%a %H:00" if unit == "hour" and end - start > _DAY else _LABELS[unit]
    labels = {visit.clock(moment, PERIOD_FORMATS[unit]): visit.clock(moment, form) for moment in moments}
    return Slots(unit, labels, str(selection.zone))
