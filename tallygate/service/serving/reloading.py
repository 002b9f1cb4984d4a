"""Moves a running gateway from one config to the next, and closes what the old one used once nothing needs it."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from tallygate.accounting.database.interface import DatabaseUnavailable
from tallygate.config import Config
from tallygate.service.evaluation.judging import Judging
from tallygate.service.gateway import Gateway
from tallygate.service.serving.editions import Edition, refuse_to_serve_strangers
from tallygate.service.serving.roles import Role
from tallygate.service.serving.upkeep import upkeep_of_runtime
from tallygate.service.serving.watching import check_alerts

if TYPE_CHECKING:
    from tallygate.evaluators.panel import Seat

_SECONDS_BETWEEN_TRIES = 1
_WAITS_FOR_DATABASE = "a new kind of cap needs the database, which is not available; trying again"
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """A config that has been built whole, and so has passed every check. Nothing of it runs yet."""

    edition: Edition
    gateway: Gateway
    seats: Sequence[Seat]


class Reloader:
    """Runs the judges and the other jobs that a config asks for. One reload goes on at a time, and the latest wins."""

    def __init__(self, plan: Plan, role: Role) -> None:
        self.edition = plan.edition
        self.followers: list[Callable[[Config], None]] = []
        """Each is told of a new config at the moment that calls begin to get it."""
        self.calls_under_way: Callable[[], list[asyncio.Task[Any]]] = list
        self._gateway = plan.gateway
        self._first_seats = plan.seats
        self._role = role
        self._is_asked = asyncio.Event()
        self._given: Edition | None = None
        self._jobs = AsyncExitStack()
        self._retiring: set[asyncio.Task[None]] = set()

    def ask(self, edition: Edition | None = None) -> None:
        """A worker is given the edition that its parent has read. Any other process reads the file itself."""
        self._given = edition
        self._is_asked.set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Inside the gateway's block."""
        self._judging = Judging(self._gateway.books)
        try:
            await self._jobs.enter_async_context(self._jobs_of(self._gateway))
            await self._judging.use(self._first_seats, self._role.evaluation(self._gateway.config))
            async with self._gateway.books.supervisor.running("reload", self._keep_up):
                yield
        finally:
            await self._judging.close()
            await self._jobs.aclose()
            await asyncio.gather(*self._retiring)

    async def _keep_up(self) -> None:
        while True:
            await self._is_asked.wait()
            self._is_asked.clear()
            try:
                await self._reload(self._given or await asyncio.to_thread(self._read))
            except Exception as fault:
                self.edition = self.edition.after_refusing(fault)

    def _read(self) -> Edition:
        edition = self.edition.read_again()
        if self._role.takes_calls:
            refuse_to_serve_strangers(edition.config, self.edition.config)
            check_alerts(edition.config)
        return edition

    async def _reload(self, edition: Edition) -> None:
        if edition.reloads == self.edition.reloads:  # the parent has refused the file
            self.edition = edition
            return
        # In threads, because calls go on meanwhile.
        successor = await asyncio.to_thread(self._gateway.successor, edition.config)
        seats = await asyncio.to_thread(self._role.seat, successor)
        if self._given is None:
            successor.runtime.prices.warn_of_unknown_aliases(edition.config)
        if await self._count_for_caps(edition.config):
            await self._switch(Plan(edition, successor, seats))
            log.info("%s reloaded the config", self._role.name)

    async def _count_for_caps(self, config: Config) -> bool:
        """Waits out a database that is away. Returns False if a newer reload was asked for meanwhile."""
        while not self._is_asked.is_set():
            with suppress(DatabaseUnavailable):
                await asyncio.to_thread(self._gateway.books.count_for, config.caps, _SECONDS_BETWEEN_TRIES)
                return True
            if self.edition.error != _WAITS_FOR_DATABASE:
                log.error("not reloaded yet: %s", _WAITS_FOR_DATABASE)
                self.edition = replace(self.edition, error=_WAITS_FOR_DATABASE)
            await asyncio.sleep(_SECONDS_BETWEEN_TRIES)
        return False

    async def _switch(self, plan: Plan) -> None:
        gateway, successor = self._gateway, plan.gateway
        successor.runtime.inherit(gateway.runtime)
        dropped_judges = [judge for name, judge in gateway.local_judges.items() if name not in successor.local_judges]
        closings = [gateway.runtime.upstreams.close, *(judge.close for judge in dropped_judges)]
        old_jobs = self._jobs
        async with AsyncExitStack() as unless_switched:
            unless_switched.push_async_callback(successor.runtime.upstreams.close)
            jobs = await unless_switched.enter_async_context(AsyncExitStack())
            await jobs.enter_async_context(self._jobs_of(successor))
            gateway.become(successor)
            self._jobs = jobs.pop_all()
            unless_switched.pop_all()
        self.edition = plan.edition
        for follow in self.followers:
            follow(gateway.config)
        await self._judging.use(plan.seats, self._role.evaluation(gateway.config))
        users = [*self.calls_under_way(), *self._judging.under_way()]
        retiring = asyncio.create_task(_retire(old_jobs, users, closings))
        self._retiring.add(retiring)
        retiring.add_done_callback(self._retiring.discard)

    def _jobs_of(self, gateway: Gateway) -> AbstractAsyncContextManager[None]:
        return upkeep_of_runtime(gateway) if self._role.takes_calls else nullcontext()


async def _retire(
    jobs: AsyncExitStack, users: Sequence[asyncio.Task[Any]], closings: Sequence[Callable[[], Awaitable[None]]]
) -> None:
    await jobs.aclose()
    if users:
        await asyncio.wait(users)
    for close in closings:
        await close()
