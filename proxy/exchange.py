"""One call on its way through the proxy."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, Protocol, TypeVar

from multidict import CIMultiDict
from opentelemetry.trace import Span

from tallygate.accounting import timestamps
from tallygate.accounting.call import Call, Kind, new_id
from tallygate.proxy.dialects import RESPONSES
from tallygate.proxy.dialects.prompt import Prompt
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.front_door.attribution import NO_ANNOTATIONS, Annotations
from tallygate.proxy.front_door.routes import Route
from tallygate.proxy.upstream.upstreams import Upstream
from tallygate.proxy.wire_json import Json

T = TypeVar("T")
# Counting this much text takes about a millisecond.
_INLINE_BYTES = 8 << 10


class ClientGone(Exception):
    """The caller hung up."""


class Client(Protocol):
    """The caller's end: an HTTP connection, or the product's own judges."""

    async def read(self) -> bytes: ...
    async def send(self, status: int, headers: CIMultiDict[str], body: bytes) -> None: ...
    async def start(self, status: int, headers: CIMultiDict[str]) -> None: ...
    async def write(self, data: bytes) -> None: ...
    async def end(self) -> None: ...
    def break_off(self) -> None:
        """Ends a started reply so that the caller can tell that it is incomplete."""


@dataclass(slots=True)
class Incoming:
    method: str
    route: Route
    query: str
    headers: Mapping[str, str]
    kind: Kind = "app"
    parent: Call | None = None
    run_id: str | None = None


class Exchange:
    upstream: Upstream
    raw_body = b""
    body: Json | None = None
    """The request's JSON, or None where it has none that can be read."""
    annotations: Annotations = NO_ANNOTATIONS
    keep: Literal["judge", "capture", "both"] | None = None
    span: Span | None = None
    own_key: str | None = None
    """The secret of the proxy key that the caller sent."""
    added_usage_option = False
    may_be_accepted = False
    """Whether the upstream may have got the request, and has not refused it."""
    timeout: asyncio.Timeout | None = None
    """The time limit on one of the product's own calls."""
    model_list = b""
    """The reply, where the call fetched the upstream's models."""
    is_metered = True
    is_booked = False
    _prompt: Prompt | None = None

    def __init__(self, incoming: Incoming, client: Client) -> None:
        self.started_micros = time.time_ns() // 1000
        self._started = time.monotonic()
        self.incoming = incoming
        self.client = client
        self.dialect = incoming.route.dialect
        self.reply_dialect = RESPONSES if incoming.route.reads_response else self.dialect
        self.reply = Reply()
        self.edits: Json = {}
        """Top-level fields to change before forwarding; None removes one."""
        self.call = Call(
            new_id(self.started_micros),
            timestamps.from_micros(self.started_micros),
            incoming.kind,
            self.dialect.name,
            incoming.route.endpoint,
        )
        self.added_headers = {"x-tallygate-call-id": self.call.id}

    @property
    def prompt(self) -> Prompt:
        if self._prompt is None:
            self._prompt = self.dialect.read_prompt(self.body or {})
        return self._prompt

    def change_prompt(self, field: str, items: list[object]) -> None:
        self.edits[field] = items
        self._prompt = self.dialect.read_prompt({**(self.body or {}), field: items})

    def mark_first_token(self) -> None:
        self.call.first_token_at, self.call.ttft_ms = self._now()

    def mark_complete(self) -> None:
        if self.call.completed_at is None:
            self.call.completed_at, self.call.duration_ms = self._now()

    async def compute(self, work: Callable[[], T]) -> T:
        """Runs work that grows with the call's text, off the event loop if there is much."""
        if len(self.raw_body) + self.reply.characters <= _INLINE_BYTES:
            return work()
        return await asyncio.to_thread(work)

    def _now(self) -> tuple[str, float]:
        micros = int((time.monotonic() - self._started) * 1e6)
        return timestamps.from_micros(self.started_micros + micros), micros / 1000
