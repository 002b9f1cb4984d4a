"""Runs the alerts and the caps' gauge beside a serving gateway, each from when a config first asks for it."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial

from tallygate.accounting.database.interface import DatabaseUnavailable
from tallygate.accounting.ledger import cap_store
from tallygate.config import Config
from tallygate.proxy.telemetry.metrics import Attributes, Metric, Point
from tallygate.service.books import Books
from tallygate.service.gateway import Gateway

# The gauge is read each second, or more seldom where that would take more than this share of the time.
_GAUGE_SHARE_OF_TIME = 0.01
_SECONDS_TO_TELL_OF_A_LOSS = 300


def check_alerts(config: Config) -> None:
    if config.alerts:
        from tallygate.alerts.webhooks.webhook import check_variables

        check_variables(config.alerts)


@asynccontextmanager
async def watching(gateway: Gateway, address: str, is_first_worker: bool) -> AsyncIterator[None]:
    """One worker has the gauge, because the workers' metrics are added up."""
    async with (
        _once(lambda: bool(gateway.config.alerts), partial(_alerts, gateway, address)),
        _once(lambda: is_first_worker and bool(gateway.config.caps), partial(_cap_gauge, gateway)),
    ):
        yield


@asynccontextmanager
async def _once(
    is_wanted: Callable[[], bool], jobs: Callable[[], AbstractAsyncContextManager[None]]
) -> AsyncIterator[None]:
    async def run() -> None:
        while not is_wanted():
            await asyncio.sleep(1)
        async with jobs():
            await asyncio.Event().wait()

    task = asyncio.create_task(run())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


@asynccontextmanager
async def _alerts(gateway: Gateway, address: str) -> AsyncIterator[None]:
    from tallygate.alerts.delivery import Delivery
    from tallygate.alerts.looking import keep_looking
    from tallygate.alerts.pulse import Pulse
    from tallygate.alerts.site import Site

    site, supervisor = Site(lambda: gateway.config, gateway.database, address), gateway.books.supervisor
    pulse = Pulse(site, _Troubles(gateway.books).now)
    try:
        async with (
            supervisor.running("alert messages", Delivery(site).run),
            supervisor.running("alert pulse", pulse.run),
            supervisor.running("alert rules", partial(keep_looking, site)),
        ):
            yield
    finally:
        await pulse.close()


class _Troubles:
    """What is wrong in this process, in words that stay the same while it lasts."""

    def __init__(self, books: Books) -> None:
        self._books = books
        self._missing = 0
        self._tell_until = 0.0
        self._looks_since_loss = 2

    def now(self) -> list[str]:
        books, troubles = self._books, []
        if books.journal.error:
            troubles.append("the journal cannot be written")
        if books.bookkeeper.error or books.bookkeeper.is_stalled:
            troubles.append("calls cannot be booked")
        troubles += [f"the job '{name}' keeps dying" for name in books.supervisor.failing]
        if self._has_lost_calls_lately():
            troubles.append("calls may be missing from the books: some were lost or set aside, or a file was replaced")
        return [f"On {socket.gethostname()}, {trouble}." for trouble in troubles]

    def _has_lost_calls_lately(self) -> bool:
        missing = self._books.journal.lost_calls + self._books.bookkeeper.set_aside
        missing += self._books.bookkeeper.unreadable + self._books.bookkeeper.incidents.counts.total()
        self._looks_since_loss += 1
        if missing > self._missing:
            self._missing, self._looks_since_loss = missing, 0
            self._tell_until = time.monotonic() + _SECONDS_TO_TELL_OF_A_LOSS
        # A trouble must be seen at two looks, however far apart they are.
        return self._looks_since_loss < 2 or time.monotonic() < self._tell_until


@asynccontextmanager
async def _cap_gauge(gateway: Gateway) -> AsyncIterator[None]:
    points: list[Point] = []

    async def keep_reading() -> None:
        while True:
            began = time.monotonic()
            try:
                points[:] = await asyncio.to_thread(_fullest_accounts, gateway)
                pause = (time.monotonic() - began) / _GAUGE_SHARE_OF_TIME
            except DatabaseUnavailable:
                points.clear()
                pause = 0
            await asyncio.sleep(min(max(1, pause), 60))

    about = "How full the fullest account of a cap is, holds included"
    gateway.books.metric_sources.append(lambda: [Metric("tallygate.cap.used_ratio", "gauge", "", about, list(points))])
    async with gateway.books.supervisor.running("cap gauge", keep_reading):
        yield


def _fullest_accounts(gateway: Gateway) -> list[Point]:
    # By their labels, as points with the same ones would be added up.
    points = {}
    for cap in gateway.config.caps:
        labels: Attributes = {"cap": cap.words, "only": cap.only} if cap.only else {"cap": cap.words}
        points[cap.words, cap.only] = Point(labels, cap_store.cap_fills(gateway.database, [cap])[0]["share"])
    return list(points.values())
