"""Reserves a call's likely upper cost under each cap before it is forwarded."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from tallygate.accounting import money
from tallygate.accounting.call import Call
from tallygate.accounting.ledger.cap_store import Account, Claim, Standing
from tallygate.accounting.prices.pricing import Pricer
from tallygate.accounting.reports import figures
from tallygate.accounting.settings import Cap
from tallygate.accounting.storable import label
from tallygate.proxy.context.check import ContextBudget
from tallygate.proxy.heavy_work import off_loop_if_large
from tallygate.proxy.limits.reserver import Reserver
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.settings import CapCheckSettings
from tallygate.proxy.upstream.attempt import Attempt

# Long enough for calls that have just ended to be booked, and their holds released.
_SECOND_LOOK_SECONDS = 0.12
_SECONDS_BETWEEN_OUTAGE_WARNINGS = 60
_MOST_WARNINGS_REMEMBERED = 100_000
_NO_RETRY = {"x-should-retry": "false"}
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
    assumed_output: int
    pricer: Pricer
    budget: ContextBudget
    reserver: Reserver
    events: CapEvents

    async def hold(self, call: Call, attempt: Attempt) -> bool:
        """Raises Refusal if the call does not fit under a cap. Returns False if the database did not answer."""
        accounts = self._accounts_of(call)
        if not accounts or not call.billable:
            return True
        picos = await self._upper_cost(call, attempt, [cap for cap, _ in accounts])
        if picos is None:
            return True
        claim = Claim(call.id, picos, accounts)
        standings = await self.reserver.reserve(claim, self.settings.wait)
        if standings and _only_holds_are_in_the_way(standings, picos):
            await asyncio.sleep(_SECOND_LOOK_SECONDS)
            standings = await self.reserver.reserve(claim, self.settings.wait) or standings
        if standings is None:
            return False
        for standing in standings:
            if not standing.has_room_for(picos):
                self.events.counts[standing.cap.words, "refused"] += 1
                raise _over(standing, picos)
        for standing, (_, account) in zip(standings, accounts, strict=True):
            self._warn_if_near(standing, account, picos)
        return True

    async def refuse_if_full(self, call: Call) -> None:
        """Holds nothing. It is for a connection, whose calls are each checked when they come."""
        accounts, rates = self._accounts_of(call), self.pricer.rates(call, 0)
        if not accounts or (rates and not any(rate.each for rate in rates.by_unit.values())):
            return
        for standing in await self.reserver.reserve(Claim(call.id, 0, accounts), self.settings.wait) or ():
            if not standing._replace(held=0).has_room_for(1):
                self.events.counts[standing.cap.words, "refused"] += 1
                raise _over(standing, 1)

    def let_pass_unchecked(self, call: Call) -> None:
        """For a call whose caps could not be checked, for whatever reason. Raises Refusal if the config says so."""
        events = self.events
        events.counts.update((cap.words, "unchecked") for cap, _ in self._accounts_of(call))
        if time.monotonic() >= events.next_outage_warning:
            events.next_outage_warning = time.monotonic() + _SECONDS_BETWEEN_OUTAGE_WARNINGS
            log.warning("the caps could not be checked in time; on_outage is %s", self.settings.on_outage)
        if self.settings.on_outage == "refuse":
            raise Refusal(503, "caps_unavailable", "Tallygate cannot check the spend caps just now; try again.")

    def _accounts_of(self, call: Call) -> list[tuple[Cap, Account]]:
        accounts = [
            (cap, Account.of(cap.scope, call.started_at, cap.currency, call.key, call.user, call.tags))
            for cap in self.caps
        ]
        return [(cap, account) for cap, account in accounts if cap.only in (None, account.who)]

    async def _upper_cost(self, call: Call, attempt: Attempt, caps: Sequence[Cap]) -> int | None:
        """In units of 1e-12. None for a free model."""
        request, model = attempt.request, call.request_model
        json, has_prompt = request.body.json or {}, request.dialect.prompt_field is not None
        call = msgspec.structs.replace(call, service_tier=label(json.get("service_tier")))
        rates = self.pricer.rates(call, 0)
        if rates and not any(rate.each for rate in rates.by_unit.values()):
            return None
        if model is None and not has_prompt:
            raise _cannot_cap("this endpoint's cost cannot be known beforehand; call the provider directly for it")
        if model is None or "request_unreadable" in call.flags:
            raise _cannot_cap("its body names no model that can be read; send JSON with a `model`")
        prompt_tokens = call.counted_prompt_tokens or 0
        if has_prompt and not prompt_tokens:
            size = await off_loop_if_large(len(request.body.raw), lambda: self.budget.measure(attempt.prompt, model))
            prompt_tokens = size.total
        bound = self.pricer.upper_bound(call, prompt_tokens, request.dialect.most_output(json, self.assumed_output))
        if bound is None and rates and not has_prompt and not {"input", "output"} <= rates.by_unit.keys():
            bound = money.ZERO, rates.currency  # priced by a unit that a request does not show, such as seconds
        if bound is None:
            raise _cannot_cap(f"{model} has no price; give it one under `models` in the config")
        amount, currency = bound
        for cap in caps:
            if cap.currency != currency:
                raise _cannot_cap(f"{model} is priced in {currency}; price it in {cap.currency}, as the cap is")
        # Never nothing, so that a full cap stops it.
        return max(1, attempt.least_hold, money.to_picos(amount))

    def _warn_if_near(self, standing: Standing, account: Account, picos: int) -> None:
        cap, warned = standing.cap, self.events.warned
        used = standing.spent + standing.held + picos
        amount = money.to_picos(cap.amount)
        if used < cap.warn_at * amount or (cap, account) in warned:
            return
        if len(warned) > _MOST_WARNINGS_REMEMBERED:
            warned.clear()
        warned.add((cap, account))
        self.events.counts[cap.words, "warning"] += 1
        who = f" for {standing.who!r}" if standing.who else ""
        log.warning("the cap of %s%s is %s used, holds included", cap.words, who, figures.share(used / amount))


def _only_holds_are_in_the_way(standings: Sequence[Standing], picos: int) -> bool:
    fits_now = all(standing.has_room_for(picos) for standing in standings)
    return not fits_now and all(standing._replace(held=0).has_room_for(picos) for standing in standings)


def _over(standing: Standing, picos: int) -> Refusal:
    spent, held, needed = (
        f"{money.from_picos(amount)} {standing.cap.currency}" for amount in (standing.spent, standing.held, picos)
    )
    who = f" for {standing.who!r}" if standing.who else ""
    message = (
        f"This call would pass Tallygate's cap of {standing.cap.words}{who}: {spent} is spent, {held} is held for "
        f"calls not yet settled, and it may cost {needed}. A lower output cap reserves less."
    )
    return Refusal(429, "insufficient_quota", message, headers=_NO_RETRY)


def _cannot_cap(cause_and_mend: str) -> Refusal:
    return Refusal(400, "cost_unknown", f"A spend cap applies to this call, and {cause_and_mend}.", headers=_NO_RETRY)
