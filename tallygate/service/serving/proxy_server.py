"""The life of a serving process."""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing

import uvloop

from tallygate.accounting.database.connect import open_database
from tallygate.accounting.errors import UserError
from tallygate.accounting.journal.writer import Journal
from tallygate.config import Config
from tallygate.evaluators.panel import Seat
from tallygate.proxy.access.key_store import KeyStore
from tallygate.proxy.front_door.server import Server
from tallygate.proxy.loopback import is_loopback
from tallygate.service.evaluation.judges import seat_evaluators
from tallygate.service.evaluation.judging import judging
from tallygate.service.gateway import Gateway
from tallygate.service.serving.listener import address_of, listen
from tallygate.service.serving.own_routes import OwnRoutes
from tallygate.service.serving.upkeep import expire_text, upkeep
from tallygate.service.serving.workers import Crew, supervise

_SECONDS_TO_CLOSE = 25
_ALONE = Crew()
log = logging.getLogger(__name__)


def serve(config: Config) -> None:
    gateway = Gateway(config)
    evaluation = config.evaluation
    seats = seat_evaluators(gateway) if evaluation.judges_answers and evaluation.concurrency else []
    for name in gateway.runtime.prices.unknown_aliases(config):
        log.warning("same_as names %r, which has no price or window; check its spelling, and the `provider`", name)
    _refuse_to_serve_strangers(gateway)
    with listen(config.listen.host, config.listen.port) as listener:

        def work(crew: Crew) -> None:
            # One worker judges, so that a local judge is loaded once.
            uvloop.run(_serve_until_stopped(gateway, [] if crew.number else seats, listener, crew))
            if gateway.books.bookkeeper.dropped:
                sys.exit(1)

        if config.listen.workers == 1:
            work(_ALONE)
        else:
            # Whatever is wrong is said once, and not by each worker.
            open_database(config.database_location).close()
            Journal(config.journal_path).close()
            supervise(config.listen.workers, work, listener.close)


def judge_only(config: Config, concurrency: int) -> None:
    async def work() -> None:
        stopping = stop_signal()
        gateway = Gateway(config)
        seats = seat_evaluators(gateway)
        async with (
            gateway,
            judging(gateway, seats, concurrency),
            gateway.books.supervisor.running("retention", lambda: expire_text(gateway)),
        ):
            log.info("judging the answers that wait in %s", gateway.database.name)
            await stopping.wait()

    uvloop.run(work())


def stop_signal(grace: float = 0) -> asyncio.Event:
    """A database that hangs must not keep the process alive: the journal has the calls."""
    stopping = asyncio.Event()
    deadline = threading.Timer(grace + _SECONDS_TO_CLOSE, os._exit, [1])
    deadline.daemon = True

    def stop() -> None:
        if not stopping.is_set():
            deadline.start()
        stopping.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop)
    return stopping


async def _serve_until_stopped(gateway: Gateway, seats: Sequence[Seat], listener: socket.socket, crew: Crew) -> None:
    stopping = stop_signal(gateway.config.listen.shutdown_grace)
    async with proxy_running(gateway, seats, listener, crew), crew.joined(gateway.books.metrics, stopping.set):
        if crew.number == 0:
            log.info("listening on %s/v1, with the books in %s", address_of(listener), gateway.database.name)
        await stopping.wait()


@asynccontextmanager
async def proxy_running(
    gateway: Gateway, seats: Sequence[Seat], listener: socket.socket, crew: Crew = _ALONE
) -> AsyncIterator[None]:
    config = gateway.config
    async with gateway, judging(gateway, seats, config.evaluation.concurrency), upkeep(gateway):
        gateway.books.vocabularies.preload(gateway.runtime.prices.catalog.names_with_windows())
        server = Server(gateway.handle, lambda: gateway.config.limits)
        routes = OwnRoutes(gateway, server, crew)
        collect_garbage_rarely()
        await server.start(listener)
        try:
            yield
        finally:
            if server.open_calls:
                log.info("stopping; %d open calls have %g s to finish", server.open_calls, config.listen.shutdown_grace)
            await server.stop(config.listen.shutdown_grace)
            await routes.close()


def _refuse_to_serve_strangers(gateway: Gateway) -> None:
    settings = gateway.config.listen
    if is_loopback(settings.host) or settings.let_anyone_spend_my_keys or not gateway.runtime.holds_provider_key:
        return
    with closing(open_database(gateway.config.database_location)) as database:
        if not KeyStore(database).by_hash():
            raise UserError(
                f"on {settings.host or 'every address'} anyone who can reach the port could spend your provider's key; "
                "run `tallygate keys create NAME` first, or set listen.let_anyone_spend_my_keys: true"
            )


def collect_garbage_rarely() -> None:
    # The price table is some 100,000 objects that every full collection would otherwise walk.
    gc.freeze()
    gc.set_threshold(20_000)
