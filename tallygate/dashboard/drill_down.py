"""Links from a figure to the calls that it was worked out from."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from tallygate.accounting.ledger.selection import PERIOD_FORMATS, Selection
from tallygate.accounting.ledger.selection_text import spell_filter
from tallygate.dashboard.address import Address
from tallygate.dashboard.visit import Visit

# Of one dimension in a link. A page takes only so many filters.
MOST_VALUES = 20
_LENGTHS = {"minute": timedelta(minutes=1), "hour": timedelta(hours=1), "day": timedelta(1), "month": timedelta(31)}


def exactly(dimension: str) -> str:
    """The filter that finds a row's own calls. One on `model` would also find those that only asked for that name."""
    return "booked_model" if dimension == "model" else dimension


def narrowed(selection: Selection, dimension: str, *values: str | None) -> Selection:
    """Only those of its calls that have one of these values. None stands for the calls that have none."""
    names = [value or "" for value in values]
    filters = selection.filters | {dimension: names}
    wanted = selection.filters.get("model")
    if dimension == "model" and wanted and not set(names) & set(wanted):
        # These models are here only because they answered to a name that the filter wanted.
        filters.setdefault("request_model", wanted)
    return replace(selection, filters=filters)


def during(selection: Selection, unit: str, slot: str) -> Selection:
    """The part of the selection that is in a slot. Sums on a local time go by the clock on the wall, as slots do."""
    start = datetime.strptime(slot, PERIOD_FORMATS[unit]).replace(tzinfo=selection.zone)
    end = start + _LENGTHS[unit]
    if unit == "month":
        end = end.replace(day=1)
    since, until = start.astimezone(UTC), end.astimezone(UTC)
    return replace(selection, since=max(since, selection.since or since), until=min(until, selection.until or until))


def link(visit: Visit, selection: Selection, path: str = "/ui/calls", **options: str | None) -> str:
    """A page of just these calls. It keeps the period's name, if they are of the page's own period."""
    pairs = visit.address.but("where")
    pairs += [("where", spell_filter(name, value)) for name, values in selection.filters.items() for value in values]
    if (selection.since, selection.until) != (visit.selection.since, visit.selection.until):
        options |= {
            "period": None if selection.since or selection.until else "all",
            "since": _spelled(visit, selection.since),
            "until": _spelled(visit, selection.until),
        }
    return Address(path, tuple(pairs)).to(path, **options)


def _spelled(visit: Visit, moment: datetime | None) -> str | None:
    if moment is None:
        return None
    return moment.astimezone(visit.selection.zone).isoformat().replace("+00:00", "Z")
