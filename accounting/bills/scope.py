"""Which of a bill's days, and whose calls, are compared."""

from collections import defaultdict
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta

from tallygate.accounting.bills.bill import Bill
from tallygate.accounting.bills.names import key_of
from tallygate.accounting.database.interface import Database
from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger import rollups
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.reports.archive_gaps import count_archived


def whole_days(selection: Selection) -> tuple[date | None, date | None]:
    """The first and the last day that the selection touches. A bill has no smaller unit."""
    first = selection.since and selection.since.astimezone(selection.zone).date()
    last = selection.until and (selection.until - timedelta.resolution).astimezone(selection.zone).date()
    return first, last


def period_of(bill: Bill, selection: Selection) -> tuple[date, date]:
    since, until = whole_days(selection)
    first, last = max(min(bill.days), since or date.min), min(max(bill.days), until or date.max)
    if first > last:
        raise UserError(f"{bill.source} runs from {min(bill.days)} to {max(bill.days)}; check --since and --until")
    return first, last


def after_archive(bill: Bill, database: Database, first: date, last: date) -> tuple[date, list[str]]:
    """The first day from which no call is archived, and a warning if that is a later one.

    Causes are found in the calls, so a day that lacks some would seem to have traffic that went round the proxy.
    """
    day = last
    while day >= first and not count_archived(database, calls_of(bill, day, day, Selection())):
        day -= timedelta(days=1)
    if day < first:
        return first, []
    advice = "`tallygate report --by day,model` still has their costs"
    if day == last:
        raise UserError(f"calls up to {day} are archived, so {bill.source} cannot be compared with them; {advice}")
    return day + timedelta(days=1), [f"The days up to {day} are left out, as their calls are archived; {advice}."]


def calls_of(bill: Bill, first: date, last: date, selection: Selection) -> Selection:
    since, until = (datetime.combine(day, time(), bill.zone) for day in (first, last + timedelta(days=1)))
    return replace(selection, since=since.astimezone(UTC), until=until.astimezone(UTC), zone=bill.zone)


def upstreams_of(bill: Bill, database: Database, calls: Selection) -> list[str]:
    """Those that --where names; else the one whose settings read it; else its provider's; else those of its models."""
    if "upstream" in calls.filters:
        return calls.filters["upstream"]
    if bill.upstream:
        return [bill.upstream]
    used = [key for key in rollups.sums(database, calls, ["upstream", "provider", "model"]) if key[0]]
    everyone = {upstream for upstream, _, _ in used if upstream}
    if bill.provider:
        if own := {upstream for upstream, provider, _ in used if upstream and provider == bill.provider}:
            return sorted(own)
        # Another provider's calls are surely not on this bill, even to the same models.
        used = [key for key in used if key[1] is None]

    families = {key_of(line.name).family for line in bill.charges if line.name}
    takers: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for upstream, provider, model in used:
        if upstream and model and key_of(model).family in families:
            takers[key_of(model).family][upstream] = provider or upstream
    for providers in takers.values():
        if len(set(providers.values())) > 1:
            raise _ambiguous(bill, sorted(providers))
    if takers:
        return sorted({upstream for providers in takers.values() for upstream in providers})
    if len(everyone) > 1 and not bill.provider:
        raise _ambiguous(bill, sorted(everyone))
    if bill.provider and families:
        return []
    return sorted({upstream for upstream, _, _ in used if upstream})


def _ambiguous(bill: Bill, upstreams: list[str]) -> UserError:
    names = " or ".join(upstreams)
    return UserError(f"{bill.source} may be the bill of {names}; say which with --where upstream=NAME, once for each")
