"""The path of every call, from its arrival to the observers of its end."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from multidict import CIMultiDict

from tallygate.accounting.journal.writer import Journal
from tallygate.accounting.storable import to_json
from tallygate.proxy.access.admission import Access, check_models, remove_own_key
from tallygate.proxy.closing import Closer, Sampler
from tallygate.proxy.context.check import ContextBudget
from tallygate.proxy.dialects import MESSAGES, OTHER
from tallygate.proxy.exchange import ClientGone, Exchange
from tallygate.proxy.faults import Guard
from tallygate.proxy.front_door.attribution import attribute_from_headers
from tallygate.proxy.front_door.intake import read_request
from tallygate.proxy.limits.spend_caps import SpendCaps
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.settings import Limits
from tallygate.proxy.telemetry.spans import Spans
from tallygate.proxy.upstream import headers
from tallygate.proxy.upstream.relay import Relay
from tallygate.proxy.upstream.response_homes import ResponseHomes
from tallygate.proxy.upstream.upstreams import Upstreams

_PARSED_INLINE_BYTES = 1 << 20


@dataclass
class Pipeline:
    access: Access
    caps: SpendCaps | None
    upstreams: Upstreams
    homes: ResponseHomes
    limits: Limits
    budget: ContextBudget
    journal: Journal
    closer: Closer
    spans: Spans
    sampler: Sampler | None
    observers: Sequence[Callable[[Exchange], None]]
    is_stopping: bool = False

    async def handle(self, exchange: Exchange) -> None:
        try:
            try:
                await self._admit(exchange)
                await self._forward(exchange)
            except Refusal as refusal:
                await self._refuse(exchange, refusal)
        except ClientGone:
            await self._abandon(exchange)
        except BaseException:
            await self._abandon(exchange)
            raise
        finally:
            self._observe(exchange)

    async def _admit(self, exchange: Exchange) -> None:
        call, incoming, route = exchange.call, exchange.incoming, exchange.incoming.route
        call.run_id, call.parent_call_id = incoming.run_id, incoming.parent.id if incoming.parent else None
        key = await self.access.identify(exchange) if call.kind == "app" else None
        if route.climbs:
            raise Refusal(400, "invalid_path", "The path has a `..` segment, which Tallygate does not forward.")
        try:
            attribute_from_headers(call, route.tags, incoming.headers, self.limits)
            exchange.raw_body = await exchange.client.read()
            with Guard(call, "reading"):
                if len(exchange.raw_body) <= _PARSED_INLINE_BYTES:
                    read_request(exchange, self.limits)
                else:
                    await asyncio.to_thread(read_request, exchange, self.limits)
        finally:
            if key and key.tags:
                call.tags = call.tags | key.tags
        if key and key.models:
            check_models(key, exchange)
        name = route.upstream
        if name is None and route.response_id and len(self.upstreams.by_name) > 1:
            home = await self.homes.find(route.response_id)
            name = home if home in self.upstreams.by_name else None
        exchange.upstream = self.upstreams.choose(name, call.request_model)
        call.upstream, call.provider = exchange.upstream.name, exchange.upstream.provider
        with Guard(call, "context_check"):
            await self.budget.check(exchange)

    async def _forward(self, exchange: Exchange) -> None:
        call, incoming = exchange.call, exchange.incoming
        request_headers = headers.for_upstream(incoming.headers)
        if exchange.own_key:
            remove_own_key(exchange.own_key, incoming, request_headers)
        exchange.upstream.authorize(request_headers, incoming.route)
        with Guard(call, "telemetry"):
            self.spans.begin(exchange)
            self.spans.pass_upstream(exchange, request_headers)
        if self.sampler and call.kind == "app" and exchange.dialect.generates and exchange.body is not None:
            with Guard(call, "sampling"):
                exchange.keep = self.sampler.choose(call, incoming.headers.get("x-tallygate-evaluate"))
        if not exchange.dialect.prompt_field:
            call.billable = OTHER.may_be_billed(incoming.method, incoming.route.rest, call.request_model)
        # Before the hold, so that a crash leaves no hold without a call.
        self.journal.began(call)
        if self.caps and not exchange.upstream.is_users_app:
            await self.caps.hold(exchange)
        await Relay(exchange, self.limits, self.closer.book).run(request_headers)

    async def _refuse(self, exchange: Exchange, refusal: Refusal) -> None:
        call = exchange.call
        call.status, call.error_code = refusal.status, refusal.code
        if call.outcome == "interrupted":
            call.outcome = "rejected"
            with Guard(call, "telemetry"):
                if exchange.span is None and not exchange.is_booked:
                    self.spans.begin(exchange)
        await self.closer.book(exchange)
        dialect = MESSAGES if "anthropic-version" in exchange.incoming.headers else exchange.dialect
        reply_headers = CIMultiDict({"Content-Type": "application/json", **exchange.added_headers, **refusal.headers})
        await exchange.client.send(refusal.status, reply_headers, to_json(dialect.word_error(refusal)))

    async def _abandon(self, exchange: Exchange) -> None:
        if not exchange.is_booked:
            if exchange.call.outcome == "interrupted" and not self.is_stopping:
                exchange.call.outcome = "timeout" if exchange.timeout and exchange.timeout.expired() else "client_abort"
            await self.closer.book(exchange)

    def _observe(self, exchange: Exchange) -> None:
        call = exchange.call
        if call.api == "responses" and call.response_id and call.upstream:
            self.homes.remember(call.response_id, call.upstream)
        with Guard(call, "telemetry"):
            for observer in self.observers:
                observer(exchange)
