"""The app's side of a call: what it sent, and the way back to it. `upstream/attempt.py` has the provider's side."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from msgspec import Struct
from multidict import CIMultiDict

from tallygate.accounting.call import Call, Kind
from tallygate.accounting.prices.catalog import matches
from tallygate.proxy.allowance import Allowance
from tallygate.proxy.annotations import NO_ANNOTATIONS, Annotations
from tallygate.proxy.dialects import dialect_shown_by
from tallygate.proxy.dialects.base import Dialect
from tallygate.proxy.dialects.paths import PathFacts
from tallygate.proxy.dialects.prompt import Prompt
from tallygate.proxy.wire_json import Json

Interruption = Literal["client_left", "silent", "stopped"]


class ClientGone(Exception):
    """The caller hung up."""


class Client(Protocol):
    """The caller's end: an HTTP connection, or the product's own judges."""

    async def read(self, limit: int) -> bytes: ...
    async def send(self, status: int, headers: CIMultiDict[str], body: bytes) -> None: ...
    async def start(self, status: int, headers: CIMultiDict[str]) -> None: ...
    async def write(self, data: bytes) -> None: ...
    async def end(self) -> None: ...
    def write_at_once(self, data: bytes) -> bool:
        """As `write`, if that needs no waiting. Otherwise it writes nothing, and returns False."""

    async def make_room(self, size: int) -> None:
        """Waits until this many more bytes of a large reply may be held in memory."""

    def break_off(self) -> None:
        """Ends a started reply so that the caller can tell that it is incomplete."""

    def why_cancelled(self) -> Interruption:
        """The caller left, its own time limit ran out, or the proxy is stopping."""


class PassingOn:
    """A client that hands everything to another. Subclass it to see or change a reply on its way."""

    def __init__(self, client: Client) -> None:
        self._client = client

    async def read(self, limit: int) -> bytes:
        return await self._client.read(limit)

    async def send(self, status: int, headers: CIMultiDict[str], body: bytes) -> None:
        await self._client.send(status, headers, body)

    async def start(self, status: int, headers: CIMultiDict[str]) -> None:
        await self._client.start(status, headers)

    async def write(self, data: bytes) -> None:
        await self._client.write(data)

    def write_at_once(self, data: bytes) -> bool:
        return False  # so that a subclass sees every byte in `write`

    async def end(self) -> None:
        await self._client.end()

    async def make_room(self, size: int) -> None:
        await self._client.make_room(size)

    def break_off(self) -> None:
        self._client.break_off()

    def why_cancelled(self) -> Interruption:
        return self._client.why_cancelled()

    async def aclose(self) -> None:
        """The attempt is over, however it ended."""


class Route(NamedTuple):
    """All that a request's method and path say."""

    dialect: Dialect
    path: PathFacts
    endpoint: str
    upstream: str | None
    """From a `/to/NAME` prefix."""
    tags: str
    """From `/t/TAGS` prefixes."""
    climbs: bool
    """The path has a `..` segment."""
    is_socket: bool = False


@dataclass(slots=True)
class Incoming:
    """The head of a request. The fields with defaults are for the product's own calls."""

    method: str
    route: Route
    query: str
    headers: Mapping[str, str]
    kind: Kind = "app"
    parent: Call | None = None
    run_id: str | None = None
    on_booked: Callable[[Call], None] | None = None


class Caller(Struct, frozen=True, gc=False):
    """The proxy key that a request came with."""

    name: str
    models: list[str]
    """Globs of the models that it may use. Empty means all."""
    tags: dict[str, str]
    status: str

    def may_use(self, model: str) -> bool:
        return not self.models or any(matches(model, glob) for glob in self.models)


class Attribution(Struct, frozen=True, gc=False):
    """Who a call is for."""

    user: str | None = None
    session: str | None = None
    tags: dict[str, str] = {}


class Body(Struct, frozen=True, gc=False):
    """A request's body, and what was read from it."""

    raw: bytes = b""
    json: Json | None = None
    """None where it has no JSON object that can be read."""
    model: str | None = None
    streams: bool = False
    prompt_hash: str | None = None
    flags: tuple[str, ...] = ()
    prompt_version: str | None = None


class Request:
    """What the app sent. Only the pipeline writes to it, as each stage returns what it found.

    A request that is refused early keeps the defaults for what was never read.
    """

    caller: Caller | None = None
    attribution = Attribution()
    body = Body()
    annotations: Annotations = NO_ANNOTATIONS
    allowances: Sequence[Allowance] = ()
    """How its caller stands under the rate limits."""
    _prompt: Prompt | None = None

    def __init__(self, incoming: Incoming) -> None:
        self.incoming = incoming
        self.dialect = incoming.route.dialect

    @property
    def prompt(self) -> Prompt:
        """Read only when it is needed: most calls are relayed and booked without it."""
        if self._prompt is None:
            self._prompt = self.dialect.read_prompt(self.body.json or {})
        return self._prompt

    @property
    def tags(self) -> dict[str, str]:
        """A key's own tags outrank those that its caller sends."""
        if self.caller and self.caller.tags:
            return self.attribution.tags | self.caller.tags
        return self.attribution.tags

    @property
    def client_dialect(self) -> Dialect:
        """The API whose key header and errors the caller's SDK expects."""
        return dialect_shown_by(self.incoming.headers) or self.dialect

    def show_allowances(self, reply_headers: CIMultiDict[str]) -> None:
        if self.allowances:
            self.client_dialect.rate_headers.show(self.allowances, reply_headers)


class Stopwatch:
    """Starts from the wall clock, and goes on by a clock that never jumps."""

    __slots__ = ("_started", "started_micros")

    def __init__(self) -> None:
        self.started_micros = time.time_ns() // 1000
        self._started = time.monotonic()

    def micros(self) -> int:
        """Since the start."""
        return int((time.monotonic() - self._started) * 1e6)
