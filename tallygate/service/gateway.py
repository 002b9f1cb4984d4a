"""A runtime joined to the books, ready to take calls from a socket or from the product's own judges."""

from __future__ import annotations

from collections.abc import Awaitable
from contextlib import AsyncExitStack
from types import TracebackType
from typing import TYPE_CHECKING, Self

from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger.batch_store import BatchStore
from tallygate.config import Config
from tallygate.proxy.access.admission import Access
from tallygate.proxy.booking import Booker
from tallygate.proxy.context.check import ContextBudget
from tallygate.proxy.exchange import Client, Incoming
from tallygate.proxy.late.batch_calls import BatchCalls
from tallygate.proxy.limits.rate_limits import RateLimits
from tallygate.proxy.limits.rough_holds import RoughHolds
from tallygate.proxy.limits.spend_caps import SpendCaps
from tallygate.proxy.limits.task_finder import TaskFinder
from tallygate.proxy.limits.upper_cost import UpperCost
from tallygate.proxy.pipeline import Pipeline
from tallygate.proxy.upstream.upstreams import Upstream
from tallygate.service.books import Books
from tallygate.service.runtime import Runtime

if TYPE_CHECKING:
    from tallygate.evaluators.judges.local import LocalJudge


class Gateway:
    """Making one checks the config and changes nothing. Entering it opens the books."""

    books: Books
    pipeline: Pipeline

    def __init__(self, config: Config, *, require_keys: bool = True) -> None:
        self.runtime = Runtime.of(config, require_keys=require_keys)
        self._requires_keys = require_keys
        self.local_judges: dict[str, LocalJudge] = {}
        self.inherited_judges: dict[str, LocalJudge] = {}
        """Those of the config before, whose models may be loaded already."""
        self.extra_upstreams: dict[str, Upstream] = {}
        """Those of an evaluation run that are not in the config."""

    async def __aenter__(self) -> Self:
        self.books = Books(self.config, self.runtime.prices.pricer)
        async with AsyncExitStack() as unless_started:
            unless_started.push_async_callback(self.books.close)
            self.use(self.runtime)
            unless_started.pop_all()
        return self

    async def __aexit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        for judge in self.local_judges.values():
            await judge.close()
        for upstream in (*self.runtime.upstreams.by_name.values(), *self.extra_upstreams.values()):
            await upstream.close()
        await self.books.close()

    @property
    def config(self) -> Config:
        return self.runtime.config

    @property
    def database(self) -> Database:
        return self.books.database

    def use(self, runtime: Runtime) -> None:
        """For calls from now on. Those under way finish with the runtime that they began with."""
        self.pipeline = _pipeline(runtime, self.books)
        self.books.cache.configure(runtime.config.cache)
        self.runtime = runtime
        self.books.follow(runtime.config, runtime.prices.pricer)

    def successor(self, config: Config) -> Gateway:
        """One for another config, on the same books. It is never entered: `become` it, or close its upstreams."""
        successor = Gateway(config, require_keys=self._requires_keys)
        successor.books = self.books
        successor.inherited_judges = self.local_judges
        return successor

    def become(self, successor: Gateway) -> None:
        """Whoever holds this gateway now sees the successor's config. The caller closes what the old one used."""
        self.use(successor.runtime)
        self.books.resting.keep_only(self.runtime.upstreams.by_name.values())
        self.local_judges = successor.local_judges
        # The new evaluators call their judges through the successor.
        successor.pipeline = self.pipeline

    def handle(self, incoming: Incoming, client: Client, upstream: Upstream | None = None) -> Awaitable[None]:
        return self.pipeline.handle(incoming, client, upstream)


def _pipeline(runtime: Runtime, books: Books) -> Pipeline:
    config, pricer = runtime.config, runtime.prices.pricer
    budget = ContextBudget(config.context, runtime.windows, runtime.prices.catalog, books.vocabularies)
    spans = books.telemetry.spans(runtime.redactor.data)
    caps = None
    if config.caps:
        books.count_for(config.caps)
        upper_cost = UpperCost(config.assumed_output_tokens, pricer, budget)
        caps = SpendCaps(
            config.caps,
            config.cap_check,
            upper_cost,
            RoughHolds(config.caps, upper_cost, books.leases, books.cap_events.warned),
            books.reserver,
            books.cap_events,
            TaskFinder(books.database),
        )
    batches = BatchCalls(
        books.journal,
        budget,
        config.limits,
        config.assumed_output_tokens,
        bool(config.caps),
        runtime.redactor.text,
        BatchStore(books.database).manifest_of,
    )
    return Pipeline(
        access=Access(books.keys, books.strangers, config.listen, runtime.holds_provider_key),
        limits=config.limits,
        upstreams=runtime.upstreams,
        homes=books.homes,
        resting=books.resting,
        cache=books.cache if config.cache else None,
        budget=budget,
        spans=spans,
        sampler=runtime.sampler,
        caps=caps,
        rates=RateLimits(config.rate_limits, budget, books.rates) if config.rate_limits else None,
        batches=batches,
        booker=Booker(books.journal, pricer, budget, runtime.sampler, runtime.redactor.text, books.chooser),
        observers=[
            spans.end,
            books.call_metrics.observe,
            runtime.windows.observe,
            books.homes.observe,
            batches.observe,
        ],
    )
