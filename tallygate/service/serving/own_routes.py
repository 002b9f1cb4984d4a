"""The proxy's own routes: `/healthz`, `/metrics` and `/ui`."""

import asyncio

from aiohttp import web

from tallygate.dashboard import Dashboard
from tallygate.dashboard.door import Door
from tallygate.proxy.front_door.server import Server, refuse
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.telemetry.metrics import Metric
from tallygate.service.gateway import Gateway
from tallygate.service.serving.crew import Crew
from tallygate.service.serving.reloading import Reloader


class OwnRoutes:
    def __init__(self, gateway: Gateway, server: Server, crew: Crew, reloader: Reloader) -> None:
        self._gateway = gateway
        self._server = server
        self._crew = crew
        self._reloader = reloader
        dashboard = Dashboard(gateway.config)
        reloader.followers.append(dashboard.use)
        self._door = Door(dashboard, lambda: gateway.pipeline.access, gateway.books.keys, gateway.books.database)
        server.own_routes |= {"healthz": self._health, "metrics": self._metrics, "ui": self._door.handle}

    async def close(self) -> None:
        await self._door.close()

    async def _health(self, request: web.BaseRequest) -> web.StreamResponse:
        books = self._gateway.books
        journal, bookkeeper = books.journal, books.bookkeeper
        cannot_book = bookkeeper.error or bookkeeper.is_stalled
        trouble = "damaged" if bookkeeper.is_ledger_damaged else "cannot be written"
        is_degraded = journal.error or cannot_book or books.supervisor.failing or self._reloader.edition.error
        # Always 200: calls still flow, and a supervisor that restarted the proxy would lose what waits in memory.
        return web.json_response(
            {
                "status": "degraded" if is_degraded else "ok",
                "journal": journal.error or "ok",
                # The cause is in the log. It may name hosts and users, and this route needs no key.
                "database": trouble if cannot_book else "ok",
                "config": await self._config_health(request),
                "reloads": self._reloader.edition.reloads,
                "needs_restart": self._reloader.edition.needs_restart,
                "vocabulary": "ok" if books.vocabularies.is_ready else "missing: estimating token counts roughly",
                "open_calls": self._server.open_calls,
                "bytes_in_flight": self._server.in_flight.total,
                "tasks": len(asyncio.all_tasks()),
                "calls_in_memory": journal.unwritten,
                "calls_lost": journal.lost_calls,
                "calls_set_aside": bookkeeper.set_aside,
                "records_unreadable": bookkeeper.unreadable,
                "incidents": dict(bookkeeper.incidents.counts),
                "spans_dropped": books.telemetry.dropped_spans,
                "jobs": books.supervisor.report(),
            }
        )

    async def _config_health(self, request: web.BaseRequest) -> str:
        error = self._reloader.edition.error
        if error is None:
            return "ok"
        try:
            await self._gateway.pipeline.access.check_reader(request.method, request.headers)
        except Refusal:
            # The cause quotes the config.
            return "not reloaded: the log says why, and so does this route with an admin key"
        return f"not reloaded: {error}"

    async def _metrics(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            await self._gateway.pipeline.access.check_reader(request.method, request.headers)
        except Refusal as refusal:
            return refuse(refusal)
        metrics = await self._crew.metrics_of_all(self._gateway.books.metrics)
        body, content_type = await asyncio.to_thread(_for_prometheus, metrics)
        return web.Response(body=body, headers={"Content-Type": content_type})


def _for_prometheus(metrics: list[Metric]) -> tuple[bytes, str]:
    from tallygate.proxy.telemetry import prometheus  # many proxies are never scraped

    return prometheus.exposition(metrics), prometheus.CONTENT_TYPE
