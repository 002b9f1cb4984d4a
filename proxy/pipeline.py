"""The way of every call: its stages, in order, from its arrival to the observers of its end."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace
from multidict import CIMultiDict

from tallygate.accounting.storable import to_json
from tallygate.proxy.access.admission import Access, check_models
from tallygate.proxy.booking import Booker, Sampler
from tallygate.proxy.context.check import ContextBudget
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.exchange import Body, Client, ClientGone, Incoming, Request
from tallygate.proxy.faults import Guard, log_once
from tallygate.proxy.front_door import attribution, intake
from tallygate.proxy.heavy_work import PIECE_BYTES, off_loop
from tallygate.proxy.limits.spend_caps import SpendCaps
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.settings import Limits
from tallygate.proxy.telemetry.spans import Spans
from tallygate.proxy.upstream import key_guard, routing
from tallygate.proxy.upstream.attempt import Attempt, Ending, Finished, Fit, How
from tallygate.proxy.upstream.homes import Homes
from tallygate.proxy.upstream.itinerary import Itinerary, Stop
from tallygate.proxy.upstream.relay import Relay
from tallygate.proxy.upstream.resting import Resting
from tallygate.proxy.upstream.setbacks import setback_in
from tallygate.proxy.upstream.upstreams import Upstream, Upstreams


@dataclass(frozen=True)
class Pipeline:
    """The stages that one config gives. A request keeps the pipeline that it began with."""

    access: Access
    limits: Limits
    upstreams: Upstreams
    homes: Homes
    resting: Resting
    budget: ContextBudget
    spans: Spans
    sampler: Sampler | None
    caps: SpendCaps | None
    booker: Booker
    observers: Sequence[Callable[[Finished], None]]

    async def handle(self, incoming: Incoming, client: Client, upstream: Upstream | None = None) -> None:
        """The product's own calls name their `upstream`, which need not be one of the config's."""
        await _Journey(self, incoming, client).run(upstream)


class _Step(NamedTuple):
    """An attempt that is still to be made, after so many seconds."""

    stop: Stop
    fit: Fit
    wait: float = 0


class _Journey:
    """One request on its way. Each stage returns what it found, and only this class writes it down."""

    _chosen: Upstream
    """By the caller, or by routing. Only this one gets the caller's own key."""
    _relay: Relay | None = None
    _finished: Finished | None = None
    _itinerary: Itinerary | None = None
    _is_observed = False

    def __init__(self, pipeline: Pipeline, incoming: Incoming, client: Client) -> None:
        self._stages = pipeline
        self._client = client
        self._request = Request(incoming)
        self._attempt = Attempt(self._request)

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
        step: _Step | None = await self._first_step(upstream)
        while step:
            step = await self._take(step)
            if step:
                await self._begin_next_attempt(step.wait)

    async def _admit(self) -> None:
        request, incoming = self._request, self._request.incoming
        if incoming.kind == "app":
            request.caller = await self._stages.access.identify(incoming.headers)
            self._stages.access.admit(request.caller, incoming.headers)
        if incoming.route.climbs:
            raise Refusal(400, "invalid_path", "The path has a `..` segment, which Tallygate does not forward.")

    async def _read(self) -> None:
        request, incoming, limits = self._request, self._request.incoming, self._stages.limits
        request.attribution = attribution.from_head(incoming, limits)
        raw = await self._client.read(limits.body_bytes)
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

    async def _first_step(self, upstream: Upstream) -> _Step:
        stages, request = self._stages, self._request
        # Judges and runs have their own retries, and must never be given another model's answer.
        if (upstream.settings.retry or upstream.settings.fallback) and request.incoming.kind == "app":
            self._itinerary = Itinerary(request, upstream, stages.upstreams, stages.resting)
            if step := await self._step_to_next_stop():
                return step
        stop = Stop(upstream, request.body.model)
        return _Step(stop, await self._check_context(stop))

    async def _step_to_next_stop(self) -> _Step | None:
        """A fallback whose window is too small is passed over: the app should hear of the provider's failure."""
        while self._itinerary and (stop := self._itinerary.next_stop()):
            fit = await self._check_context(stop)
            if not (stop.is_fallback and fit.refusal):
                return _Step(stop, fit)
        return None

    async def _check_context(self, stop: Stop) -> Fit:
        with Guard(self._attempt.faults, "context_check"):
            return await self._stages.budget.check(self._request, stop.upstream, stop.model)
        return Fit()

    async def _take(self, step: _Step) -> _Step | None:
        """Makes one attempt. Returns the next step, or None when the client has had its reply."""
        try:
            await self._prepare(step)
        except Refusal as refusal:
            ending = self._ending("rejected", refusal)
            following = await self._step_to_next_stop() if step.stop.is_fallback else None
            if following:
                await self._book(replace(ending, is_retried=True))
            else:
                await self._refuse(ending, refusal)
            return following
        return await self._forward(step)

    async def _prepare(self, step: _Step) -> None:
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
        self._begin_span()
        is_apps_question = request.incoming.kind == "app" and request.dialect.generates
        if stages.sampler and is_apps_question and request.body.json is not None:
            with Guard(attempt.faults, "sampling"):
                directive = request.incoming.headers.get("x-tallygate-evaluate")
                attempt.sampling = stages.sampler.choose(attempt.model, request.tags, directive)
        # Before the hold, so that a crash leaves no hold without a call.
        attempt.opened = call = stages.booker.begin(attempt)
        if stages.caps and not upstream.is_users_app:
            is_checked = False
            with Guard(attempt.faults, "cap_check"):
                is_checked = await stages.caps.hold(call, attempt)
            if not is_checked:
                stages.caps.let_pass_unchecked(call)
                attempt.faults.append("cap_unchecked")

    async def _forward(self, step: _Step) -> _Step | None:
        self._relay = relay = Relay(self._attempt, step.stop.upstream, self._client, self._stages.limits)
        try:
            ending = await relay.run()
            if self._itinerary and (following := await self._step_after(step, ending, relay, self._itinerary)):
                await self._book(replace(ending, is_retried=True))
                return following
            if ending.refusal:
                await self._refuse(ending, ending.refusal)
            else:
                await self._book(ending)
                await relay.finish(self._cost_header() | self._retry_header(ending))
            return None
        finally:
            relay.close()

    async def _step_after(self, step: _Step, ending: Ending, relay: Relay, itinerary: Itinerary) -> _Step | None:
        if ending.how == "rejected":  # by a limit of our own, which says nothing of the upstream
            return None
        setback = setback_in(ending, relay.upstream_headers)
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

    async def _refuse(self, ending: Ending, refusal: Refusal) -> None:
        """Answers in the provider's place."""
        if refusal.is_booked:
            self._begin_span()
        await self._book(ending)
        headers = CIMultiDict({"Content-Type": "application/json", **self._attempt.reply_headers, **refusal.headers})
        headers.update(self._retry_header(ending))
        await self._client.send(refusal.status, headers, to_json(self._request.client_dialect.word_error(refusal)))

    async def _own_up(self, fault: Exception) -> None:
        log_once("a call", fault)
        refusal = Refusal(500, "proxy_error", "Tallygate met a fault of its own; its log has the details.")
        ending = self._ending("stopped" if self._relay else "rejected", refusal)
        if ending.refusal:
            await self._refuse(ending, refusal)
        else:
            await self._book(ending)
            self._client.break_off()

    def _ending(self, how: How, refusal: Refusal | None = None) -> Ending:
        if self._relay:
            return self._relay.ending(how, refusal)
        ended_after = self._attempt.stopwatch.micros()
        if refusal:
            return Ending(
                how, ended_after, Reply(), refusal.status, refusal.code, refusal, error_message=refusal.message
            )
        return Ending(how, ended_after, Reply())

    async def _book(self, ending: Ending) -> None:
        """The first ending counts: a client that leaves during the last bytes has had its answer."""
        if self._finished is None:
            await self._stages.booker.book(self._attempt, ending, self._note_booked)

    def _note_booked(self, finished: Finished) -> None:
        self._finished = finished

    def _begin_span(self) -> None:
        if self._attempt.trace is None:
            with Guard(self._attempt.faults, "telemetry"):
                self._attempt.trace = self._stages.spans.begin(self._attempt)

    def _cost_header(self) -> dict[str, str]:
        call = self._finished.call if self._finished else None
        if call is None or call.currency is None:
            return {}
        headers = {"x-tallygate-cost": f"{call.cost} {call.currency}"}
        if call.left_out:
            headers["x-tallygate-cost-incomplete"] = "true"
        return headers

    def _retry_header(self, ending: Ending) -> dict[str, str]:
        """Or the SDK's three tries would make nine of our three."""
        return {"x-should-retry": "false"} if self._attempt.number > 1 and ending.how != "answered" else {}

    def _observe(self) -> None:
        finished = self._finished
        if finished is None or self._is_observed:
            return
        self._is_observed = True
        if self._request.incoming.on_booked:
            self._request.incoming.on_booked(finished.call)
        guard = Guard(self._attempt.faults, "telemetry")
        for observer in self._stages.observers:
            with guard:
                observer(finished)
