"""Reserves a call's likely upper cost under each cap before it is forwarded."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import ceil

import msgspec

from tallygate.accounting import money
from tallygate.accounting.call import Call
from tallygate.accounting.database.interface import DatabaseUnavailable
from tallygate.accounting.late_news import Manifest
from tallygate.accounting.ledger.cap_store import Account, Claim, Standing
from tallygate.accounting.ledger.task_accounts import applies_to
from tallygate.accounting.prices.billing_rules import BATCH_TIER
from tallygate.accounting.prices.pricing import Pricer
from tallygate.accounting.prices.rates import Rates
from tallygate.accounting.reports import figures
from tallygate.accounting.settings import Cap
from tallygate.accounting.storable import label
from tallygate.proxy.context.check import ContextBudget
from tallygate.proxy.heavy_work import off_loop_if_large
from tallygate.proxy.limits.reserver import Reserver
from tallygate.proxy.limits.task_finder import TaskFinder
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
    tasks: TaskFinder

    async def hold(self, call: Call, attempt: Attempt) -> bool:
        """Raises Refusal if the call does not fit under a cap. Returns False if that could not be found out."""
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
        picos = await self._upper_cost(call, attempt, [cap for cap, _ in accounts])
        if picos is None:
            return True
        claim = Claim(call.id, picos, accounts, is_task_sure=followed_task is None)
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
        is_unread_batch = attempt.request.incoming.route.path.batch_step and attempt.manifest is None
        return not is_unread_batch

    async def refuse_if_full(self, call: Call) -> None:
        """Holds nothing. It is for a connection, whose calls are each checked when they come."""
        accounts, rates = self._accounts_of(call), self.pricer.rates(call, 0)
        if not accounts or _is_free(rates):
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
                    (cap, Account.of_task(cap, call.started_at, call.task or followed_task or call.request))
                )
        return [(cap, account) for cap, account in accounts if applies_to(cap, account.who)]

    async def _upper_cost(self, call: Call, attempt: Attempt, caps: Sequence[Cap]) -> int | None:
        """In units of 1e-12. None for a free model."""
        request, model = attempt.request, call.request_model
        if request.incoming.route.path.batch_step:
            return self._upper_cost_of_batch(call, attempt.manifest, caps)
        json, has_prompt = request.body.json or {}, request.dialect.prompt_field is not None
        call = msgspec.structs.replace(call, service_tier=label(json.get("service_tier")))
        if _is_free(self.pricer.rates(call, 0)):
            return None
        if model is None and not has_prompt:
            raise _cannot_cap("this endpoint's cost cannot be known beforehand; call the provider directly for it")
        if model is None or "request_unreadable" in call.flags:
            raise _cannot_cap("its body names no model that can be read; send JSON with a `model`")
        prompt_tokens = call.counted_prompt_tokens or 0
        if has_prompt and not prompt_tokens:
            effort = self.budget.effort(len(request.body.raw), model)
            size = await off_loop_if_large(effort, lambda: self.budget.measure(attempt.prompt, model))
            prompt_tokens = size.total
        output_tokens = request.dialect.most_output(json, self.assumed_output)
        return max(attempt.least_hold, self._bound(call, prompt_tokens, output_tokens, has_prompt, caps))

    def _upper_cost_of_batch(self, call: Call, manifest: Manifest | None, caps: Sequence[Cap]) -> int | None:
        if manifest is None:
            return 1  # so that a full cap stops it
        picos = 0
        for requests in manifest.requests:
            model, lines = requests.model, requests.lines
            line = msgspec.structs.replace(
                call, model=model, request_model=model, endpoint=requests.endpoint, service_tier=BATCH_TIER
            )
            if _is_free(self.pricer.rates(line, 0)):
                continue
            if model is None:
                raise _cannot_cap("some of its lines name no model; give each a `model`")
            # By the mean line, as rates depend on the length of one prompt.
            prompt_tokens, output_tokens = ceil(requests.prompt_tokens / lines), ceil(requests.most_output / lines)
            picos += lines * self._bound(line, prompt_tokens, output_tokens, requests.has_prompt, caps)
        return picos or None

    def _bound(self, call: Call, prompt_tokens: int, output_tokens: int, has_prompt: bool, caps: Sequence[Cap]) -> int:
        model = call.request_model
        bound = self.pricer.upper_bound(call, prompt_tokens, output_tokens)
        rates = self.pricer.rates(call, 0) if bound is None else None
        if bound is None and rates and not has_prompt and not {"input", "output"} <= rates.by_unit.keys():
            bound = money.ZERO, rates.currency  # priced by a unit that a request does not show, such as seconds
        if bound is None:
            raise _cannot_cap(f"{model} has no price; give it one under `models` in the config")
        amount, currency = bound
        for cap in caps:
            if cap.currency != currency:
                raise _cannot_cap(f"{model} is priced in {currency}; price it in {cap.currency}, as the cap is")
        # Never nothing, so that a full cap stops it.
        return max(1, money.to_picos(amount))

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


def _is_free(rates: Rates | None) -> bool:
    return rates is not None and not any(rate.each for rate in rates.by_unit.values())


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
    if standing.cap.is_by_task and standing.spent:
        message += f" This {standing.cap.per} is stopped; `tallygate tasks ID` shows what it did."
    return Refusal(429, "insufficient_quota", message, headers=_NO_RETRY)


def _cannot_cap(cause_and_mend: str) -> Refusal:
    return Refusal(400, "cost_unknown", f"A spend cap applies to this call, and {cause_and_mend}.", headers=_NO_RETRY)
