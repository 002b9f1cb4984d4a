"""The life of a serving process."""

import asyncio
import gc
import logging
import socket
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass, replace
from functools import partial

import uvloop

from tallygate.accounting.database.connect import open_database
from tallygate.accounting.journal.writer import Journal
from tallygate.config import Config
from tallygate.proxy.exchange import Incoming
from tallygate.proxy.front_door.server import Server
from tallygate.proxy.front_door.socket_client import SocketClient
from tallygate.service.gateway import Gateway
from tallygate.service.serving.crew import Crew, Workers
from tallygate.service.serving.editions import Edition, refuse_to_serve_strangers
from tallygate.service.serving.listener import address_of
from tallygate.service.serving.own_routes import OwnRoutes
from tallygate.service.serving.port import SECONDS_BETWEEN_LOOKS, Port
from tallygate.service.serving.reloading import Plan, Reloader
from tallygate.service.serving.roles import PROXY, Role, worker_role
from tallygate.service.serving.signals import Stopping, hold_hangups, on_hangup, stop_signal
from tallygate.service.serving.upkeep import expire_text, upkeep
from tallygate.service.serving.watching import check_alerts, watching
from tallygate.service.serving.workers import HANDED_OVER, Parent

# After a hand-over clients go on calling, and a busy connection brings its next call within this time.
_SECONDS_TO_LINGER = 2
_ALONE = Crew()
log = logging.getLogger(__name__)


@dataclass
class Serving:
    """A proxy that is taking calls."""

    reloader: Reloader
    is_handed_over: bool = False

    def hand_over(self, stopping: Stopping) -> None:
        self.is_handed_over = True
        stopping.ask()


def serve(config: Config, *, take_over: bool = False) -> None:
    hold_hangups()
    gateway = Gateway(config)
    plan = Plan(Edition(config), gateway, PROXY.seat(gateway))
    refuse_to_serve_strangers(config)
    check_alerts(config)
    gateway.runtime.prices.warn_of_unknown_aliases(config)
    with closing(Port(config, take_over=take_over)) as port:
        if config.listen.workers == 1:
            uvloop.run(_serve_alone(plan, port))
            _fail_if_calls_were_dropped(gateway)
        else:
            # Whatever is wrong is said once, and not by each worker.
            open_database(config.database_location).close()
            Journal(config.journal_path).close()
            Parent(plan, port, partial(_work, port)).run()


def _work(port: Port, plan: Plan, crew: Workers) -> None:
    uvloop.run(_serve_as_worker(plan, port.listener, crew))
    _fail_if_calls_were_dropped(plan.gateway)


def judge_only(config: Config, concurrency: Callable[[Config], int]) -> None:
    async def work() -> None:
        stopping = stop_signal()
        gateway, role = Gateway(config), Role("the worker", concurrency, takes_calls=False)
        reloader = Reloader(Plan(Edition(config), gateway, role.seat(gateway)), role)
        on_hangup(reloader.ask)
        async with (
            gateway,
            reloader.running(),
            gateway.books.supervisor.running("retention", lambda: expire_text(gateway)),
        ):
            log.info("judging the answers that wait in %s", gateway.database.name)
            await stopping.wait()

    hold_hangups()
    uvloop.run(work())


async def _serve_alone(plan: Plan, port: Port) -> None:
    gateway = plan.gateway
    stopping = stop_signal(lambda: gateway.config.listen.shutdown_grace)

    async def wait_for_successor(serving: Serving) -> None:
        while not port.is_taken_over():
            await asyncio.sleep(SECONDS_BETWEEN_LOOKS)
        serving.hand_over(stopping)

    async with proxy_running(plan, port.listener) as serving:
        on_hangup(serving.reloader.ask)
        port.claim()
        _announce(gateway, port.listener)
        async with gateway.books.supervisor.running("hand-over", partial(wait_for_successor, serving)):
            await stopping.wait()
        port.keep_only_listener()


async def _serve_as_worker(plan: Plan, listener: socket.socket, crew: Workers) -> None:
    gateway, role = plan.gateway, worker_role(crew.number)
    stopping = stop_signal(lambda: gateway.config.listen.shutdown_grace)
    if not role.concurrency(gateway.config):
        plan = replace(plan, seats=[])
    # It outlasts the proxy's block, so that the calls which end while it drains are counted too.
    async with AsyncExitStack() as sharing, proxy_running(plan, listener, crew, role) as serving:
        collect = gateway.books.metrics
        await sharing.enter_async_context(crew.sharing(collect))
        asyncio.get_running_loop().add_signal_handler(HANDED_OVER, serving.hand_over, stopping)
        crew.obey(serving.reloader.ask, stopping.ask)
        crew.report_ready()
        if crew.number == 0:
            _announce(gateway, listener)
        async with gateway.books.supervisor.running("metrics", partial(crew.keep_saving, collect)):
            await stopping.wait()


async def _relay_socket(gateway: Gateway, incoming: Incoming, client: SocketClient) -> None:
    from tallygate.proxy.sockets.session import relay_socket  # most proxies never need it

    await relay_socket(lambda: gateway.pipeline, incoming, client)


@asynccontextmanager
async def proxy_running(
    plan: Plan, listener: socket.socket, crew: Crew = _ALONE, role: Role = PROXY
) -> AsyncIterator[Serving]:
    gateway, reloader = plan.gateway, Reloader(plan, role)
    serving = Serving(reloader)
    async with gateway, upkeep(gateway), reloader.running(), watching(gateway, address_of(listener), crew.number == 0):
        server = Server(gateway.handle, lambda: gateway.config.limits)
        server.handle_socket = partial(_relay_socket, gateway)
        reloader.calls_under_way = server.under_way
        routes = OwnRoutes(gateway, server, crew, reloader)
        collect_garbage_rarely()
        await server.start(listener)
        try:
            yield serving
        finally:
            grace = gateway.config.listen.shutdown_grace
            if server.open_calls:
                log.info("stopping; %d open calls have %g s to finish", server.open_calls, grace)
            await server.stop(grace, _SECONDS_TO_LINGER if serving.is_handed_over else 0)
            await routes.close()


def _fail_if_calls_were_dropped(gateway: Gateway) -> None:
    if gateway.books.bookkeeper.dropped:
        sys.exit(1)


def _announce(gateway: Gateway, listener: socket.socket) -> None:
    log.info("listening on %s/v1, with the books in %s", address_of(listener), gateway.database.name)


def collect_garbage_rarely() -> None:
    # The price table is some 100,000 objects that every full collection would otherwise walk.
    gc.freeze()
    gc.set_threshold(20_000)
