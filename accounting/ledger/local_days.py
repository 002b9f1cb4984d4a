"""Days in a time zone, which may have 23 or 25 hours, and no midnight or two.

Results are in UTC. Python adds to a local time by the clock on the wall, so sums on one go wrong when clocks change.
"""

from datetime import UTC, datetime, time, timedelta, tzinfo


def start_of_day(moment: datetime, zone: tzinfo, days_before: int = 0) -> datetime:
    """The first instant of the moment's local day, or of an earlier day."""
    day = moment.astimezone(zone).date() - timedelta(days=days_before)
    return datetime.combine(day, time(), zone).astimezone(UTC)


def same_time_earlier(moment: datetime, zone: tzinfo, days: int) -> datetime:
    """The same time of day, so many local days before."""
    if moment == start_of_day(moment, zone):
        return start_of_day(moment, zone, days)
    return (moment.astimezone(zone) - timedelta(days=days)).astimezone(UTC)
