"""Takes holds under spend caps, and leases allowances from which a process can take them without a write.

What counts against an account is what is spent, what is held, and what is leased. An amount moves only from a lease to
a hold, and from either to what is spent. So a reader that goes in that order may count a call twice, but misses none.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from tallygate.accounting import money, timestamps
from tallygate.accounting.call import start_of_id
from tallygate.accounting.database.interface import Database, Row
from tallygate.accounting.ledger import cap_store, hold_release
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.cap_store import ACCOUNT_COLUMNS, HOLD_COLUMNS, IS_ACCOUNT, Account, Standing
from tallygate.accounting.settings import Cap

# A lease or a rough hold of this age can be written off, once its process has failed to answer a recall. Age alone
# is not enough: after an outage every lease is old, and covers calls that are not yet booked.
SECONDS_TO_WRITE_OFF = 30
_SECONDS_TO_KEEP_DEAD_LEASES = 24 * 3600
_RECALL_SECONDS = 10
# A row with this owner is no lease. It asks every process to go exact on its account.
_RECALL = ""
_LEASE_COLUMNS = ("owner", *ACCOUNT_COLUMNS, "amount", "ends_at")
# One lease takes at most one part in so many of the room that is left.
_PARTS_OF_ROOM = 8


class Claim(NamedTuple):
    """A call's request to hold an amount under each cap that applies to it."""

    call_id: str
    picos: int
    caps: Sequence[tuple[Cap, Account]]
    is_task_sure: bool = True
    """If not, it holds nothing under the task: runs that began alike would crowd each other out."""
    estimate: int | None = None
    """Of a rough claim, whose prompt was not counted: what to hold in place of `picos` if its process dies."""
    ceilings: Mapping[Account, int] = {}
    """How far a rough claim may fill each account."""
    is_recall_overdue: bool = False
    """It has waited long enough for every living process to answer its recall."""

    def is_too_near(self, standing: Standing, account: Account) -> bool:
        """Whether this account needs an exact claim."""
        return standing.is_recalled or standing.taken + self.picos > self.ceilings[account]

    def fits(self, standings: Sequence[Standing]) -> bool:
        if self.estimate is None:
            return all(standing.has_room_for(self.picos) for standing in standings)
        return not any(map(self.is_too_near, standings, (account for _, account in self.caps)))

    def is_only_blocked_by_margins(self, standings: Sequence[Standing]) -> bool:
        return not self.fits(standings) and self.fits([standing._replace(margin=0) for standing in standings])

    def is_only_blocked_by_unsettled(self, standings: Sequence[Standing]) -> bool:
        return not self.fits(standings) and all(
            standing.as_if_settled.has_room_for(self.picos) for standing in standings
        )


class LeaseRequest(NamedTuple):
    """What a process asks of one account when it renews its leases."""

    wanted: int
    ceiling: int
    left: int
    """Of its last allowance. Calls go on taking from that while the database works."""


class LeasedHold(NamedTuple):
    """A hold that a process took from its leases."""

    picos: int
    estimate: int
    accounts: Collection[Account]
    needs_row: bool
    """If not, its call is about to be booked, and the leases cover it until then."""


def reserve(database: Database, claims: Sequence[Claim], wait: float) -> list[list[Standing]]:
    """Holds each claim that fits under all of its caps, in order. Returns how each one's accounts stood.

    A claim for nothing only looks. An exact one that leases or rough holds stand in the way of recalls them.
    """
    caps = {account: cap for claim in claims for cap, account in claim.caps}
    with database.shared_transaction(wait):
        _lock(database, caps)
        # A call that stopped waiting may be on the books by now, and then nothing would release its hold.
        booked = CallStore(database).already_booked([claim.call_id for claim in claims])
        for account in {account for claim in claims if claim.is_recall_overdue for _, account in claim.caps}:
            _write_off(database, account)
        present = {account: _standing(database, cap, account) for account, cap in caps.items()}
        standings_of_claims = []
        holds: list[Row] = []
        to_recall = set()
        for claim in claims:
            standings = [Standing(cap, *present[account][1:]) for cap, account in claim.caps]
            standings_of_claims.append(standings)
            if not claim.picos or claim.call_id in booked:
                continue
            if claim.fits(standings):
                holds += _hold(claim, present)
            elif claim.estimate is None and claim.is_only_blocked_by_unsettled(standings):
                pairs = zip(standings, claim.caps, strict=True)
                to_recall |= {account for standing, (_, account) in pairs if standing.may_gain_room_for(claim.picos)}
        database.insert("_cap_holds", HOLD_COLUMNS, holds)
        _write_leases(database, _RECALL, dict.fromkeys(to_recall, 0), _RECALL_SECONDS)
    return standings_of_claims


def renew(
    database: Database,
    owner: str,
    requests: Mapping[Account, LeaseRequest],
    taken: Mapping[str, LeasedHold],
    wait: float,
) -> tuple[dict[Account, int], set[str]]:
    """Puts new leases in place of the owner's old ones. `taken` has the holds that those cover, by their calls' ids.

    Returns each account's new allowance, and the calls that the new leases still cover.
    """
    with database.shared_transaction(wait):
        _lock(database, requests)
        unbooked = taken.keys() - CallStore(database).already_booked(list(taken))
        covered = dict.fromkeys(requests, 0)
        still_covered = set()
        holds: list[Row] = []
        for call_id in unbooked:
            picos, estimate, accounts, needs_row = taken[call_id]
            if needs_row:
                holds += _rows(call_id, accounts, picos, estimate)
                continue
            still_covered.add(call_id)
            for account in accounts:
                covered[account] += picos
        # The last renewal may have been committed though its answer never came.
        database.insert("_cap_holds", HOLD_COLUMNS, holds, "ON CONFLICT DO NOTHING")
        database.execute(
            "DELETE FROM _cap_leases WHERE owner = ? OR (owner = ? AND ends_at < ?) OR ends_at < ?",
            [owner, _RECALL, timestamps.now(), timestamps.now(-_SECONDS_TO_KEEP_DEAD_LEASES)],
        )
        allowances = {
            account: _allowance(database, account, requests[account], covered[account]) for account in covered
        }
        amounts = {account: covered[account] + max(allowances[account], requests[account].left) for account in covered}
        leases = {account: picos for account, picos in amounts.items() if picos}
        _write_leases(database, owner, leases, SECONDS_TO_WRITE_OFF)
    return allowances, still_covered


def recalled(database: Database) -> set[Account]:
    sql = f"SELECT {', '.join(ACCOUNT_COLUMNS)} FROM _cap_leases WHERE owner = ? AND ends_at >= ?"
    return {Account(*row) for row in database.query(sql, [_RECALL, timestamps.now()])}


def has_lease(database: Database, parties: Sequence[str]) -> bool:
    is_theirs, params = database.one_of("who", parties)
    return bool(database.query(f"SELECT 1 FROM _cap_leases WHERE owner <> ? AND {is_theirs}", [_RECALL, *params]))


def make_exact(database: Database, picos_by_call: Mapping[str, int], wait: float) -> None:
    """For the rough holds of this process's calls, once their prompts are counted."""
    with database.shared_transaction(wait):
        hold_release.lock_own_holds(database)
        for call_id in picos_by_call.keys() - CallStore(database).already_booked(list(picos_by_call)):
            amount = money.from_picos(picos_by_call[call_id])
            sql = "UPDATE _cap_holds SET amount = ?, reserved = ? WHERE call_id = ?"
            database.execute(sql, [amount, amount, call_id])


def give_back(database: Database, owner: str) -> None:
    """For a process that has ended, once all its calls are booked."""
    if database.query("SELECT 1 FROM _cap_leases WHERE owner = ? LIMIT 1", [owner]):
        with database.shared_transaction():
            database.execute("DELETE FROM _cap_leases WHERE owner = ?", [owner])


def _lock(database: Database, accounts: Iterable[Account]) -> None:
    # In two steps, so that whoever has an account's lock never waits for a bookkeeper.
    hold_release.lock_own_holds(database)
    database.lock(f"cap {account}" for account in accounts)


def _write_off(database: Database, account: Account) -> None:
    """Frees the old leases that no process has given back, and lowers old rough holds to their estimates."""
    database.execute(f"DELETE FROM _cap_leases WHERE {IS_ACCOUNT} AND ends_at < ?", [*account, timestamps.now()])
    begun_before = timestamps.now(-SECONDS_TO_WRITE_OFF)
    sql = f"SELECT call_id, amount, reserved FROM _cap_holds WHERE {IS_ACCOUNT} AND amount <> reserved"
    abandoned = [
        call_id
        for call_id, amount, reserved in database.query(sql, account)
        if money.to_picos(amount) > money.to_picos(reserved)
        and timestamps.from_micros(start_of_id(call_id)) < begun_before
    ]
    is_abandoned, params = database.one_of("call_id", abandoned)
    sql = f"UPDATE _cap_holds SET amount = reserved WHERE {IS_ACCOUNT} AND {is_abandoned}"
    database.execute(sql, [*account, *params])


def _hold(claim: Claim, present: dict[Account, Standing]) -> list[Row]:
    estimate = claim.picos if claim.estimate is None else claim.estimate
    # Two caps may share an account, which is held once.
    accounts = {account for cap, account in claim.caps if claim.is_task_sure or not cap.is_by_task}
    for account in accounts:
        before = present[account]
        present[account] = before._replace(held=before.held + estimate, margin=before.margin + claim.picos - estimate)
    return _rows(claim.call_id, accounts, claim.picos, estimate)


def _rows(call_id: str, accounts: Iterable[Account], picos: int, estimate: int) -> list[Row]:
    amounts = money.from_picos(picos), money.from_picos(estimate)
    return [(call_id, *account, *amounts) for account in accounts]


def _standing(database: Database, cap: Cap, account: Account) -> Standing:
    leased, is_recalled = _leased(database, account)
    held, margin = cap_store.held_and_margin(database, account)
    spent = cap_store.spent_by_task(database, account) if cap.is_by_task else cap_store.spent(database, account)
    return Standing(cap, account.who, spent, held, margin + leased, is_recalled)


def _allowance(database: Database, account: Account, request: LeaseRequest, covered: int) -> int:
    if not request.wanted:
        return 0
    leased, is_recalled = _leased(database, account)
    if is_recalled:
        return 0
    taken = leased + covered + sum(cap_store.held_and_margin(database, account)) + cap_store.spent(database, account)
    return max(0, min(request.wanted, (request.ceiling - taken) // _PARTS_OF_ROOM))


def _leased(database: Database, account: Account) -> tuple[int, bool]:
    """How much, and whether it has been recalled."""
    sql = f"SELECT owner, amount FROM _cap_leases WHERE {IS_ACCOUNT} AND (owner <> ? OR ends_at >= ?)"
    amounts: dict[str, str] = dict(database.query(sql, [*account, _RECALL, timestamps.now()]))
    return sum(map(money.to_picos, amounts.values())), _RECALL in amounts


def _write_leases(database: Database, owner: str, amounts: Mapping[Account, int], seconds: int) -> None:
    if amounts:
        ends_at = timestamps.now(seconds)
        rows = [(owner, *account, money.from_picos(picos), ends_at) for account, picos in amounts.items()]
        prolong = f"ON CONFLICT ({', '.join(ACCOUNT_COLUMNS)}, owner) DO UPDATE SET ends_at = excluded.ends_at"
        database.insert("_cap_leases", _LEASE_COLUMNS, rows, prolong)
