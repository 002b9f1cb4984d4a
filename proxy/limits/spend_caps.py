"""Reserves a call's likely upper cost under each cap before it is forwarded."""

import asyncio
import logging
import queue
import threading
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future

import msgspec

from tallygate.accounting import money
from tallygate.accounting.database.interface import Database, DatabaseUnavailable, RowRefused
from tallygate.accounting.ledger import cap_store
from tallygate.accounting.ledger.cap_store import Account, Claim, Standing
from tallygate.accounting.prices.pricing import Pricer
from tallygate.accounting.reports import figures
from tallygate.accounting.settings import Cap
from tallygate.accounting.storable import label
from tallygate.proxy.context.check import ContextBudget
from tallygate.proxy.exchange import Exchange
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.settings import CapCheckSettings
from tallygate.proxy.wire_json import as_count

# Long enough for calls that have just ended to be booked, and their holds released.
_SECOND_LOOK_SECONDS = 0.12
_NO_RETRY = {"x-should-retry": "false"}
log = logging.getLogger(__name__)


class _Reserver:
    """One thread takes all the waiting claims in one transaction."""

    def __init__(self, database: Database, wait: float) -> None:
        self._database = database
        self._wait = wait
        self._waiting: queue.Queue[tuple[Claim, Future[list[Standing] | None]]] = queue.Queue(20_000)
        threading.Thread(target=self._run, name="caps", daemon=True).start()

    async def reserve(self, claim: Claim) -> list[Standing] | None:
        """None if the database gave no answer in time."""
        answer: Future[list[Standing] | None] = Future()
        try:
            self._waiting.put_nowait((claim, answer))
            async with asyncio.timeout(self._wait):
                return await asyncio.wrap_future(answer)
        except (TimeoutError, queue.Full):
            return None

    def _run(self) -> None:
        while True:
            taken = [self._waiting.get(), *(self._waiting.get() for _ in range(self._waiting.qsize()))]
            if batch := [(claim, answer) for claim, answer in taken if answer.set_running_or_notify_cancel()]:
                standings = self._reserve([claim for claim, _ in batch])
                for place, (_, answer) in enumerate(batch):
                    answer.set_result(standings[place] if standings else None)

    def _reserve(self, claims: list[Claim]) -> list[list[Standing]] | None:
        for _ in range(2):  # the first try may only find that the connection has died
            try:
                return cap_store.reserve(self._database, claims, self._wait / 2)
            except (DatabaseUnavailable, RowRefused):
                continue
        return None


class SpendCaps:
    def __init__(
        self,
        caps: Sequence[Cap],
        settings: CapCheckSettings,
        assumed_output: int,
        database: Database,
        pricer: Pricer,
        budget: ContextBudget,
    ) -> None:
        cap_store.register(database, caps)
        self.events: Counter[tuple[str, str]] = Counter()
        """By cap, and `warning`, `refused` or `unchecked`."""
        self._caps = caps
        self._next_outage_warning = 0.0
        self._settings = settings
        self._assumed_output = assumed_output
        self._pricer = pricer
        self._budget = budget
        self._reserver = _Reserver(database, settings.wait)
        self._warned: set[tuple[Cap, Account]] = set()

    async def hold(self, exchange: Exchange) -> None:
        call = exchange.call
        accounts = [
            (cap, Account.of(cap.scope, call.started_at, cap.currency, call.key, call.user, call.tags))
            for cap in self._caps
        ]
        accounts = [(cap, account) for cap, account in accounts if cap.only in (None, account.who)]
        if (
            not accounts
            or not call.billable
            or (picos := await self._upper_cost(exchange, [cap for cap, _ in accounts])) is None
        ):
            return None
        claim = Claim(call.id, picos, accounts)
        standings = await self._reserver.reserve(claim)
        if standings and _only_holds_are_in_the_way(standings, picos):
            await asyncio.sleep(_SECOND_LOOK_SECONDS)
            standings = await self._reserver.reserve(claim) or standings
        if standings is None:
            return self._without_database(exchange, claim)
        if full := next((standing for standing in standings if not standing.has_room_for(picos)), None):
            self.events[full.cap.words, "refused"] += 1
            raise _over(full, picos)
        for standing, which in zip(standings, accounts, strict=True):
            self._warn_if_near(standing, which, picos)
        return None

    async def _upper_cost(self, exchange: Exchange, caps: Sequence[Cap]) -> int | None:
        """None for a free model."""
        body, dialect = exchange.body or {}, exchange.dialect
        call = msgspec.structs.replace(exchange.call, service_tier=label(body.get("service_tier")))
        rates = self._pricer.rates(call, 0)
        if rates and not any(rate.each for rate in rates.by_unit.values()):
            return None
        if call.request_model is None and not dialect.prompt_field:
            raise _cannot_cap("this endpoint's cost cannot be known beforehand; call the provider directly for it")
        if "request_unreadable" in call.flags or call.request_model is None:
            raise _cannot_cap("its body names no model that can be read; send JSON with a `model`")
        prompt = call.counted_prompt_tokens or 0
        if dialect.prompt_field and not prompt:
            prompt = await exchange.compute(lambda: self._budget.measure(exchange).total)
        bound = self._pricer.upper_bound(call, prompt, self._most_output(exchange))
        if bound is None and rates and not dialect.prompt_field and not {"input", "output"} <= rates.by_unit.keys():
            bound = money.ZERO, rates.currency  # priced by a unit that a request does not show, such as seconds
        if bound is None:
            raise _cannot_cap(f"{call.request_model} has no price; give it one under `models` in the config")
        if other := next((cap for cap in caps if cap.currency != bound[1]), None):
            raise _cannot_cap(
                f"{call.request_model} is priced in {bound[1]}; price it in {other.currency}, as the cap is"
            )
        # Never nothing, so that a full cap stops it.
        return max(1, money.to_picos(bound[0]))

    def _most_output(self, exchange: Exchange) -> int:
        body, dialect = exchange.body or {}, exchange.dialect
        if dialect.name == "embeddings":
            return 0
        # Where a request has two caps, servers differ in which they honour.
        each = max((as_count(body.get(name)) or 0 for name in dialect.output_cap_fields), default=0)
        choices = max(1, *(as_count(body.get(name)) or 0 for name in ("n", "best_of")))
        prompts = len(exchange.prompt.inputs) if dialect.name == "completions" else 1
        return (each or self._assumed_output) * choices * max(1, prompts)

    def _without_database(self, exchange: Exchange, claim: Claim) -> None:
        self.events.update((cap.words, "unchecked") for cap, _ in claim.caps)
        if time.monotonic() >= self._next_outage_warning:
            self._next_outage_warning = time.monotonic() + 60
            log.warning(
                "the database is not answering in time to check caps; on_outage is %s", self._settings.on_outage
            )
        if self._settings.on_outage == "refuse":
            raise Refusal(
                503, "caps_unavailable", "Tallygate cannot reach its database to check the spend caps; try again."
            )
        exchange.call.flag("cap_unchecked")

    def _warn_if_near(self, standing: Standing, which: tuple[Cap, Account], picos: int) -> None:
        cap, used = standing.cap, standing.spent + standing.held + picos
        if used >= cap.warn_at * money.to_picos(cap.amount) and which not in self._warned:
            if len(self._warned) > 100_000:
                self._warned.clear()
            self._warned.add(which)
            self.events[cap.words, "warning"] += 1
            who = f" for {standing.who!r}" if standing.who else ""
            log.warning(
                "the cap of %s%s is %s used, holds included",
                cap.words,
                who,
                figures.share(used / money.to_picos(cap.amount)),
            )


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
