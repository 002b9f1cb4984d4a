"""Links from a figure to the calls that it was worked out from."""

from dataclasses import replace
from datetime import datetime

from tallygate.accounting.ledger.selection import Selection
from tallygate.dashboard.address import Address
from tallygate.dashboard.visit import Visit

# Of one dimension in a link. A page takes only so many filters.
MOST_VALUES = 20


def narrowed(selection: Selection, dimension: str, *values: str | None) -> Selection:
    """Only those of its calls that have one of these values. None stands for the calls that have none."""
    names = [value or "" for value in values]
    filters = selection.filters | {dimension: names}
    wanted = selection.filters.get("model")
    if dimension == "model" and wanted and not set(names) & set(wanted):
        # These models are here only because they answered to a name that the filter wanted.
        filters.setdefault("request_model", wanted)
    return replace(selection, filters=filters)


def link(visit: Visit, selection: Selection, path: str = "/ui/calls", **options: str | None) -> str:
    """A page of just these calls. It keeps the period's name, if they are of the page's own period."""
    pairs = visit.address.but("where")
    pairs += [("where", f"{name}={value}") for name, values in selection.filters.items() for value in values]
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
