"""Reads times, zones, filters and dimensions as people type them."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from typing import get_args
from zoneinfo import ZoneInfo, available_timezones

from tallygate.accounting.call import Kind, Outcome, UsageSource
from tallygate.accounting.durations import parse_duration
from tallygate.accounting.errors import FlagAdvice, UserError
from tallygate.accounting.ledger import named_periods
from tallygate.accounting.ledger.selection import PERIOD_FORMATS, Selection, check_dimension

_ALLOWED_VALUES = {"outcome": get_args(Outcome), "kind": get_args(Kind), "usage_source": get_args(UsageSource)}
# Such as 2026/6/1, 2026年6月1日, or 2026-06 for the month's first day.
_DATE = re.compile(r"(\d{4})[-/.年](\d\d?)(?:[-/.月](\d\d?)日?|月?$)")
_OFFSET = re.compile(r"(?:UTC|GMT)?([+-])(\d\d?)(?::?(00|15|30|45))?", re.IGNORECASE)
_LARGEST_OFFSET_HOURS = 14
# Quotes keep the spaces at a value's ends, which are otherwise taken for a slip. Other quotes are part of the value.
_QUOTED = re.compile(r'"("*\s.*|.*\s"*)"', re.DOTALL)


def parse_selection(
    since: str | None, until: str | None, zone_name: str | None, where: Iterable[str], now: datetime | None = None
) -> Selection:
    now = now or datetime.now(UTC)
    zone = parse_zone(zone_name) if zone_name else UTC
    filters: dict[str, list[str]] = {}
    for condition in where:
        dimension, value = _parse_filter(condition)
        filters.setdefault(dimension, []).append(value)
    start = parse_time(since, zone, now) if since else None
    end = parse_time(until, zone, now) if until else None
    if start and end and start >= end:
        raise UserError(f"no time is both since {since} and before {until}; the end of a period is not part of it")
    return Selection(start, end, filters, zone)


def spell_filter(dimension: str, value: str | None) -> str:
    """The text that selects this very value. None stands for the calls that have none."""
    value = value or ""
    needs_quotes = value != value.strip() or _QUOTED.fullmatch(value)
    return f'{dimension}="{value}"' if needs_quotes else f"{dimension}={value}"


def _parse_filter(condition: str) -> tuple[str, str]:
    name, equals_sign, value = condition.partition("=")
    if not equals_sign:
        raise UserError(f"the filter {condition!r} has no value; write it as model=gpt-4o or tag:team=search")
    if name.endswith(("!", "<", ">")):
        cause = f"the filter {condition!r} is not an equality"
        raise FlagAdvice(
            f"{cause}; repeat --where with each value that you want",
            f"{cause}; add a filter with = for each value that you want",
        )
    dimension = check_dimension(name)
    if dimension in PERIOD_FORMATS:
        raise FlagAdvice(
            f"{dimension} is for --by; choose a period with --since and --until",
            f"a filter cannot choose the {dimension}; choose a period, or fill in Since and Before",
        )
    value = value.strip()
    if quoted := _QUOTED.fullmatch(value):
        value = quoted[1]
    if dimension == "currency":
        value = value.upper()
    elif dimension in _ALLOWED_VALUES:
        value = value.lower()
        allowed = _ALLOWED_VALUES[dimension]
        if value not in allowed:
            raise UserError(f"no call has {dimension} {value!r}; use {', '.join(allowed)}")
    return dimension, value


def parse_dimensions(lists: Iterable[str]) -> list[str]:
    """Each list is separated by commas. A dimension that is named twice counts once."""
    names = [name for text in lists for name in text.split(",") if name.strip()]
    return list(dict.fromkeys(check_dimension(name) for name in names))


def parse_time(text: str, zone: tzinfo = UTC, now: datetime | None = None) -> datetime:
    """A duration means that long ago. A date or time with no offset is in `zone`. The result is in UTC."""
    now = now or datetime.now(UTC)
    text = named_periods.proper_name(text)
    try:
        ago = parse_duration(text)
        if ago is not None:
            return now - ago
        if text in named_periods.CALENDAR_PERIODS:
            start, _ = named_periods.bounds(text, zone, now)
            return start
        moment = datetime.fromisoformat(_DATE.sub(_iso_date, text.upper(), count=1))
        if moment.tzinfo is None:
            moment = moment.replace(tzinfo=zone)
        return moment.astimezone(UTC)
    except (ValueError, OverflowError):
        raise UserError(f"cannot read the time {text!r}; write 7d, 2026-06-01 or 2026-06-01T08:00+08:00") from None


def _iso_date(found: re.Match[str]) -> str:
    year, month, day = found.groups(default="1")
    return f"{year}-{month:0>2}-{day:0>2}"


def parse_zone(name: str) -> tzinfo:
    name = name.strip()
    if name.upper() in ("UTC", "Z"):
        return UTC
    if found := _OFFSET.fullmatch(name):
        sign, hours, minutes = found.groups(default="0")
        if int(hours) <= _LARGEST_OFFSET_HOURS:
            offset = timedelta(hours=int(hours), minutes=int(minutes))
            return timezone(-offset if sign == "-" else offset)
    if known := _zone_names().get(name.lower()):
        return ZoneInfo(known)
    raise UserError(f"there is no time zone {name!r}; write one such as Asia/Shanghai or +08:00")


@cache
def _zone_names() -> dict[str, str]:
    """By their lower case. Listing them opens every zone's file."""
    return {name.lower(): name for name in available_timezones()}
