"""Reserves a call's likely upper cost under each cap before it is forwarded."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from tallygate.accounting import money
from tallygate.accounting.call import Call
from tallygate.accounting.database.interface import DatabaseUnavailable
from tallygate.accounting.ledger.cap_store import Account, Standing
from tallygate.accounting.ledger.hold_store import SECONDS_TO_WRITE_OFF, Claim
from tallygate.accounting.ledger.task_accounts import applies_to
from tallygate.accounting.reports import figures
from tallygate.accounting.settings import Cap
from tallygate.proxy.limits.leases import Ticket
from tallygate.proxy.limits.reserver import Reserver
from tallygate.proxy.limits.rough_holds import RoughHolds
from tallygate.proxy.limits.task_finder import TaskFinder
from tallygate.proxy.limits.upper_cost import NO_RETRY, UpperCost, is_free
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.settings import CapCheckSettings
from tallygate.proxy.upstream.attempt import Attempt

# Long enough for calls that have just ended to be booked, and their holds released.
_SECOND_LOOK_SECONDS = 0.12
# Another process books less often until it has itself come near the cap.
_LOOKS_AT_HOLDS = 2
# A process may first have to load a vocabulary, or to book what an outage left in its journal.
_SECONDS_TO_ANSWER_RECALL = 5
_MOST_SECONDS_FOR_RECALL = SECONDS_TO_WRITE_OFF + _SECONDS_TO_ANSWER_RECALL
_SECONDS_BETWEEN_OUTAGE_WARNINGS = 60
_MOST_WARNINGS_REMEMBERED = 100_000
log = logging.getLogger(__name__)


@dataclass
class CapEvents:
    """What the caps have done in this process's life, under whichever config."""

    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By cap, and `warning`, `refused` or `unchecked`."""
    warned: set[tuple[Cap, Account]] = field(default_factory=set)
    next_outage_warning: float = 0


@dataclass(frozen=True)
class SpendCaps:
    caps: Sequence[Cap]
    settings: CapCheckSettings
    upper_cost: UpperCost
    rough_holds: RoughHolds
    reserver: Reserver
    events: CapEvents
    tasks: TaskFinder

    async def hold(self, call: Call, attempt: Attempt, ticket: Ticket | None) -> bool:
        """Raises Refusal if the call does not fit under a cap. Returns False if that could not be found out."""
        if ticket and self.rough_holds.may_claim(ticket):
            is_held = await self._hold_roughly(ticket, self._accounts_of(call))
            if is_held is None:
                return False
            if is_held:
                return True
        followed = None
        is_checked = True
        if call.task is None and call.billable and any(cap.per == "task" for cap in self.caps):
            try:
                followed = await self.tasks.find(attempt, self.settings.wait)
            except (TimeoutError, DatabaseUnavailable):
                is_checked = False
        return await self._hold(call, attempt, followed) and is_checked

    async def _hold(self, call: Call, attempt: Attempt, followed_task: str | None) -> bool:
        accounts = self._accounts_of(call, followed_task)
        if not accounts or not call.billable:
            return True
        picos = await self.upper_cost.of(call, attempt, [cap for cap, _ in accounts])
        if picos is None:
            return True
        standings = await self._reserve(Claim(call.id, picos, accounts, is_task_sure=followed_task is None))
        if standings is None:
            return False
        for standing in standings:
            if not standing.has_room_for(picos):
                self.events.counts[standing.cap.words, "refused"] += 1
                raise _over(standing, picos)
        for standing, (_, account) in zip(standings, accounts, strict=True):
            self._warn_if_near(standing, account, picos)
        is_unread_batch = attempt.request.incoming.route.path.batch_step and attempt.manifest is None
        return not is_unread_batch

    async def _hold_roughly(self, ticket: Ticket, accounts: Sequence[tuple[Cap, Account]]) -> bool | None:
        """False if the call is too near a cap for that. None if the database gave no answer."""
        claim = Claim(ticket.call_id, ticket.picos, accounts, estimate=ticket.estimate, ceilings=ticket.ceilings)
        standings = await self.reserver.reserve(claim, self.settings.wait)
        if standings is None:
            # The hold may be written all the same, and must then be made exact like any other.
            self.rough_holds.note_claimed(ticket, too_near=())
            return None
        pairs = zip(standings, accounts, strict=True)
        too_near = [account for standing, (_, account) in pairs if claim.is_too_near(standing, account)]
        self.rough_holds.note_claimed(ticket, too_near)
        return not too_near

    async def _reserve(self, claim: Claim) -> list[Standing] | None:
        """Looks again if only what is unsettled is in the way: briefly for holds, and until a recall has ended."""
        self.rough_holds.leases.hurry()
        standings = await self.reserver.reserve(claim, self.settings.wait)
        looks_at_holds, first_look = 0, time.monotonic()
        while standings and claim.is_only_blocked_by_unsettled(standings):
            waited = time.monotonic() - first_look
            if not all(each.has_room_for(claim.picos) or each.may_gain_room_for(claim.picos) for each in standings):
                looks_at_holds += 1
            if looks_at_holds > _LOOKS_AT_HOLDS or waited > _MOST_SECONDS_FOR_RECALL:
                break
            await asyncio.sleep(_SECOND_LOOK_SECONDS)
            claim = claim._replace(is_recall_overdue=waited > _SECONDS_TO_ANSWER_RECALL)
            later = await self.reserver.reserve(claim, self.settings.wait)
            if later is None:
                # A lease is no ground for a refusal, so this is an outage like any other.
                return None if claim.is_only_blocked_by_margins(standings) else standings
            standings = later
        return standings

    async def refuse_if_full(self, call: Call) -> None:
        """Holds nothing. It is for a connection, whose calls are each checked when they come."""
        accounts, rates = self._accounts_of(call), self.upper_cost.pricer.rates(call, 0)
        if not accounts or is_free(rates):
            return
        for standing in await self.reserver.reserve(Claim(call.id, 0, accounts), self.settings.wait) or ():
            if not standing.as_if_settled.has_room_for(1):
                self.events.counts[standing.cap.words, "refused"] += 1
                raise _over(standing, 1)

    def let_pass_unchecked(self, call: Call) -> None:
        """For a call whose caps could not be checked, for whatever reason. Raises Refusal if the config says so."""
        events = self.events
        events.counts.update((cap.words, "unchecked") for cap, _ in self._accounts_of(call))
        if time.monotonic() >= events.next_outage_warning:
            events.next_outage_warning = time.monotonic() + _SECONDS_BETWEEN_OUTAGE_WARNINGS
            log.warning("the caps could not be checked; on_outage is %s", self.settings.on_outage)
        if self.settings.on_outage == "refuse":
            raise Refusal(503, "caps_unavailable", "Tallygate cannot check the spend caps just now; try again.")

    def _accounts_of(self, call: Call, followed_task: str | None = None) -> list[tuple[Cap, Account]]:
        accounts = []
        for cap in self.caps:
            if not cap.is_by_task:
                accounts.append(
                    (cap, Account.of(cap.scope, call.started_at, cap.currency, call.key, call.user, call.tags))
                )
            elif cap.per == "task" or call.session:
                accounts.append(
                    (cap, Account.of_party(cap, call.started_at, call.task or followed_task or call.request))
                )
        return [(cap, account) for cap, account in accounts if applies_to(cap, account.who)]

    def _warn_if_near(self, standing: Standing, account: Account, picos: int) -> None:
        cap, warned = standing.cap, self.events.warned
        used = standing.spent + standing.held + picos
        amount = money.to_picos(cap.amount)
        if used < cap.warn_at * amount or (cap, account) in warned:
            return
        if len(warned) > _MOST_WARNINGS_REMEMBERED:
            warned.clear()
        warned.add((cap, account))
        self.rough_holds.forget_ceilings()
        self.events.counts[cap.words, "warning"] += 1
        who = f" for {standing.who!r}" if standing.who else ""
        log.warning("the cap of %s%s is %s used, holds included", cap.words, who, figures.share(used / amount))


def _over(standing: Standing, picos: int) -> Refusal:
    amounts = standing.spent, standing.held + standing.margin, picos
    spent, held, needed = (f"{money.from_picos(amount)} {standing.cap.currency}" for amount in amounts)
    who = f" for {standing.who!r}" if standing.who else ""
    message = (
        f"This call would pass Tallygate's cap of {standing.cap.words}{who}: {spent} is spent, {held} is held for "
        f"calls not yet settled, and it may cost {needed}. A lower output cap reserves less."
    )
    if standing.cap.is_by_task and standing.spent:
        message += f" This {standing.cap.per} is stopped; `tallygate tasks ID` shows what it did."
    return Refusal(429, "insufficient_quota", message, headers=NO_RETRY)
