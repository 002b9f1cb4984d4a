"""The way of every call: its stages, in order, from its arrival to its reply. `wind_up` has the ways to end it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from tallygate.accounting.call import Call
from tallygate.proxy.access.admission import Access, check_models
from tallygate.proxy.allowance import RateLimited
from tallygate.proxy.booking import Booker, Sampler
from tallygate.proxy.closing import open_call
from tallygate.proxy.context.check import ContextBudget
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.exchange import Body, Client, ClientGone, Incoming, Request
from tallygate.proxy.faults import Guard
from tallygate.proxy.front_door import attribution, intake
from tallygate.proxy.heavy_work import PIECE_BYTES, off_loop
from tallygate.proxy.late.batch_calls import BatchCalls
from tallygate.proxy.limits.rate_limits import RateLimits
from tallygate.proxy.limits.spend_caps import SpendCaps
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.settings import Limits
from tallygate.proxy.telemetry.spans import Spans
from tallygate.proxy.upstream import key_guard, routing
from tallygate.proxy.upstream.attempt import Attempt, Ending, Finished, Fit
from tallygate.proxy.upstream.cache import lookup, recorder
from tallygate.proxy.upstream.cache.store import AnswerStore
from tallygate.proxy.upstream.homes import Homes
from tallygate.proxy.upstream.itinerary import Itinerary, Stop
from tallygate.proxy.upstream.relay import Relay
from tallygate.proxy.upstream.resting import Resting
from tallygate.proxy.upstream.setbacks import setback_in
from tallygate.proxy.upstream.upstreams import Upstream, Upstreams
from tallygate.proxy.wind_up import Failure, WindUp


@dataclass(frozen=True)
class Pipeline:
    """The stages that one config gives. A request keeps the pipeline that it began with."""

    access: Access
    limits: Limits
    upstreams: Upstreams
    homes: Homes
    resting: Resting
    cache: AnswerStore | None
    budget: ContextBudget
    spans: Spans
    sampler: Sampler | None
    caps: SpendCaps | None
    rates: RateLimits | None
    batches: BatchCalls
    booker: Booker
    observers: Sequence[Callable[[Finished], None]]

    async def handle(self, incoming: Incoming, client: Client, upstream: Upstream | None = None) -> None:
        """The product's own calls name their `upstream`, which need not be one of the config's."""
        await Journey(self, incoming, client).run(upstream)


class Step(NamedTuple):
    """An attempt that is still to be made, after so many seconds."""

    stop: Stop
    fit: Fit
    wait: float = 0


class Journey(WindUp):
    """One request on its way. Each stage returns what it found, and only this class writes it down.

    A WebSocket's handshake and turns, in `sockets/`, are subclasses that use the same stages.
    """

    _chosen: Upstream
    """By the caller, or by routing. Only this one gets the caller's own key."""
    _itinerary: Itinerary | None = None

    def __init__(self, pipeline: Pipeline, incoming: Incoming, client: Client) -> None:
        super().__init__(Request(incoming), client, pipeline.booker, pipeline.spans, pipeline.observers)
        self._stages = pipeline

    async def run(self, upstream: Upstream | None) -> None:
        try:
            try:
                await self._serve(upstream)
            except (ClientGone, asyncio.CancelledError):
                raise
            except Exception as fault:  # ours, so neither the client nor the provider is to blame
                await self._own_up(fault)
        except ClientGone:
            await self._book(self._ending("client_left"))
        except asyncio.CancelledError:
            await self._book(self._ending(self._client.why_cancelled()))
            raise
        finally:
            self._observe()

    async def _serve(self, upstream: Upstream | None) -> None:
        try:
            await self._admit()
            await self._read()
            upstream = upstream or await routing.choose(self._request, self._stages.upstreams, self._stages.homes)
        except Refusal as refusal:
            await self._refuse(self._ending("rejected", refusal), refusal)
            return
        self._chosen = upstream
        if self._stages.cache and await self._answer_from_cache(self._stages.cache, upstream):
            return
        step: Step | None = await self._first_step(upstream)
        while step:
            step = await self._take(step)
            if step:
                await self._begin_next_attempt(step.wait)

    async def _admit(self) -> None:
        request, incoming = self._request, self._request.incoming
        if incoming.kind == "app":
            request.caller = await self._stages.access.identify(incoming)
            self._stages.access.admit(request.caller, incoming.headers)
        if incoming.route.climbs:
            raise Refusal(400, "invalid_path", "The path has a `..` segment, which Tallygate does not forward.")

    def _receive(self) -> Awaitable[bytes]:
        return self._client.read(self._stages.limits.body_bytes)

    async def _read(self) -> None:
        request, incoming, limits = self._request, self._request.incoming, self._stages.limits
        request.attribution = attribution.from_head(incoming, limits)
        raw = await self._receive()
        request.body = Body(raw)
        with Guard(self._attempt.faults, "reading"):
            if len(raw) <= PIECE_BYTES:
                request.body = intake.read_body(incoming, raw, limits)
            else:
                request.body = await off_loop(len(raw), lambda: intake.read_body(incoming, raw, limits))
            json = request.body.json
            if json is not None:
                request.annotations = intake.read_annotations(json)
                request.attribution = attribution.with_body(request, json, limits)
        if request.caller and request.caller.models:
            check_models(request.caller, request)

    async def _answer_from_cache(self, cache: AnswerStore, upstream: Upstream) -> bool:
        """Returns whether it could. If not, the provider's answer is recorded for the next time."""
        request, attempt, found = self._request, self._attempt, None
        with Guard(attempt.faults, "cache"):
            found = await lookup.look_up(attempt, upstream, cache)
        if found is None:
            return False
        if found.answer is None:
            self._client = recorder.Recorder(self._client, cache, found.key, lambda: self._finished)
            return False
        attempt.upstream, attempt.model = upstream, request.body.model
        self._begin_span()
        ending = Ending("answered", attempt.stopwatch.micros(), Reply(), 200, repeats=found.answer.original)
        await self._book(replace(ending, said_before=found.answer.said))
        await recorder.replay(found.answer, self._client, attempt.reply_headers | self._cost_header())
        return True

    async def _first_step(self, upstream: Upstream) -> Step:
        stages, request = self._stages, self._request
        # Judges and runs have their own retries, and must never be given another model's answer.
        if (upstream.settings.retry or upstream.settings.fallback) and request.incoming.kind == "app":
            self._itinerary = Itinerary(request, upstream, stages.upstreams, stages.resting)
            if step := await self._step_to_next_stop():
                return step
        stop = Stop(upstream, request.body.model)
        return Step(stop, await self._check_context(stop))

    async def _step_to_next_stop(self) -> Step | None:
        """A fallback whose window is too small is passed over: the app should hear of the provider's failure."""
        while self._itinerary and (stop := self._itinerary.next_stop()):
            fit = await self._check_context(stop)
            if not (stop.is_fallback and fit.refusal):
                return Step(stop, fit)
        return None

    async def _check_context(self, stop: Stop) -> Fit:
        with Guard(self._attempt.faults, "context_check"):
            return await self._stages.budget.check(self._request, stop.upstream, stop.model)
        return Fit()

    async def _take(self, step: Step) -> Step | None:
        """Makes one attempt. Returns the next step, or None when the client has had its reply."""
        try:
            await self._prepare(step)
        except Refusal as refusal:
            ending = self._ending("rejected", refusal)
            may_pass_elsewhere = step.stop.is_fallback and not isinstance(refusal, RateLimited)
            following = await self._step_to_next_stop() if may_pass_elsewhere else None
            if following:
                await self._book(replace(ending, is_retried=True))
            else:
                await self._refuse_attempt(ending, refusal)
            return following
        if self._request.incoming.route.path.batch_step:
            client = self._stages.batches.client_for(self._attempt, step.stop.upstream, self._client)
            async with aclosing(client):
                return await self._forward(step, client)
        return await self._forward(step, self._client)

    async def _prepare(self, step: Step) -> None:
        """All that must be settled about an attempt before it is sent."""
        stages, request, attempt = self._stages, self._request, self._attempt
        upstream, attempt.model, attempt.is_fallback = step.stop
        attempt.upstream, attempt.fit = upstream, step.fit
        attempt.is_borrowed = upstream is not self._chosen
        attempt.is_counted = self._itinerary is not None
        if attempt.is_borrowed:
            key_guard.check_held_key(upstream)
        else:
            key_guard.check(request, upstream)
        if attempt.fit.refusal:
            raise attempt.fit.refusal
        if request.incoming.route.path.batch_step:
            await stages.batches.prepare(attempt, upstream)
        self._begin_span()
        is_apps_question = request.incoming.kind == "app" and request.dialect.generates
        if stages.sampler and is_apps_question and request.body.json is not None:
            with Guard(attempt.faults, "sampling"):
                directive = request.incoming.headers.get("x-tallygate-evaluate")
                attempt.sampling = stages.sampler.choose(attempt.model, request.tags, directive)
        await self._open(None if upstream.is_users_app else stages.caps)

    async def _open(self, caps: SpendCaps | None) -> None:
        """Tells the journal of the attempt, and counts it under its rate limits and caps."""
        stages, attempt = self._stages, self._attempt
        attempt.opened = call = open_call(attempt)
        ticket = leased = None
        if caps:
            with Guard(attempt.faults, "cap_check"):
                ticket = caps.rough_holds.ticket_for(call, attempt)
        if ticket:
            attempt.end_hold = ticket.end
            leased = ticket.hold if ticket.is_leased else None
        # Before a hold is written, so that a crash leaves none without a call.
        await stages.booker.begin(call, leased)
        if stages.rates and not self._admission:
            await self._count_rates(stages.rates, call)
        if caps and not leased:
            is_checked = False
            with Guard(attempt.faults, "cap_check"):
                is_checked = await caps.hold(call, attempt, ticket)
            if not is_checked:
                caps.let_pass_unchecked(call)
                attempt.faults.append("cap_unchecked")

    async def _count_rates(self, rates: RateLimits, call: Call) -> None:
        try:
            with Guard(self._attempt.faults, "rate_limit"):
                self._admission = await rates.admit(call, self._attempt)
        except RateLimited as refusal:
            self._request.allowances = refusal.allowances
            raise
        if self._admission:
            self._request.allowances = self._admission.allowances

    async def _forward(self, step: Step, client: Client) -> Step | None:
        self._relay = relay = Relay(self._attempt, step.stop.upstream, client, self._stages.limits)
        try:
            ending = await relay.run()
            if self._itinerary and (following := await self._step_after(step, ending, relay, self._itinerary)):
                await self._book(replace(ending, is_retried=True))
                if client is self._client:  # a batch's own client closes with its attempt
                    self._last_failure = Failure(self._attempt, ending, relay, self._cost_header())
                return following
            if ending.refusal:
                await self._refuse(ending, ending.refusal)
            else:
                await self._book(ending)
                await relay.finish(self._cost_header() | self._retry_header(ending))
            return None
        finally:
            relay.close()

    async def _step_after(self, step: Step, ending: Ending, relay: Relay, itinerary: Itinerary) -> Step | None:
        if ending.how == "rejected":  # by a limit of our own, which says nothing of the upstream
            return None
        setback = setback_in(self._attempt, ending, relay.upstream_headers)
        itinerary.note(step.stop, setback)
        if setback is None or relay.has_started:
            return None
        wait = itinerary.wait_before_retry(step.stop, setback)
        return await self._step_to_next_stop() if wait is None else step._replace(wait=wait)

    async def _begin_next_attempt(self, wait: float) -> None:
        self._observe()
        # If the client leaves now, all that was sent is on the books already.
        await asyncio.sleep(wait)
        self._attempt = Attempt(self._request, previous=self._attempt)
        self._relay = self._finished = None
        self._is_observed = False
