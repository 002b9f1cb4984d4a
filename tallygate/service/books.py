"""All that lives as long as the process, whatever becomes of the config: the database, the journal and the counters."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from tallygate.accounting.database.connect import open_database
from tallygate.accounting.database.interface import PATIENT_WAIT, DatabaseUnavailable
from tallygate.accounting.database.migrations import ledger_id
from tallygate.accounting.journal.writer import Journal
from tallygate.accounting.ledger import cap_store, hold_store
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.ledger.bookkeeper import Bookkeeper
from tallygate.accounting.ledger.forgotten import NoticeStore
from tallygate.accounting.ledger.home_store import HomeStore
from tallygate.accounting.prices.pricing import Pricer
from tallygate.accounting.settings import Cap
from tallygate.config import Config
from tallygate.proxy.access.key_ring import KeyRing
from tallygate.proxy.access.key_store import KeyStore
from tallygate.proxy.access.strangers import Strangers
from tallygate.proxy.context.vocabulary import Vocabularies
from tallygate.proxy.heavy_work import quick_turns
from tallygate.proxy.limits.leases import Leases
from tallygate.proxy.limits.rate_file import RateFile
from tallygate.proxy.limits.rate_limits import RateCounters
from tallygate.proxy.limits.reserver import Reserver
from tallygate.proxy.limits.spend_caps import CapEvents
from tallygate.proxy.shapes.choosing import Chooser
from tallygate.proxy.telemetry.exporting import Telemetry
from tallygate.proxy.telemetry.metrics import CallMetrics, Metric, Point
from tallygate.proxy.upstream.cache.store import AnswerStore
from tallygate.proxy.upstream.homes import Homes
from tallygate.proxy.upstream.resting import Resting
from tallygate.service.supervisor import Supervisor

_SECONDS_FOR_LAST_RATES = 2
_SECONDS_FOR_LAST_RENEWAL = 2
_CAP_EVENTS = {
    "warning": "Accounts that passed a cap's warning share",
    "refused": "Calls that a cap refused",
    "unchecked": "Calls whose caps the database could not check in time",
}


class Books:
    """Making one opens the database and starts to book. It must be closed."""

    def __init__(self, config: Config, pricer: Pricer) -> None:
        self.supervisor = Supervisor()
        self.database = open_database(config.database_location)
        self.call_metrics = CallMetrics()
        self.cap_events = CapEvents()
        self.strangers = Strangers()
        self.metric_sources: list[Callable[[], list[Metric]]] = []
        self.telemetry = Telemetry(self.metrics)
        self.journal = Journal(config.journal_path, ledger_id(self.database))
        self._ledger = Ledger(self.database, pricer)
        self._ledger.long_work = quick_turns
        self._has_task_caps = any(cap.is_by_task for cap in config.caps)
        self.bookkeeper = Bookkeeper(self.journal, self._ledger, eager=self._has_task_caps)
        self.keys = KeyRing(KeyStore(self.database))
        self.homes = Homes(HomeStore(self.database).home_of)
        self.resting = Resting()
        self.chooser = Chooser()
        self.cache = AnswerStore(lambda: NoticeStore(self.database).given_since(""))
        self.vocabularies = Vocabularies(config.context.download_vocabulary)
        self.metric_sources += [self.call_metrics.collect, self._losses, self._cap_metrics, self._resting_metrics]
        self._counted: dict[str, Cap] = {}
        """A cap of each scope whose accounts the ledger keeps."""
        self._reserver: Reserver | None = None
        self._leases: Leases | None = None
        self._rates: RateCounters | None = None
        self.bookkeeper.ledger_watch.on_new_ledger = lambda: cap_store.register(
            self.database, [*self._counted.values()]
        )
        self._stopping = threading.Event()
        self._booking = self.supervisor.start_thread("bookkeeper", self.bookkeeper.run, self._stopping)

    @property
    def reserver(self) -> Reserver:
        """Its thread starts only when a config has caps."""
        if self._reserver is None:
            self._reserver = Reserver(self.database)
            self.supervisor.start_thread("caps", self._reserver.run, self._stopping)
        return self._reserver

    @property
    def leases(self) -> Leases:
        """Their thread starts only when a config has caps."""
        if self._leases is None:
            self._leases = Leases(self.database, self.journal.lock_path.stem, self._set_eager)
            self._leasing = self.supervisor.start_thread("leases", self._leases.run, self._stopping)
        return self._leases

    def _set_eager(self, is_near_a_cap: bool) -> None:
        self.bookkeeper.is_eager = is_near_a_cap or self._has_task_caps

    @property
    def rates(self) -> RateCounters:
        """Their file is made, and their thread starts, only when a config has rate limits."""
        if self._rates is None:
            file = RateFile(self.journal.lock_path.parent, self.journal.ledger_id)
            self._rates = RateCounters(file, self.database)
            self.metric_sources.append(partial(_rate_metrics, self._rates))
            self._sharing_rates = self.supervisor.start_thread("rate limits", self._rates.news.run, self._stopping)
        return self._rates

    def follow(self, config: Config, pricer: Pricer) -> None:
        """Takes up the little that the books use of a config."""
        self._ledger.pricer = pricer
        self._has_task_caps = any(cap.is_by_task for cap in config.caps)
        self.vocabularies.allow_downloads(config.context.download_vocabulary)

    def count_for(self, caps: Sequence[Cap], wait: float = PATIENT_WAIT) -> None:
        """Only a kind of cap that is new to this process needs the database."""
        new = [cap for cap in caps if cap.scope not in self._counted]
        cap_store.register(self.database, new, wait)
        self._counted.update((cap.scope, cap) for cap in new)

    def metrics(self) -> list[Metric]:
        return [metric for source in self.metric_sources for metric in source()]

    async def close(self) -> None:
        """Books what is left. If the database is away, that stays in the journal for the next start."""
        self._stopping.set()
        while self._booking.is_alive() and not self.bookkeeper.is_stalled:
            await asyncio.to_thread(self._booking.join, 0.1)
        if self._rates:
            await asyncio.to_thread(self._sharing_rates.join, _SECONDS_FOR_LAST_RATES)
        # If calls are left in the journal, whoever books them frees the leases that cover them.
        if self._leases and not (self.bookkeeper.error or self._booking.is_alive()):
            await asyncio.to_thread(self._leasing.join, _SECONDS_FOR_LAST_RENEWAL)
            with suppress(DatabaseUnavailable):
                hold_store.give_back(self.database, self.journal.lock_path.stem)
        self.bookkeeper.close()
        self.telemetry.shutdown()
        with suppress(DatabaseUnavailable):
            self.database.leave_in_order()
        self.database.close()

    def _losses(self) -> list[Metric]:
        incidents = self.bookkeeper.incidents.counts
        counts = {
            "tallygate.calls.lost": ("Calls that could be written nowhere", self.journal.lost_calls),
            "tallygate.calls.set_aside": ("Calls that the database refused", self.bookkeeper.set_aside),
            "tallygate.journal.unreadable": ("Journal records that could not be read", self.bookkeeper.unreadable),
            "tallygate.books.incidents": ("Times that the books' files were deleted or replaced", incidents.total()),
            "tallygate.refusals.unbooked": ("Bad keys that were only counted", self.strangers.unbooked),
            "tallygate.spans.dropped": ("Spans that no collector took", self.telemetry.dropped_spans),
        }
        return [Metric(name, "counter", "", about, [Point({}, count)]) for name, (about, count) in counts.items()]

    def _cap_metrics(self) -> list[Metric]:
        if self._reserver is None:
            return []
        counts = list(self.cap_events.counts.items())
        metrics = []
        for event, about in _CAP_EVENTS.items():
            points = [Point({"cap": cap}, count) for (cap, kind), count in counts if kind == event]
            metrics.append(Metric(f"tallygate.cap.{event}", "counter", "", about, points))
        return metrics

    def _resting_metrics(self) -> list[Metric]:
        points = [Point({"upstream": name}, 1) for name in self.resting.names()]
        return [Metric("tallygate.upstream.resting", "gauge", "", "Workers that rest a failing upstream", points)]


def _rate_metrics(rates: RateCounters) -> list[Metric]:
    refused = [Point({"limit": limit}, count) for limit, count in list(rates.refused.items())]
    points = {
        "refused": ("Requests that a rate limit refused", refused),
        "crowded_out": ("Parties whose counts were dropped for lack of room", [Point({}, rates.file.crowded_out)]),
        "unshared": ("Times that counts could not be shared with replicas", [Point({}, rates.news.failed_exchanges)]),
    }
    return [Metric(f"tallygate.rate_limit.{name}", "counter", "", *each) for name, each in points.items()]
