"""The pipeline's stage for a call that uploads, submits, looks at or downloads a batch."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from tallygate.accounting.database.interface import DatabaseUnavailable
from tallygate.accounting.journal.writer import Journal
from tallygate.accounting.late_news import Manifest
from tallygate.proxy.access.admission import check_batch_models
from tallygate.proxy.context.check import ContextBudget
from tallygate.proxy.dialects.batches import BatchApi
from tallygate.proxy.exchange import Client, PassingOn, Request
from tallygate.proxy.faults import Guard
from tallygate.proxy.heavy_work import off_loop
from tallygate.proxy.late.fetching import FetchFailed, fetch
from tallygate.proxy.late.links import LinkRewriter
from tallygate.proxy.late.manifests import ManifestBuilder, is_for_a_batch, pieces_of_file
from tallygate.proxy.late.results import ResultReader, Source
from tallygate.proxy.late.tap import ResultTap
from tallygate.proxy.settings import Limits
from tallygate.proxy.upstream import outgoing
from tallygate.proxy.upstream.attempt import Attempt, Finished
from tallygate.proxy.upstream.upstreams import Upstream

_UPLOADS_REMEMBERED = 1000
# Long enough for another process to book the upload.
_LOOKUP_SECONDS = 0.6
_SECONDS_BETWEEN_LOOKS = 0.05
_FETCH_WAIT_SECONDS = 30
_HEADERS_OF_A_BODY = ("content-type", "content-encoding", "content-md5", "idempotency-key", "range")


@dataclass(frozen=True)
class BatchCalls:
    journal: Journal
    budget: ContextBudget
    limits: Limits
    assumed_output: int
    has_caps: bool
    redact: Callable[[str], str]
    look_up: Callable[[str, str], Manifest | None]
    """Asks the ledger about a file's id and its upstream."""
    _uploads: dict[tuple[str, str], Manifest] = field(default_factory=dict)

    async def prepare(self, attempt: Attempt, upstream: Upstream) -> None:
        """Gives the attempt the manifest of what it uploads or submits. Raises Refusal."""
        request, api = attempt.request, attempt.request.dialect
        step, caller = request.incoming.route.path.batch_step, request.caller
        assert isinstance(api, BatchApi)
        with Guard(attempt.faults, "reading"):
            if step == "upload":
                # However small: a line may name a model whose vocabulary must be loaded.
                attempt.manifest = await off_loop(len(request.body.raw), lambda: self._of_upload(api, request))
            elif step == "submit":
                attempt.manifest = await self._of_submission(api, attempt, upstream)
        if step == "submit" and caller and caller.models:
            check_batch_models(caller, attempt.manifest)

    def client_for(self, attempt: Attempt, upstream: Upstream, client: Client) -> PassingOn:
        """What the relay is to write the reply to. It must be closed."""
        api, incoming = attempt.request.dialect, attempt.request.incoming
        path = incoming.route.path
        assert isinstance(api, BatchApi)
        if path.batch_step == "download" and path.stored_id:
            source = Source.of(upstream, self.redact)
            reader = ResultReader(api, source, self.journal, path.stored_id, self.limits.body_bytes)
            return ResultTap(client, reader, attempt.faults)
        return LinkRewriter(client, api, incoming, attempt.faults) if api.link_field else PassingOn(client)

    def observe(self, finished: Finished) -> None:
        """A submission follows its upload at once, sooner than the ledger hears of it."""
        attempt, _, call = finished
        if attempt.manifest and call.outcome == "ok" and call.response_id and call.upstream:
            if len(self._uploads) >= _UPLOADS_REMEMBERED:
                self._uploads.clear()
            self._uploads[call.response_id, call.upstream] = attempt.manifest

    def _builder(self, api: BatchApi) -> ManifestBuilder:
        return ManifestBuilder(api, self.budget, self.assumed_output, self.limits.body_bytes)

    def _of_upload(self, api: BatchApi, request: Request) -> Manifest | None:
        if not is_for_a_batch(request.body.raw):
            return None
        builder = self._builder(api)
        for piece in pieces_of_file(request.body.raw, request.incoming.headers.get("content-type", "")):
            builder.feed(piece)
        manifest = builder.finish()
        return manifest if manifest.requests else None

    async def _of_submission(self, api: BatchApi, attempt: Attempt, upstream: Upstream) -> Manifest | None:
        request = attempt.request
        submission = request.body.json or {}
        if (lines := api.requests_in(submission)) is not None:
            builder = self._builder(api)
            await off_loop(len(request.body.raw), partial(builder.add_parsed, lines))
            return builder.finish()
        file_id = api.input_file_of(submission)
        is_needed_now = self.has_caps or (request.caller and request.caller.models)
        if not (file_id and is_needed_now):
            return None
        return await self._of_known_file(file_id, upstream) or await self._of_fetched_file(
            api, file_id, attempt, upstream
        )

    async def _of_known_file(self, file_id: str, upstream: Upstream) -> Manifest | None:
        if manifest := self._uploads.get((file_id, upstream.name)):
            return manifest
        with suppress(TimeoutError, DatabaseUnavailable):
            async with asyncio.timeout(_LOOKUP_SECONDS):
                while not (manifest := await asyncio.to_thread(self.look_up, file_id, upstream.name)):
                    await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        return manifest

    async def _of_fetched_file(
        self, api: BatchApi, file_id: str, attempt: Attempt, upstream: Upstream
    ) -> Manifest | None:
        """For one that was uploaded elsewhere, or in parts. It is read with the credentials of the submission."""
        download = outgoing.build(attempt, upstream, None)._replace(
            method="GET", path=api.path_of_file(file_id), body=b""
        )
        for name in _HEADERS_OF_A_BODY:
            download.headers.popall(name, None)
        builder = self._builder(api)
        try:
            await fetch(
                upstream,
                download,
                lambda piece: off_loop(len(piece), partial(builder.feed, piece)),
                _FETCH_WAIT_SECONDS,
            )
        except FetchFailed:
            return None
        manifest = await off_loop(0, builder.finish)
        return manifest if manifest.requests else None
