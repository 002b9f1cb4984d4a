"""Periods that have a name, such as `yesterday` or `last-month`."""

import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo

# Each is a unit of the calendar, and how many of them ago.
CALENDAR_PERIODS = {
    "today": ("day", 0),
    "yesterday": ("day", 1),
    "this-week": ("week", 0),
    "last-week": ("week", 1),
    "this-month": ("month", 0),
    "last-month": ("month", 1),
    "this-year": ("year", 0),
    "last-year": ("year", 1),
}
_SYNONYMS = {"last-hour": "1h"}


def proper_name(text: str) -> str:
    """`Last month` and `last_month` are `last-month`. What names no period is left as it is."""
    name = re.sub(r"[\s_]+", "-", text.strip().lower())
    if name in CALENDAR_PERIODS or name == "all":
        return name
    return _SYNONYMS.get(name, text.strip())


def bounds(name: str, zone: tzinfo, now: datetime) -> tuple[datetime, datetime | None]:
    """The first instant of a calendar period and the first after it, in UTC. One that is still running has no end."""
    unit, ago = CALENDAR_PERIODS[name]
    current = _first_day(unit, now.astimezone(zone).date())
    if not ago:
        return _midnight(current, zone), None
    previous = _first_day(unit, current - timedelta(days=1))
    return _midnight(previous, zone), _midnight(current, zone)


def _first_day(unit: str, day: date) -> date:
    if unit == "week":
        return day - timedelta(days=day.weekday())
    if unit == "month":
        return day.replace(day=1)
    if unit == "year":
        return day.replace(month=1, day=1)
    return day


def _midnight(day: date, zone: tzinfo) -> datetime:
    return datetime.combine(day, time(), zone).astimezone(UTC)
