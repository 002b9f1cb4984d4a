"""How full each cap's accounts are, and which are having their calls refused."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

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
    share: float
    state: str
    refusals: Refusals | None
    counted_since: datetime | None
    """Where the count of refusals starts, if that is later than the cap's period."""


def page(visit: Visit) -> Page:
    accounts = _accounts(visit)
    start = visit.address.get("skip") or "0"
    if not start.isdecimal() or len(start) > len(str(2**32)):
        raise UserError("`skip` is not a number of accounts; start again from the fullest")
    return Page("caps.html", {"caps": _listing(visit, accounts, int(start), PAGE_SIZE)})


def panel(visit: Visit) -> dict[str, Any]:
    accounts = _accounts(visit)
    in_trouble = sum(account.state != "open" for account in accounts)
    return _listing(visit, accounts, 0, min(max(_USUALLY_SHOWN, in_trouble), _MOST_SHOWN))


def table(visit: Visit) -> Table:
    return Table("caps", _FIELDS, [_record(account) for account in _accounts(visit)])


def _listing(visit: Visit, accounts: Sequence[_Account], start: int, size: int) -> dict[str, Any]:
    end = start + size
    records = [_record(account) | _links(visit, account) for account in accounts[start:end]]
    return {
        "table": Table("caps", _FIELDS, records),
        "count": len(accounts),
        "end": end,
        "refusing": sum(account.state == "refusing calls" for account in accounts),
        "more": len(accounts[end:]),
        "more_stopped": sum(account.state in ("refusing calls", "full") for account in accounts[end:]),
    }


def _accounts(visit: Visit) -> list[_Account]:
    """Those in the most trouble first."""
    accounts = [account for cap in visit.config.caps for account in _accounts_of(visit, cap)]
    return sorted(accounts, key=lambda each: (_STATES.index(each.state), -each.share, each.standing.who))


def _accounts_of(visit: Visit, cap: Cap) -> Iterator[_Account]:
    limits = {f"tag:{name}": value for name, value in visit.viewer.tags.items()}
    # Any other account has calls that this viewer may not see.
    if limits and list(limits) != [cap.per]:
        return
    search = FailureSearch(visit.database)
    period = Selection(cap_store.period_start(cap, visit.now))
    counted_since = None if visit.reads_all else search.reach(period, reasons.MOST_FAILURES)
    refused = search.refused_by(cap, counted_since or period.since)
    standings = cap_store.standings(visit.database, cap)
    # An account's very first call may be too large for it.
    names = {*standings, *(who for who in (*refused, *limits.values()) if applies_to(cap, who))}
    # A cap under which nothing has happened is still shown.
    for who in names or {cap.only or ""}:
        if not limits or who == limits[cap.per]:
            standing = standings.get(who) or Standing(cap, who, 0, 0)
            share, refusals = standing.share, refused.get(who)
            yield _Account(standing, share, _state(visit, cap, share, refusals), refusals, counted_since)


def _state(visit: Visit, cap: Cap, share: float, refusals: Refusals | None) -> str:
    """A call is refused by what it may cost, which can be long before the cap is spent."""
    is_near = share >= cap.warn_at
    if refusals:
        is_recent = visit.now - datetime.fromisoformat(refusals.last_at) < _RECENT
        return "refusing calls" if is_near or is_recent else "refused earlier"
    if share >= 1:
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
    return {
        "link": drill_down.link(visit, calls, sort="cost"),
        "refused_link": drill_down.link(visit, refused),
        "counted_since": account.counted_since,
    }
