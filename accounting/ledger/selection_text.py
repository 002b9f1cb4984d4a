"""Reads times, zones, filters and dimensions as people type them."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import get_args
from zoneinfo import ZoneInfo, available_timezones

from tallygate.accounting.call import Kind, Outcome, UsageSource
from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger.selection import PERIOD_FORMATS, Selection, check_dimension

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_VALUES = {"outcome": get_args(Outcome), "kind": get_args(Kind), "usage_source": get_args(UsageSource)}
_DURATION = re.compile(r"(\d{1,6}(?:\.\d+)?) ?(s|m|h|d|w|min|(?:second|minute|hour|day|week)s?)", re.IGNORECASE)
_DATE = re.compile(r"(\d{4})[-/.年](\d\d?)(?:[-/.月](\d\d?)日?|月?$)")
_OFFSET = re.compile(r"(?:UTC|GMT)?([+-])(\d\d?)(?::?(00|15|30|45))?", re.IGNORECASE)


def parse_selection(since: str | None, until: str | None, zone_name: str | None, where: Iterable[str]) -> Selection:
    zone = parse_zone(zone_name) if zone_name else UTC
    filters: dict[str, list[str]] = {}
    for condition in where:
        dimension, has_value, value = condition.partition("=")
        if not has_value:
            raise UserError(f"the filter {condition!r} has no value; write it as model=gpt-4o or tag:team=search")
        if dimension.endswith(("!", "<", ">")):
            raise UserError(
                f"the filter {condition!r} is not an equality; repeat --where with each value that you want"
            )
        dimension, value = check_dimension(dimension), value.strip()
        if dimension in PERIOD_FORMATS:
            raise UserError(f"{dimension} is for --by; choose a period with --since and --until")
        if (allowed := _VALUES.get(dimension)) and (value := value.lower()) not in allowed:
            raise UserError(f"no call has {dimension} {value!r}; use {', '.join(allowed)}")
        filters.setdefault(dimension, []).append(value.upper() if dimension == "currency" else value)
    start, end = (parse_time(text, zone) if text else None for text in (since, until))
    if start and end and start >= end:
        raise UserError(f"no time is both since {since} and before {until}; the end of a period is not part of it")
    return Selection(start, end, filters, zone)


def parse_dimensions(lists: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(check_dimension(name) for names in lists for name in names.split(",") if name.strip()))


def parse_duration(text: str) -> timedelta | None:
    found = _DURATION.fullmatch(text.strip())
    if found and found[2] == "M":
        raise UserError(f"{text} could be minutes or months; write {found[1]}min, or days such as 90d")
    return timedelta(**{_UNITS[found[2][0].lower()]: float(found[1])}) if found else None


def parse_time(text: str, zone: tzinfo = UTC) -> datetime:
    """A duration means that long ago. A date or time with no offset is in `zone`."""
    text = text.strip()
    try:
        if (ago := parse_duration(text)) is not None:
            return datetime.now(UTC) - ago
        if (days_back := {"today": 0, "yesterday": 1}.get(text.lower())) is not None:
            return datetime.now(zone).replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days_back)
        padded = _DATE.sub(lambda found: f"{found[1]}-{found[2]:0>2}-{found[3] or 1:0>2}", text.upper(), count=1)
        moment = datetime.fromisoformat(padded)
        return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)
    except (ValueError, OverflowError):
        raise UserError(f"cannot read the time {text!r}; write 7d, 2026-06-01 or 2026-06-01T08:00+08:00") from None


def parse_zone(name: str) -> tzinfo:
    name = name.strip()
    if name.upper() in ("UTC", "Z"):
        return UTC
    if (offset := _OFFSET.fullmatch(name)) and int(offset[2]) <= 14:
        return timezone(int(f"{offset[1]}1") * timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)))
    for known in available_timezones():
        if known.lower() == name.lower():
            return ZoneInfo(known)
    raise UserError(f"there is no time zone {name!r}; write one such as Asia/Shanghai or +08:00")
