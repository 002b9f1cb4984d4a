"""The life of a serving process."""

import asyncio
import gc
import logging
import signal
import socket

import uvloop

from tallygate.config import Config
from tallygate.proxy.server import Server
from tallygate.service.gateway import Gateway
from tallygate.service.judges import seat_evaluators
from tallygate.service.judging import judging
from tallygate.service.listener import address_of, listen
from tallygate.service.own_routes import health_route, metrics_route
from tallygate.service.upkeep import upkeep

log = logging.getLogger(__name__)


def serve(config: Config) -> None:
    with listen(config.listen.host, config.listen.port) as listener:
        uvloop.run(_serve(config, listener))


def judge_only(config: Config, concurrency: int) -> None:
    async def work() -> None:
        stopping, gateway = stop_signal(), Gateway(config)
        seats = seat_evaluators(gateway)
        async with gateway, judging(gateway, seats, concurrency):
            log.info("judging the answers that wait in %s", gateway.database.name)
            await stopping.wait()

    uvloop.run(work())


def stop_signal() -> asyncio.Event:
    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    return stopping


async def _serve(config: Config, listener: socket.socket) -> None:
    stopping = stop_signal()
    gateway = Gateway(config)
    for name in gateway.prices.unknown_aliases(config):
        log.warning("same_as names %r, which has no price or window; check its spelling, and the `provider`", name)
    evaluation = config.evaluation
    seats = seat_evaluators(gateway) if evaluation.judges_answers and evaluation.concurrency else []
    async with gateway, judging(gateway, seats, evaluation.concurrency), upkeep(gateway):
        gateway.vocabularies.preload(gateway.prices.catalog.names_with_windows())
        server = Server(gateway.pipeline)
        server.own_routes["healthz"] = health_route(gateway, lambda: server.open_calls)
        server.own_routes["metrics"] = metrics_route(gateway)
        # The price table is some 100,000 objects that every full collection would otherwise walk.
        gc.freeze()
        gc.set_threshold(20_000)
        await server.start(listener)
        log.info("listening on %s/v1, with the books in %s", address_of(listener), gateway.database.name)
        await stopping.wait()
        if server.open_calls:
            log.info("stopping; %d open calls have %g s to finish", server.open_calls, config.listen.shutdown_grace)
        await server.stop(config.listen.shutdown_grace)
