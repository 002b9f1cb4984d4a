"""The pipeline with its books, ready to take calls from a socket or from the product's own judges."""

import asyncio
import os
from collections.abc import Callable
from types import TracebackType
from typing import Self

from tallygate.accounting.database.connect import open_database
from tallygate.accounting.database.migrations import ledger_id
from tallygate.accounting.errors import UserError
from tallygate.accounting.journal.writer import Journal
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.ledger.bookkeeper import Bookkeeper
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.config import Config
from tallygate.evaluators.judges.local import LocalJudge
from tallygate.evaluators.live.sampler import Sampler
from tallygate.proxy.access.admission import Access
from tallygate.proxy.access.key_ring import KeyRing
from tallygate.proxy.access.key_store import KeyStore
from tallygate.proxy.closing import Closer
from tallygate.proxy.context.check import ContextBudget
from tallygate.proxy.context.vocabulary import Vocabularies
from tallygate.proxy.context.windows import Windows
from tallygate.proxy.limits.spend_caps import SpendCaps
from tallygate.proxy.pipeline import Pipeline
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.telemetry.exporting import Telemetry
from tallygate.proxy.telemetry.metrics import CallMetrics, Metric, Point
from tallygate.proxy.telemetry.spans import Spans
from tallygate.proxy.upstream.response_homes import ResponseHomes
from tallygate.proxy.upstream.upstreams import Upstream, Upstreams, read_key
from tallygate.service.prices import Prices


class Gateway:
    """Building it checks the config and changes nothing; entering it starts the books."""

    def __init__(self, config: Config, *, require_keys: bool = True) -> None:
        self.config = config
        self.prices = Prices.of(config)
        self.upstreams = Upstreams([self._upstream(name, require_keys) for name in config.upstreams])
        self.vocabularies = Vocabularies(config.context.download_vocabulary)
        self.windows = Windows(self.prices.catalog, self.prices.table)
        self.metric_sources: list[Callable[[], list[Metric]]] = []
        self.local_judges: dict[str, LocalJudge] = {}
        self.on_work_for_judges: Callable[[], None] = lambda: None

    async def __aenter__(self) -> Self:
        self.database = open_database(self.config.database_location)
        self.telemetry = Telemetry(self.metrics)
        self.journal = Journal(self.config.journal_path, ledger_id(self.database))
        ledger = Ledger(self.database, self.prices.pricer)
        self.bookkeeper = Bookkeeper(
            self.journal, ledger, lambda: self.on_work_for_judges(), eager=bool(self.config.caps)
        )
        self.keys = KeyRing(KeyStore(self.database))
        self.access = Access(self.keys, self.config.listen, self.holds_provider_key)
        self.pipeline = self._pipeline()
        self.bookkeeper.start()
        return self

    async def __aexit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        for judge in self.local_judges.values():
            await judge.close()
        await self.upstreams.close()
        await asyncio.to_thread(self.bookkeeper.stop)
        self.telemetry.shutdown()
        self.database.close()

    @property
    def holds_provider_key(self) -> bool:
        return any(upstream.api_key_env for upstream in self.config.upstreams.values())

    def upstream_for(self, model: str, name: str | None = None) -> Upstream:
        try:
            return self.upstreams.choose(name, model)
        except Refusal as refusal:
            raise UserError(refusal.message) from None

    def metrics(self) -> list[Metric]:
        return [metric for source in self.metric_sources for metric in source()]

    def _upstream(self, name: str, require_key: bool) -> Upstream:
        settings = self.config.upstreams[name]
        is_set = settings.api_key_env and os.environ.get(settings.api_key_env, "").strip()
        key = read_key(name, settings, os.environ) if require_key or is_set else None
        return Upstream(name, settings, self.prices.providers[name], key)

    def _pipeline(self) -> Pipeline:
        config, evaluation = self.config, self.config.evaluation
        budget = ContextBudget(config.context, self.windows, self.prices.catalog, self.vocabularies)
        sampler = Sampler(evaluation) if evaluation.judges_answers or evaluation.capture_rate else None
        spans, call_metrics = Spans(self.telemetry.tracer, self.telemetry.content_mode), CallMetrics()
        self.metric_sources += [call_metrics.collect, self._losses]
        caps = None
        if config.caps:
            caps = SpendCaps(
                config.caps, config.cap_check, config.assumed_output_tokens, self.database, self.prices.pricer, budget
            )
            self.metric_sources.append(lambda: _cap_metrics(caps))
        return Pipeline(
            access=self.access,
            caps=caps,
            upstreams=self.upstreams,
            homes=ResponseHomes(CallStore(self.database).upstream_of_response),
            limits=config.limits,
            budget=budget,
            journal=self.journal,
            closer=Closer(self.journal, self.prices.pricer, budget, sampler),
            spans=spans,
            sampler=sampler,
            observers=[spans.end, call_metrics.observe, self.windows.observe],
        )

    def _losses(self) -> list[Metric]:
        counts = {
            "tallygate.calls.lost": ("Calls that could be written nowhere", self.journal.lost_calls),
            "tallygate.calls.set_aside": ("Calls that the database refused", self.bookkeeper.set_aside),
            "tallygate.refusals.unbooked": ("Bad keys that were only counted", self.access.unbooked_refusals),
            "tallygate.spans.dropped": ("Spans that no collector took", self.telemetry.dropped_spans),
        }
        return [Metric(name, "counter", "", about, [Point({}, count)]) for name, (about, count) in counts.items()]


def _cap_metrics(caps: SpendCaps) -> list[Metric]:
    about = {
        "warning": "Accounts that passed a cap's warning share",
        "refused": "Calls that a cap refused",
        "unchecked": "Calls whose caps the database could not check in time",
    }
    events = list(caps.events.items())
    return [
        Metric(
            f"tallygate.cap.{name}",
            "counter",
            "",
            text,
            [Point({"cap": cap}, n) for (cap, kind), n in events if kind == name],
        )
        for name, text in about.items()
    ]
