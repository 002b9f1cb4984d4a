"""Reads dates and times as consoles and spreadsheets write them. Raises ValueError, with the cause and the mend."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo

_CLOCK = re.compile(
    r"(?:T|,? )(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?) ?(?P<half>[AP]M)? ?"
    r"(?P<offset>Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?$"
)
_YEAR_FIRST = re.compile(r"(\d{4}) ?[-/.年] ?(\d\d?) ?[-/.月] ?(\d\d?) ?日?")
_COMPACT = re.compile(r"(20\d\d)(\d\d)(\d\d)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)")
_WITH_MONTH_NAME = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%A %B %d %Y", "%A %d %B %Y")
_EPOCH = re.compile(r"(\d{10})(\d{3})?([.,]0+)?")
# A spreadsheet counts days from here, and shows the count if a cell has lost its format.
_SPREADSHEET_ZERO = date(1899, 12, 30)
_SPREADSHEET_DAY = re.compile(r"[45]\d{4}")
_YEARS = range(2000, 2200)
_MONTHS = 12


class Days:
    """Reads one file's dates. Any of them that can be read only one way shows whether the rest have the day first."""

    def __init__(self, cells: Iterable[str], day_first: bool | None) -> None:
        self._day_first = day_first
        if day_first is None:
            orders = (_order_shown_by(_split(cell)[0]) for cell in cells)
            self._day_first = next((order for order in orders if order is not None), None)

    def moment(self, cell: str) -> datetime:
        """It has a zone only if the cell gives one."""
        day, clock = _split(cell)
        if epoch := _EPOCH.fullmatch(re.sub(r"[, ](?=\d{3})", "", day)):
            return datetime.fromtimestamp(int(epoch[1]), UTC)
        return datetime.combine(self._date(day), _time(clock) if clock else time())

    def _date(self, text: str) -> date:
        if found := _YEAR_FIRST.fullmatch(text) or _COMPACT.fullmatch(text):
            return _checked(*map(int, found.groups()))
        if found := _YEAR_LAST.fullmatch(text):
            first, second, year = int(found[1]), int(found[3]), int(found[4].rjust(4, "0")) % 2000 + 2000
            if self._day_first is None and first != second:
                raise ValueError("it may have the day or the month first; pass --day-first or --month-first")
            return _checked(year, second, first) if self._day_first else _checked(year, first, second)
        if _SPREADSHEET_DAY.fullmatch(text):
            return _SPREADSHEET_ZERO + timedelta(days=int(text))
        words = " ".join(re.findall(r"\w+", text))
        for form in _WITH_MONTH_NAME:
            with suppress(ValueError):
                return _checked(*datetime.strptime(words, form).timetuple()[:3])
        raise ValueError("it is no date; write one such as 2026-06-01, and export the bill by day")


def day_in(zone: tzinfo, start: datetime, end: datetime | None = None) -> date:
    """The one day in which a line's period lies. A time with no zone is in the bill's."""
    day = _local(start, zone).date()
    if end is not None and end != start and (_local(end, zone) - timedelta(seconds=1)).date() != day:
        raise ValueError(f"its period does not lie within one day in {zone}; export the bill by day, or pass its --tz")
    return day


def _local(moment: datetime, zone: tzinfo) -> datetime:
    return moment.astimezone(zone) if moment.tzinfo else moment


def _split(cell: str) -> tuple[str, re.Match[str] | None]:
    text = " ".join(unicodedata.normalize("NFKC", cell).upper().split()).removeprefix("'")
    clock = _CLOCK.search(text)
    return (text[: clock.start()] if clock else text), clock


def _order_shown_by(text: str) -> bool | None:
    found = _YEAR_LAST.fullmatch(text)
    if not found:
        return None
    if int(found[3]) > _MONTHS:
        return False
    return True if int(found[1]) > _MONTHS or found[2] == "." else None


def _time(clock: re.Match[str]) -> time:
    hour = int(clock["hour"])
    if clock["half"]:
        hour = hour % 12 + (12 if clock["half"] == "PM" else 0)
    offset = re.sub("UTC|GMT", "Z", clock["offset"] or "")
    return time.fromisoformat(f"{hour:02}{clock['rest']}{offset}")


def _checked(year: int, month: int, day: int) -> date:
    if year in _YEARS:
        with suppress(ValueError):
            return date(year, month, day)
    raise ValueError("there is no such day; write all dates one way, such as 2026-06-01")
