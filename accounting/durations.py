"""Reads a length of time as people type it, such as `90s` or `2 days`."""

import re
from datetime import timedelta

from tallygate.accounting.errors import UserError

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_DURATION = re.compile(r"(\d{1,6}(?:\.\d+)?) ?(s|m|h|d|w|min|(?:second|minute|hour|day|week)s?)", re.IGNORECASE)


def parse_duration(text: str) -> timedelta | None:
    found = _DURATION.fullmatch(text.strip())
    if not found:
        return None
    number, unit = found.groups()
    if unit == "M":
        raise UserError(f"{text} could be minutes or months; write {number}min, or days such as 90d")
    return timedelta(**{_UNITS[unit[0].lower()]: float(number)})
