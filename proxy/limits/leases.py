"""The allowances that this process has leased under spend caps, from which calls take their holds in memory.

Far from a cap a hold is rough: it takes each byte of the request for a token. A busy account's calls take theirs from
its lease, and a quiet one's from the database. A call that finds these in its way recalls them: every process then
gives its lease back, and counts the prompts of its calls under way.
"""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from msgspec import Struct

from tallygate.accounting import money
from tallygate.accounting.call import Call
from tallygate.accounting.database.interface import Database, DatabaseUnavailable, RowRefused
from tallygate.accounting.journal.writer import Hold
from tallygate.accounting.ledger import hold_release, hold_store
from tallygate.accounting.ledger.cap_store import Account
from tallygate.accounting.ledger.forgotten import NoticeStore
from tallygate.accounting.ledger.hold_store import LeasedHold, LeaseRequest

_SECONDS_BETWEEN_RENEWALS = 0.25
_SECONDS_BETWEEN_HURRIED_RENEWALS = 0.03
# An allowance is used only so long after the database was asked for it. Then an outage is an outage.
_GOOD_FOR_SECONDS = 1
_DATABASE_WAIT_SECONDS = 1
# An account is busy with so many calls between two renewals, and stays so for a while.
_BUSY_CALLS = 5
_BUSY_SECONDS = 5
_RENEWALS_TO_LEASE_FOR = 4
_MOST_LEASES = 200
_MOST_WATCHED = 10_000
_HURRY_SECONDS = 5
_SECONDS_TO_BE_BOOKED = 5
_PICOS_IN_ONE = 1e12


class Ticket(Struct):
    """A call's rough hold."""

    call_id: str
    picos: int
    estimate: int
    ceilings: Mapping[Account, int]
    """Its accounts, and how far rough holds may fill each."""
    hold: Hold
    """The estimate, as the journal takes it."""
    count: Callable[[], int] | None
    """Works out the exact hold. None once the call has ended, so that its prompt is let go."""
    leases: "Leases"
    is_leased: bool = False
    taken_at: float = 0

    def end(self, call: Call) -> Hold | None:
        """What the call must go on holding once it is booked, if anything."""
        count, self.count = self.count, None
        if count is None or not (self.leases.under_way.pop(self.call_id, None) or self.is_leased):
            return None
        if call.cost is not None and float(call.cost) * _PICOS_IN_ONE > self.picos:
            self.leases.note_overshoot(self, money.to_picos(call.cost))
        if hold_release.is_wholly_known(call):
            return None
        return Hold(money.from_picos(count()), self.hold.currency, self.hold.scopes)


class _Lease(Struct, gc=False):
    """One account's allowance, and the demand for it since the last renewal."""

    ceiling: int
    left: int = 0
    calls: int = 0
    asked: int = 0
    wanted: int = 0
    """The allowance to ask for."""
    busy_until: float = 0


class Leases:
    def __init__(self, database: Database, owner: str, set_eager: Callable[[bool], None]) -> None:
        """`set_eager` is told whether calls should be booked without delay."""
        self.under_way: dict[str, Ticket] = {}
        """The calls whose holds are still rough."""
        self._database = database
        self._owner = owner
        self._set_eager = set_eager
        self._mutex = threading.Lock()
        self._leases: dict[Account, _Lease] = {}
        self._covered: dict[str, Ticket] = {}
        """The holds that count only as part of a lease."""
        self._good_until = 0.0
        self._hurry_until = 0.0
        self._has_rows = False
        """Whether the database may have leases of this process."""
        self._last_notice = ""
        self._is_short = threading.Event()
        """A busy account has used up its allowance, so the next renewal should not wait."""

    def take(self, ticket: Ticket) -> bool:
        """From the lease of each of its accounts, or from none."""
        picos, now, leases = ticket.picos, time.monotonic(), []
        with self._mutex:
            fits = now < self._good_until
            for account, ceiling in ticket.ceilings.items():
                lease = self._leases.get(account)
                if lease is None:
                    if len(self._leases) >= _MOST_WATCHED:
                        return False
                    lease = self._leases[account] = _Lease(ceiling)
                elif lease.ceiling != ceiling:  # the config has changed
                    lease.ceiling, lease.left = ceiling, 0
                lease.calls += 1
                lease.asked += picos
                if lease.left < picos:
                    fits = False
                    if lease.calls >= _BUSY_CALLS and now >= self._hurry_until:
                        self._is_short.set()
                leases.append(lease)
            if fits:
                for lease in leases:
                    lease.left -= picos
                ticket.is_leased, ticket.taken_at = True, now
                self._covered[ticket.call_id] = self.under_way[ticket.call_id] = ticket
        return fits

    def note_overshoot(self, ticket: Ticket, cost: int) -> None:
        """A call that cost more than its hold uses up as much more of the allowance."""
        with self._mutex:
            for account in ticket.ceilings.keys() & self._leases.keys():
                self._leases[account].left -= cost - ticket.picos
            ticket.picos = cost
        self.hurry()

    def hurry(self) -> None:
        """Near a cap, what calls really cost must be known soon."""
        self._hurry_until = time.monotonic() + _HURRY_SECONDS
        self._set_eager(True)

    def run(self, stopping: threading.Event) -> None:
        while not stopping.wait(_SECONDS_BETWEEN_HURRIED_RENEWALS):
            self._is_short.clear()
            is_recalled = False
            with suppress(DatabaseUnavailable, RowRefused):
                is_recalled = self.renew()
            self._set_eager(time.monotonic() < self._hurry_until)
            if not is_recalled:
                self._is_short.wait(_SECONDS_BETWEEN_RENEWALS - _SECONDS_BETWEEN_HURRIED_RENEWALS)

    def renew(self) -> bool:
        """Returns whether anything of this process's has been recalled."""
        if not (self._leases or self.under_way or self._has_rows):
            return False
        self._end_if_anyone_is_forgotten()
        asked_at = time.monotonic()
        with self._mutex:
            requests = self._requests(asked_at)
            covered = self._covered.copy()
        if requests or self._has_rows:
            self._has_rows = True
            overdue = asked_at - _SECONDS_TO_BE_BOOKED
            taken = {
                call_id: LeasedHold(
                    each.picos, each.estimate, each.ceilings, bool(each.count) or each.taken_at < overdue
                )
                for call_id, each in covered.items()
            }
            allowances, still_covered = hold_store.renew(
                self._database, self._owner, requests, taken, _DATABASE_WAIT_SECONDS
            )
            self._has_rows = bool(requests)
            with self._mutex:
                for call_id in covered.keys() - still_covered:
                    del self._covered[call_id]
                self._allow(requests, allowances)
                self._good_until = asked_at + _GOOD_FOR_SECONDS
        return self._answer_recalls(requests)

    def _end_if_anyone_is_forgotten(self) -> None:
        """Renewing a lease would write its user's name again. Accounts that are still busy soon get new ones."""
        last_notice = NoticeStore(self._database).last_given_at()
        if last_notice > self._last_notice:
            self._last_notice = last_notice
            with self._mutex:
                for lease in self._leases.values():
                    lease.calls = lease.busy_until = 0

    def _requests(self, now: float) -> dict[Account, LeaseRequest]:
        """Also forgets the accounts that need no lease."""
        in_use = {account for ticket in self._covered.values() for account in ticket.ceilings}
        requests: dict[Account, LeaseRequest] = {}
        for account, lease in list(self._leases.items()):
            if now >= self._good_until:
                lease.left = 0
            if lease.calls >= _BUSY_CALLS and (lease.wanted or len(requests) < _MOST_LEASES):
                lease.busy_until = now + _BUSY_SECONDS
                # It shrinks slowly, as calls come in bursts.
                lease.wanted = max(lease.asked * _RENEWALS_TO_LEASE_FOR, lease.wanted * 9 // 10)
            elif now >= lease.busy_until:
                lease.wanted = lease.left = 0
            lease.calls = lease.asked = 0
            if lease.wanted or account in in_use:
                requests[account] = LeaseRequest(lease.wanted, lease.ceiling, lease.left)
            else:
                del self._leases[account]
        return requests

    def _allow(self, requests: Mapping[Account, LeaseRequest], allowances: Mapping[Account, int]) -> None:
        for account, request in requests.items():
            lease = self._leases[account]
            if lease.ceiling == request.ceiling:
                taken_meanwhile = request.left - lease.left
                lease.left = max(0, allowances[account] - taken_meanwhile)

    def _answer_recalls(self, requests: Mapping[Account, LeaseRequest]) -> bool:
        recalled = hold_store.recalled(self._database)
        if not recalled:
            return False
        self.hurry()
        exact = {}
        for ticket in self.under_way.copy().values():
            count = ticket.count
            # One that a lease still covers gets its row at the next renewal.
            if count and ticket.call_id not in self._covered and not recalled.isdisjoint(ticket.ceilings):
                exact[ticket.call_id] = count()
        if exact:
            hold_store.make_exact(self._database, exact, _DATABASE_WAIT_SECONDS)
        for call_id in exact:
            self.under_way.pop(call_id, None)
        return bool(exact) or not recalled.isdisjoint(requests)
