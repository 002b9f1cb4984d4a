"""`/healthz` and `/metrics`."""

import asyncio
from collections.abc import Callable

from aiohttp import web

from tallygate.proxy.server import Handler
from tallygate.service import prometheus
from tallygate.service.gateway import Gateway


def health_route(gateway: Gateway, open_calls: Callable[[], int]) -> Handler:
    async def health(request: web.BaseRequest) -> web.StreamResponse:
        journal, bookkeeper = gateway.journal, gateway.bookkeeper
        # Always 200: calls still flow, and a supervisor that restarted the proxy would lose what waits in memory.
        return web.json_response(
            {
                "status": "degraded" if journal.error or bookkeeper.error else "ok",
                "journal": journal.error or "ok",
                "database": bookkeeper.error or "ok",
                "vocabulary": "ok" if gateway.vocabularies.is_ready else "missing: estimating token counts roughly",
                "open_calls": open_calls(),
                "tasks": len(asyncio.all_tasks()),
                "calls_in_memory": journal.unwritten,
                "calls_lost": journal.lost_calls,
                "calls_set_aside": bookkeeper.set_aside,
                "spans_dropped": gateway.telemetry.dropped_spans,
            }
        )

    return health


def metrics_route(gateway: Gateway) -> Handler:
    async def metrics(request: web.BaseRequest) -> web.StreamResponse:
        body = await asyncio.to_thread(prometheus.exposition, gateway.metrics())
        return web.Response(body=body, headers={"Content-Type": prometheus.CONTENT_TYPE})

    return metrics
