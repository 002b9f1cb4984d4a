"""The way of every call: its stages, in order, from its arrival to the observers of its end."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from multidict import CIMultiDict

from tallygate.accounting.call import Call
from tallygate.accounting.storable import to_json
from tallygate.proxy.access.admission import Access, check_models
from tallygate.proxy.allowance import RateLimited
from tallygate.proxy.booking import Booker, Sampler
from tallygate.proxy.context.check import ContextBudget
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.exchange import Body, Client, ClientGone, Incoming, Request
from tallygate.proxy.faults import Guard, log_once
from tallygate.proxy.front_door import attribution, intake
from tallygate.proxy.limits.rate_limits import Admission, RateLimits
from tallygate.proxy.limits.spend_caps import SpendCaps
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.settings import Limits
from tallygate.proxy.telemetry.spans import Spans
from tallygate.proxy.upstream import key_guard, routing
from tallygate.proxy.upstream.attempt import Attempt, Ending, Finished, How
from tallygate.proxy.upstream.homes import Homes
from tallygate.proxy.upstream.relay import Relay
from tallygate.proxy.upstream.upstreams import Upstream, Upstreams

_PARSED_INLINE_BYTES = 1 << 20


@dataclass(frozen=True)
class Pipeline:
    """The stages that one config gives. A request keeps the pipeline that it began with."""

    access: Access
    limits: Limits
    upstreams: Upstreams
    homes: Homes
    budget: ContextBudget
    spans: Spans
    sampler: Sampler | None
    caps: SpendCaps | None
    rates: RateLimits | None
    booker: Booker
    observers: Sequence[Callable[[Finished], None]]

    async def handle(self, incoming: Incoming, client: Client, upstream: Upstream | None = None) -> None:
        """The product's own calls name their `upstream`, which need not be one of the config's."""
        await _Journey(self, incoming, client).run(upstream)


class _Journey:
    """One request on its way. Each stage returns what it found, and only this class writes it down."""

    _relay: Relay | None = None
    _finished: Finished | None = None
    _admission: Admission | None = None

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
            await self._prepare(upstream)
        except Refusal as refusal:
            await self._refuse(self._ending("rejected", refusal), refusal)
        else:
            await self._forward(upstream)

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
            if len(raw) <= _PARSED_INLINE_BYTES:
                request.body = intake.read_body(incoming, raw, limits)
            else:
                request.body = await asyncio.to_thread(intake.read_body, incoming, raw, limits)
            json = request.body.json
            if json is not None:
                request.annotations = intake.read_annotations(json)
                request.attribution = attribution.with_body(request.attribution, json, request.annotations, limits)
        if request.caller and request.caller.models:
            check_models(request.caller, request)

    async def _prepare(self, upstream: Upstream) -> None:
        """All that must be settled about an attempt before it is sent."""
        stages, request, attempt = self._stages, self._request, self._attempt
        attempt.upstream = upstream
        key_guard.check(request, upstream)
        with Guard(attempt.faults, "context_check"):
            attempt.fit = await stages.budget.check(request, upstream, request.body.model)
        if attempt.fit.refusal:
            raise attempt.fit.refusal
        self._begin_span()
        is_apps_question = request.incoming.kind == "app" and request.dialect.generates
        if stages.sampler and is_apps_question and request.body.json is not None:
            with Guard(attempt.faults, "sampling"):
                directive = request.incoming.headers.get("x-tallygate-evaluate")
                attempt.sampling = stages.sampler.choose(request.body.model, request.tags, directive)
        # Before the hold, so that a crash leaves no hold without a call.
        attempt.opened = call = stages.booker.begin(attempt)
        if stages.rates:
            await self._count_rates(stages.rates, call)
        if stages.caps and not upstream.is_users_app:
            is_checked = False
            with Guard(attempt.faults, "cap_check"):
                is_checked = await stages.caps.hold(call, attempt)
            if not is_checked:
                stages.caps.let_pass_unchecked(call)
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

    async def _forward(self, upstream: Upstream) -> None:
        self._relay = relay = Relay(self._attempt, upstream, self._client, self._stages.limits)
        try:
            ending = await relay.run()
            if ending.refusal:
                await self._refuse(ending, ending.refusal)
                return
            await self._book(ending)
            await relay.finish(self._cost_header())
        finally:
            relay.close()

    async def _refuse(self, ending: Ending, refusal: Refusal) -> None:
        """Answers in the provider's place."""
        if refusal.is_booked:
            self._begin_span()
        await self._book(ending)
        headers = CIMultiDict({"Content-Type": "application/json", **self._attempt.reply_headers, **refusal.headers})
        self._request.show_allowances(headers)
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
        if self._admission:
            with Guard(self._attempt.faults, "rate_limit"):
                self._admission.settle([finished.call])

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

    def _observe(self) -> None:
        finished = self._finished
        if finished is None:
            return
        if self._request.incoming.on_booked:
            self._request.incoming.on_booked(finished.call)
        guard = Guard(self._attempt.faults, "telemetry")
        for observer in self._stages.observers:
            with guard:
                observer(finished)
