"""Asks a provider for the batches and background responses that are pending, so that they get booked unread."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from multidict import CIMultiDict

from tallygate.accounting.database.interface import Database, DatabaseUnavailable
from tallygate.accounting.journal.writer import VERSION, Entry, Journal
from tallygate.accounting.late_news import BatchEnded
from tallygate.accounting.ledger.batch_store import BatchStore
from tallygate.accounting.ledger.poll_store import PollStore, Work
from tallygate.proxy import closing, wire_json
from tallygate.proxy.dialects.base import Dialect
from tallygate.proxy.dialects.batches import BatchApi
from tallygate.proxy.dialects.paths import PathFacts
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.faults import log_once
from tallygate.proxy.front_door.routes import find_route
from tallygate.proxy.heavy_work import off_loop_if_large
from tallygate.proxy.late.fetching import FetchFailed, fetch
from tallygate.proxy.late.results import ResultReader, Source
from tallygate.proxy.settings import Limits
from tallygate.proxy.upstream.client import Outgoing
from tallygate.proxy.upstream.upstreams import Upstream

_FIRST_POLL_SECONDS = 5
_LONGEST_NAP_SECONDS = 1
# A process that dies while it polls leaves the work to the others after this long.
_LEASE_SECONDS = 120
_FETCH_WAIT_SECONDS = 40
_LEASE_RENEWED_SECONDS = 20
# Work that is only just made may not be found yet.
_NOT_FOUND_IS_FINAL_SECONDS = 600
# Providers keep results no longer.
_GIVE_UP_SECONDS = 31 * 86400
log = logging.getLogger(__name__)


@dataclass
class Poller:
    """For one upstream. Every process has one, and the ledger lends each piece of work to one of them at a time."""

    upstream: Upstream
    database: Database
    journal: Journal
    limits: Limits
    redact: Callable[[str], str]
    _warned_of: set[int | None] = field(default_factory=set)

    async def run(self) -> None:
        every, polls = self.upstream.settings.poll_every, PollStore(self.database)
        first_wait = min(every, _FIRST_POLL_SECONDS)
        while True:
            await asyncio.sleep(min(every, _LONGEST_NAP_SECONDS))
            with suppress(DatabaseUnavailable):
                while work := await asyncio.to_thread(polls.take, self.upstream.name, first_wait, _LEASE_SECONDS):
                    await self._take_turn(work, polls, first_wait)

    async def _take_turn(self, work: Work, polls: PollStore, first_wait: float) -> None:
        age = (datetime.now(UTC) - datetime.fromisoformat(work.started_at)).total_seconds()
        is_over = False
        try:
            is_over = await self._poll(work, polls, age)
        finally:
            # Also when the process stops or reloads, so that the next one need not wait for the lease.
            with suppress(DatabaseUnavailable):
                if is_over:
                    await asyncio.to_thread(polls.finish, work)
                else:
                    wait = min(self.upstream.settings.poll_every, max(first_wait, age / 2))
                    await asyncio.to_thread(polls.put_off, work, wait)

    async def _poll(self, work: Work, polls: PollStore, age: float) -> bool:
        """Returns whether there is no point in asking again."""
        status = None
        try:
            if await self._look_at(work, polls):
                return True
        except FetchFailed as failure:
            status = failure.status
            if status not in self._warned_of:
                self._warned_of.add(status)
                log.warning("cannot poll %s at the upstream %r: %s", work.id, work.upstream, failure)
        except DatabaseUnavailable:
            raise
        except Exception as fault:  # one odd reply must not hold up the other work
            log_once("polling", fault)
        is_gone = status in (404, 410) and age > _NOT_FOUND_IS_FINAL_SECONDS
        if is_gone or age > _GIVE_UP_SECONDS:
            log.warning("%s is no longer polled; its call stays pending until its results are seen", work.id)
            return True
        return False

    async def _look_at(self, work: Work, polls: PollStore) -> bool:
        """Returns whether all that it has to show is in the journal."""
        route = find_route("GET", f"/v1{work.path}")
        if route is None:
            return True
        body = await self._fetch_json(self._get(work, route.dialect, route.path))
        if not isinstance(route.dialect, BatchApi):
            return self._settle_response(work, route.dialect, body)
        end = route.dialect.read_end(work.id, body)
        if end is None:
            return False
        await self._read_batch(work, route.dialect, end, polls)
        return bool(end.answers_file or not end.answered)

    def _settle_response(self, work: Work, dialect: Dialect, body: wire_json.Json) -> bool:
        reply, source = Reply(), Source.of(self.upstream, self.redact)
        dialect.read_reply(body, reply)
        if reply.unfinished or reply.finish_reason is None:
            return False
        result = source.blank_call()
        source.describe(result, dialect, work.path, reply)
        result.response_id, result.outcome = work.id, closing.outcome_of_result(reply)
        self.journal.settled(result)
        return True

    async def _read_batch(self, work: Work, api: BatchApi, end: BatchEnded, polls: PollStore) -> None:
        source = Source.of(self.upstream, self.redact)
        self.journal.seen([Entry(VERSION, "seen", source.blank_call(), news=(end,))])
        for file_id in filter(None, (end.answers_file, end.errors_file)):
            if await asyncio.to_thread(BatchStore(self.database).is_read, file_id):
                continue
            path = api.path_of_file(file_id)
            reader = ResultReader(api, source, self.journal, file_id, self.limits.body_bytes)
            await self._download(self._get(work, api, path), reader, work, polls)
            if reader.unreadable:
                log.warning(
                    "%d lines of the results of %s cannot be read, and are not booked", reader.unreadable, work.id
                )

    async def _download(self, outgoing: Outgoing, reader: ResultReader, work: Work, polls: PollStore) -> None:
        renewed_at = time.monotonic()

        async def take(piece: bytes) -> None:
            nonlocal renewed_at
            await reader.feed(piece)
            if time.monotonic() > renewed_at + _LEASE_RENEWED_SECONDS:
                renewed_at = time.monotonic()
                await asyncio.to_thread(polls.put_off, work, _LEASE_SECONDS)

        await fetch(self.upstream, outgoing, take, _FETCH_WAIT_SECONDS)
        await reader.finish(is_whole=True)

    async def _fetch_json(self, outgoing: Outgoing) -> wire_json.Json:
        body = bytearray()

        async def take(piece: bytes) -> None:
            body.extend(piece)
            if len(body) > self.limits.body_bytes:
                raise FetchFailed

        await fetch(self.upstream, outgoing, take, _FETCH_WAIT_SECONDS)
        return await off_loop_if_large(len(body), lambda: wire_json.parse_reply(bytes(body))) or {}

    def _get(self, work: Work, dialect: Dialect, path: PathFacts) -> Outgoing:
        headers = CIMultiDict({"User-Agent": "tallygate", "Accept-Encoding": "identity"})
        headers.update({**self.upstream.dialect.required_headers, **work.scope.headers})
        self.upstream.authorize(headers, work.scope.key_header or dialect.key_header)
        return Outgoing("GET", path, work.scope.query, headers, b"")
