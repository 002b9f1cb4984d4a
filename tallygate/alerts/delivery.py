"""The job that posts queued messages. Each webhook has a task of its own, so a dead one holds up nothing."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from tallygate.accounting.database.interface import DatabaseUnavailable
from tallygate.alerts.outbox import Letter, Outbox
from tallygate.alerts.site import Site
from tallygate.alerts.webhooks.posting import Failure, post
from tallygate.alerts.webhooks.webhook import Webhook

_POLL_SECONDS = 1
_SECONDS_TO_FINISH = 3
log = logging.getLogger(__name__)


class Delivery:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._outbox = Outbox(site.database)
        self._posting: dict[str, asyncio.Task[None]] = {}
        self._known = list(site.webhooks)
        self._is_stopping = False

    async def run(self) -> None:
        self._is_stopping = False
        try:
            while True:
                with suppress(DatabaseUnavailable):
                    await self._start_what_is_due()
                await asyncio.sleep(min(_POLL_SECONDS, self._site.settings.every))
        finally:
            await self._stop()

    async def _start_what_is_due(self) -> None:
        for identity, task in list(self._posting.items()):
            if task.done():
                del self._posting[identity]
                task.result()
        webhooks = self._site.webhooks
        await self._follow_replacements(list(webhooks))
        for identity in await asyncio.to_thread(self._outbox.due) if webhooks else []:
            if identity in webhooks and identity not in self._posting:
                self._posting[identity] = asyncio.create_task(self._empty_queue(webhooks[identity]))

    async def _follow_replacements(self, webhooks: list[str]) -> None:
        """A reload that mends a webhook's URL or style makes it another webhook, which should get what waited."""
        gone = [identity for identity in self._known if identity not in webhooks]
        added = [identity for identity in webhooks if identity not in self._known]
        for old, new in zip(gone, added, strict=False):
            await asyncio.to_thread(self._outbox.readdress, old, new)
        self._known = webhooks

    async def _stop(self) -> None:
        """A post that is cut off is sent again by the next process, so those under way get a moment to end."""
        self._is_stopping = True
        tasks, self._posting = list(self._posting.values()), {}
        if tasks:
            await asyncio.wait(tasks, timeout=_SECONDS_TO_FINISH)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _empty_queue(self, webhook: Webhook) -> None:
        while not self._is_stopping:
            letter = await asyncio.to_thread(self._outbox.lease, webhook.identity)
            if letter is None:
                return
            failure = await post(webhook, letter.alert.message(letter.state))
            await _without_fail(self._next_step(webhook, letter, failure))

    def _next_step(self, webhook: Webhook, letter: Letter, failure: Failure | None) -> Callable[[], None]:
        if failure is None:
            return partial(self._outbox.finish, letter, webhook.style.pause)
        if failure.is_final:
            log.error("%s %s; the message is given up", webhook.name, failure.words)
            return partial(self._outbox.finish, letter, webhook.style.pause)
        if not letter.failures:
            log.error("%s %s; the message will be tried again", webhook.name, failure.words)
        pause = max(webhook.style.pause, failure.pause_after(letter.failures))
        return partial(self._outbox.postpone, letter, pause, failure.words, failure.was_refused)


async def _without_fail(write: Callable[[], None]) -> None:
    """A message that went out must be crossed off, or it would go out again."""
    while True:
        with suppress(DatabaseUnavailable):
            return await asyncio.to_thread(write)
        await asyncio.sleep(0.2)
