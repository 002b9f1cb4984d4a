"""Serves the dashboard with no proxy."""

import asyncio
import logging
import socket

import uvloop
from aiohttp import web

from tallygate.accounting.database.connect import open_database
from tallygate.accounting.errors import UserError
from tallygate.config import Config
from tallygate.dashboard import Dashboard
from tallygate.dashboard.door import Door
from tallygate.proxy.access.admission import Access
from tallygate.proxy.access.key_ring import KeyRing
from tallygate.proxy.access.key_store import KeyStore
from tallygate.proxy.access.strangers import Strangers
from tallygate.proxy.front_door.server import http_server
from tallygate.proxy.settings import Limits
from tallygate.service.serving.editions import Edition
from tallygate.service.serving.listener import address_of, listen
from tallygate.service.serving.signals import hold_hangups, on_hangup, stop_signal
from tallygate.service.supervisor import Supervisor

log = logging.getLogger(__name__)


def serve_dashboard(
    config: Config, host: str, port: int, banner: str | None = None, start: str = "/ui", *, reloads: bool = False
) -> None:
    if reloads:
        hold_hangups()
    database = open_database(config.database_location, create=False)
    keys = KeyRing(KeyStore(database))
    access = Access(keys, Strangers(), config.listen.model_copy(update={"host": host}), holds_provider_key=False)
    dashboard = Dashboard(config, banner)

    async def work(listener: socket.socket) -> None:
        if reloads:
            _follow_the_config(dashboard, Edition(config))
        await _serve(Door(dashboard, lambda: access, keys, database), keys, config.limits, listener, start)

    with listen(host, port) as listener:
        uvloop.run(work(listener))


def _follow_the_config(dashboard: Dashboard, first: Edition) -> None:
    def reload() -> None:
        try:
            dashboard.use(first.read_again().config)
        except UserError as error:
            first.after_refusing(error)
        else:
            log.info("reloaded the config")

    on_hangup(reload)


async def _serve(door: Door, keys: KeyRing, limits: Limits, listener: socket.socket, start: str) -> None:
    stopping = stop_signal()

    async def handle(request: web.BaseRequest) -> web.StreamResponse:
        if request.path.split("/")[1:2] != ["ui"]:
            return web.Response(status=302, headers={"Location": start})
        return await door.handle(request)

    http = http_server(handle, lambda: limits)
    log.info("the dashboard is at %s%s (Ctrl-C stops it)", address_of(listener), start)
    server = await asyncio.get_running_loop().create_server(http, sock=listener)
    async with Supervisor().running("keys", keys.keep_fresh):
        await stopping.wait()
    server.close()
    await http.shutdown(0.5)
    await door.close()
