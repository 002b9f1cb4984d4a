"""The last reconciliation of each provider's bill."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import msgspec

from tallygate.accounting.bills import store
from tallygate.accounting.bills.result import Reconciliation, Row
from tallygate.accounting.ledger import rollups
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.ledger.selection_text import parse_zone
from tallygate.accounting.record import Record
from tallygate.dashboard import drill_down
from tallygate.dashboard.tables import Table
from tallygate.dashboard.visit import Visit

_CAUSES = {
    "bypassed_proxy": "Calls that bypassed the proxy",
    "wrong_rate": "A wrong rate",
    "estimated_calls": "Calls with estimated usage",
    "unpriced_calls": "Calls with no price, or part of one",
    "unseen_charge": "A charge that no call shows",
    "incomplete_day": "A day that is not wholly billed yet",
    "not_on_bill": "Calls that are not on the bill",
    "other_day": "Billed on another day",
    "other_currency": "Billed in another currency",
    "cents": "A bill in cents",
    "rounding": "The bill's rounding",
    "unknown": "No cause was found",
}


def last(visit: Visit) -> list[Record]:
    return [
        {
            "result": result,
            "link": drill_down.link(visit, _calls(result, result.first_day, result.last_day, result.upstreams)),
            "causes": _causes(visit, result),
        }
        for result in _visible(visit)
    ]


def table(visit: Visit) -> Table:
    records = [{"source": each.source} | msgspec.structs.asdict(row) for each in _visible(visit) for row in each.rows]
    return Table("bills", ("source", *Row.__struct_fields__), records)


def _visible(visit: Visit) -> list[Reconciliation]:
    """A bill is for every team's calls."""
    return [] if visit.viewer.tags else store.last(visit.database)


def _causes(visit: Visit, result: Reconciliation) -> list[Record]:
    """What each cause comes to, the largest first, and the row in which it is largest."""
    by_cause: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in result.rows:
        if row.cause:
            by_cause[row.cause, row.currency].append(row)
    causes: list[Record] = []
    for (cause, currency), rows in by_cause.items():
        largest = max(rows, key=lambda row: abs(Decimal(row.difference)))
        causes.append(
            {
                "words": _CAUSES.get(cause, cause),
                "difference": sum(Decimal(row.difference) for row in rows),
                "currency": currency,
                "days": len({row.day for row in rows}),
                "largest": largest,
                "link": _link(visit, result, largest),
            }
        )
    return sorted(causes, key=lambda cause: (cause["currency"], -abs(cause["difference"])))


def _link(visit: Visit, result: Reconciliation, row: Row) -> str | None:
    if not row.calls:
        return None
    of_day = _calls(result, row.day, row.day, row.upstream.split(","))
    of_model = drill_down.narrowed(of_day, "model", row.model)
    # A row for several of the books' models goes by the bill's name, which no call may have.
    is_booked_name = row.model and rollups.count_calls(visit.database, of_model) >= row.calls
    return drill_down.link(visit, of_model if is_booked_name else of_day, sort="cost")


def _calls(result: Reconciliation, first_day: str, last_day: str, upstreams: Sequence[str]) -> Selection:
    zone = parse_zone(result.timezone)
    since, last_start = (datetime.combine(date.fromisoformat(day), time(), zone) for day in (first_day, last_day))
    return Selection(since, last_start + timedelta(days=1), {"upstream": list(upstreams)})
