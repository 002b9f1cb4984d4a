"""How full each cap's accounts are, and which are having their calls refused."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from tallygate.accounting import money
from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger import cap_store
from tallygate.accounting.ledger.cap_store import Standing
from tallygate.accounting.ledger.failure_search import OVER_A_CAP, REFUSED, FailureSearch, Refusals
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.ledger.task_accounts import applies_to
from tallygate.accounting.record import Record
from tallygate.accounting.settings import Cap
from tallygate.dashboard import drill_down
from tallygate.dashboard.panels import reasons
from tallygate.dashboard.tables import Table
from tallygate.dashboard.visit import Page, Visit

PAGE_SIZE = 200
# The overview has room for so many accounts, and for more if they are in trouble.
_USUALLY_SHOWN = 6
_MOST_SHOWN = 20
_RECENT = timedelta(hours=1)
_STATES = ("refusing calls", "full", "nearly full", "refused earlier", "open")
_FIELDS = (*cap_store.FIELDS, "state", "refused_calls", "last_refused_at")


class _Account(NamedTuple):
    standing: Standing
    state: str
    refusals: Refusals | None
    counted_since: datetime | None
    """Where the count of refusals starts, if that is later than the cap's period."""


def page(visit: Visit) -> Page:
    start = visit.address.get("skip") or "0"
    if not start.isdecimal() or len(start) > len(str(2**32)):
        raise UserError("`skip` is not a number of accounts; start again from the fullest")
    accounts, count = _accounts(visit, int(start) + PAGE_SIZE)
    return Page("caps.html", {"caps": _listing(visit, accounts, count, int(start), PAGE_SIZE)})


def panel(visit: Visit) -> dict[str, Any]:
    accounts, count = _accounts(visit, _MOST_SHOWN)
    in_trouble = sum(account.state != "open" for account in accounts)
    return _listing(visit, accounts, count, 0, min(max(_USUALLY_SHOWN, in_trouble), _MOST_SHOWN))


def table(visit: Visit) -> Table:
    accounts, _ = _accounts(visit, None)
    return Table("caps", _FIELDS, [_record(account) for account in accounts])


def _listing(visit: Visit, accounts: Sequence[_Account], count: int, start: int, size: int) -> dict[str, Any]:
    end = start + size
    records = [_record(account) | _links(visit, account) for account in accounts[start:end]]
    return {
        "table": Table("caps", _FIELDS, records),
        "count": count,
        "end": end,
        "refusing": sum(account.state == "refusing calls" for account in accounts),
        "more": max(0, count - end),
        "more_stopped": sum(account.state in ("refusing calls", "full") for account in accounts[end:]),
    }


def _accounts(visit: Visit, most: int | None) -> tuple[list[_Account], int]:
    """All those in trouble, the worst first, then at least the `most` fullest. With them, how many there are in all."""
    found = [_accounts_of(visit, cap, most) for cap in visit.config.caps]
    accounts = [account for of_cap, _ in found for account in of_cap]
    accounts.sort(key=lambda each: (_STATES.index(each.state), -each.standing.share, each.standing.who))
    return accounts, sum(count for _, count in found)


def _accounts_of(visit: Visit, cap: Cap, most: int | None) -> tuple[list[_Account], int]:
    limits = {f"tag:{name}": value for name, value in visit.viewer.tags.items()}
    # Any other account has calls that this viewer may not see.
    if limits and not (list(limits) == [cap.per] and applies_to(cap, limits[cap.per])):
        return [], 0
    search = FailureSearch(visit.database)
    period = Selection(cap_store.period_start(cap, visit.now))
    counted_since = None if visit.reads_all else search.reach(period, reasons.MOST_FAILURES)
    refused = search.refused_by(cap, counted_since or period.since)
    spent, held = cap_store.spent_and_held(visit.database, cap)
    # An account's very first call may be too large for it, and a cap under which nothing has happened is still shown.
    names = {*spent, *held, *(who for who in refused if applies_to(cap, who))} or {cap.only or ""}
    if limits:
        names = {limits[cap.per]}
    used = spent + held
    near = cap.warn_at * money.to_picos(cap.amount)
    # There may be very many, so no more is worked out for those that cannot be shown.
    fullest = sorted(sorted(names), key=lambda who: -used[who])
    standings = [
        Standing(cap, who, spent[who], held[who])
        for rank, who in enumerate(fullest)
        if most is None or rank < most or who in refused or used[who] >= near
    ]
    accounts = [
        _Account(each, _state(visit, each, refused.get(each.who)), refused.get(each.who), counted_since)
        for each in standings
    ]
    return accounts, len(names)


def _state(visit: Visit, standing: Standing, refusals: Refusals | None) -> str:
    """A call is refused by what it may cost, which can be long before the cap is spent."""
    is_near = standing.share >= standing.cap.warn_at
    if refusals:
        is_recent = visit.now - datetime.fromisoformat(refusals.last_at) < _RECENT
        return "refusing calls" if is_near or is_recent else "refused earlier"
    if standing.share >= 1:
        return "full"
    return "nearly full" if is_near else "open"


def _record(account: _Account) -> Record:
    calls, last_at = account.refusals or (0, None)
    return account.standing.record() | {"state": account.state, "refused_calls": calls, "last_refused_at": last_at}


def _links(visit: Visit, account: _Account) -> Record:
    cap = account.standing.cap
    filters = {cap.dimension: [account.standing.who]} if cap.dimension else {}
    calls = Selection(cap_store.period_start(cap, visit.now), filters=filters)
    over_a_cap = filters | {"outcome": [REFUSED], "error_code": [OVER_A_CAP]}
    refused = Selection(account.counted_since or calls.since, filters=over_a_cap)
    # Other caps may have refused this account's calls too. What follows the name tells it from a longer one.
    naming = f"cap of {cap.words}{' for' if account.standing.who else ':'}"
    return {
        "link": drill_down.link(visit, calls, sort="cost"),
        "refused_link": drill_down.link(visit, refused, error=naming),
        "counted_since": account.counted_since,
    }
