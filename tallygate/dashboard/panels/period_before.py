"""Sets a period's spend against that of the period before."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from math import ceil

from tallygate.accounting.ledger.local_days import same_time_earlier, start_of_day
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.record import Record
from tallygate.accounting.reports import archive_gaps
from tallygate.accounting.reports.cost_report import cost_report
from tallygate.dashboard import drill_down, scope
from tallygate.dashboard.scope import Scope
from tallygate.dashboard.visit import Visit


def compared(visit: Visit, shown: Scope, totals: Sequence[Record]) -> list[Record]:
    """Each currency's total, with a `comparison` if the period has one before it that is whole and quick to sum."""
    earlier = None if shown.cut_at else _period_before(visit, shown.selection)
    if (
        earlier is None
        or scope.for_sums(visit, earlier, []).cut_at
        or archive_gaps.of_sums(visit.database, earlier, [])
    ):
        return [total | {"comparison": None} for total in totals]
    assert earlier.since and earlier.until
    totals_before = {total["currency"]: total for total in cost_report(visit.database, earlier, []).totals}
    found = []
    for total in totals:
        before = totals_before.get(total["currency"])
        calls = drill_down.narrowed(earlier, "currency", total["currency"]) if len(totals_before) > 1 else earlier
        comparison = {
            "before": before,
            "change": _change(total, before),
            "dates": _dates(visit, earlier.since, earlier.until),
            "link": drill_down.link(visit, calls, sort="cost"),
            # The books began partway through that period, so its total is too low to compare fairly.
            "is_partial": bool(visit.first_call_at and visit.first_call_at > earlier.since),
        }
        found.append(total | {"comparison": comparison})
    return found


def _period_before(visit: Visit, selection: Selection) -> Selection | None:
    start, zone = selection.since, selection.zone
    if not start or start >= visit.now:
        return None
    end = min(selection.until or visit.now, visit.now)
    if months := _calendar_months(visit, selection, start):
        return replace(selection, since=_months_earlier(start, zone, months), until=_months_earlier(end, zone, months))
    # As long, and whole days earlier, so that a morning is set against a morning. A period that begins with a local
    # day moves by local days, however long they are. Any other keeps its length.
    if start != start_of_day(start, zone):
        zone = UTC
    # Two times in one zone are subtracted as the clock on the wall shows them.
    days = ceil((end.astimezone(zone) - start.astimezone(zone)) / timedelta(days=1))
    return replace(selection, since=same_time_earlier(start, zone, days), until=same_time_earlier(end, zone, days))


def _calendar_months(visit: Visit, selection: Selection, start: datetime) -> int:
    """How many the period is made of, of which the last may be under way. 0 if it is not made of months."""
    zone, until = selection.zone, selection.until
    # On the first of a month, today has the same bounds as the month so far.
    is_by_day = (visit.period or visit.address.get("since") or "").strip().lower() in ("today", "yesterday")
    if is_by_day or not _begins_a_month(start, zone):
        return 0
    if until is None:
        return 1 if _month_number(start, zone) == _month_number(visit.now, zone) else 0
    return _month_number(until, zone) - _month_number(start, zone) if _begins_a_month(until, zone) else 0


def _begins_a_month(moment: datetime, zone: tzinfo) -> bool:
    return moment.astimezone(zone).day == 1 and moment == start_of_day(moment, zone)


def _month_number(moment: datetime, zone: tzinfo) -> int:
    local = moment.astimezone(zone)
    return local.year * 12 + local.month - 1


def _first_day(month_number: int) -> date:
    year, months_into_it = divmod(month_number, 12)
    return date(year, months_into_it + 1, 1)


def _months_earlier(moment: datetime, zone: tzinfo, months: int) -> datetime:
    """The same day and time of an earlier month, or that month's end if it has no such day."""
    local = moment.astimezone(zone)
    month = _month_number(moment, zone) - months
    same_time = datetime.combine(_first_day(month) + timedelta(days=local.day - 1), local.time(), zone)
    return min(same_time, datetime.combine(_first_day(month + 1), time(), zone)).astimezone(UTC)


def _dates(visit: Visit, since: datetime, until: datetime) -> str:
    """Whole days are named by the first and the last. Any other period has its times too."""
    day = "%b %d" if visit.clock(since, "%Y") == visit.clock(visit.now, "%Y") else "%b %d %Y"
    if all(moment == start_of_day(moment, visit.selection.zone) for moment in (since, until)):
        ends = [visit.clock(since, day), visit.clock(until - timedelta.resolution, day)]
    else:
        ends = [visit.clock(moment, f"{day} %H:%M") for moment in (since, until)]
    return " to ".join(dict.fromkeys(ends))


def _change(total: Record, before: Record | None) -> float | None:
    """As a share of the earlier cost. None if either cost is unknown, or the earlier one is 0."""
    earlier_cost = Decimal(before["cost"] or 0) if before else 0
    if total["cost"] is None or not earlier_cost:
        return None
    return float(Decimal(total["cost"]) / earlier_cost - 1)
