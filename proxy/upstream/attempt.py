"""The provider's side of a call: one sending of a request, and how it ended."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

from msgspec import Struct

from tallygate.accounting import timestamps
from tallygate.accounting.call import Call, new_id
from tallygate.accounting.journal.writer import Hold
from tallygate.accounting.late_news import Manifest
from tallygate.accounting.transcript import Sampling
from tallygate.proxy.dialects.paths import PathFacts
from tallygate.proxy.dialects.prompt import Prompt
from tallygate.proxy.dialects.reply import Reply, Said
from tallygate.proxy.exchange import Request, Stopwatch
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.upstream.upstreams import Upstream
from tallygate.proxy.wire_json import Json

How = Literal[
    "answered",  # the provider's reply came to its end
    "refused",  # the provider gave an error status
    "cut",  # the connection failed, or was never made
    "silent",  # a time limit ran out
    "client_left",
    "rejected",  # by the proxy, before anything was sent
    "stopped",  # by the proxy, which is shutting down or met a fault of its own
]


class Fit(Struct, frozen=True):
    """What the context check found."""

    window: int | None = None
    counted_tokens: int | None = None
    flags: tuple[str, ...] = ()
    header: str | None = None
    """For `x-tallygate-context`."""
    refusal: Refusal | None = None
    trimmed: dict[str, int] | None = None
    is_surely_over: bool = False
    """The prompt alone is longer than the window, however it is counted. Not always looked for."""
    edits: Json | None = None
    """The request's fields as they are after trimming."""


class Trace(Struct, frozen=True, gc=False):
    """An attempt's place in a trace. With no exporter there is no span, and only the caller's trace id is known."""

    trace_id: str | None = None
    span_id: str | None = None
    traceparent: str | None = None
    """For the upstream."""
    span: Any = None
    """Whatever `Spans.begin` leaves for `Spans.end`."""


class Attempt:
    """One sending of a request, with its own row in the books. Only the pipeline writes to it."""

    upstream: Upstream | None = None
    """None if the request was refused before one was chosen."""
    fit = Fit()
    sampling = Sampling()
    trace: Trace | None = None
    opened: Call | None = None
    """The call as the journal was told of its start. None if the request was refused before that."""
    manifest: Manifest | None = None
    """Of the batch that it submits, or whose input it uploads."""

    model: str | None = None
    """The one that it asks for. A fallback's may differ from the request's."""
    least_hold = 0
    """What to hold under a cap, in units of 1e-12, if the request itself suggests less."""
    end_hold: Callable[[Call], Hold | None] | None = None
    """If its hold under the caps is rough: gives what it must go on holding once it has ended."""
    is_fallback = False
    is_borrowed = False
    """It goes to an upstream that the caller did not choose, and so carries none of the caller's keys."""
    is_counted = False
    """Its request may have several attempts, and the reply says how many there were."""

    def __init__(self, request: Request, previous: "Attempt | None" = None) -> None:
        self.request = request
        self.stopwatch = Stopwatch()
        self.id = new_id(self.stopwatch.started_micros)
        self.started_at = timestamps.from_micros(self.stopwatch.started_micros)
        self.faults: list[str] = []
        """Flags for what should have been done for it, and could not be."""
        self.request_id: str = previous.request_id if previous else self.id
        self.number: int = previous.number + 1 if previous else 1

    @property
    def path(self) -> PathFacts:
        request = self.request
        if self.model is None or self.model == request.body.model:
            return request.incoming.route.path
        return request.dialect.path_for_model(request.incoming.route.path, self.model)

    @property
    def edits(self) -> Json:
        """The top-level fields in which it differs from the request. None removes one."""
        json = self.request.body.json or {}
        edits: Json = {"tallygate": None} if "tallygate" in json else {}
        if self.is_fallback and self.model and self.model != self.request.body.model:
            edits |= self.request.dialect.fields_for_model(json, self.model)
        return edits | self.fit.edits if self.fit.edits else edits

    @property
    def prompt(self) -> Prompt:
        """As the model gets it."""
        if not self.fit.edits:
            return self.request.prompt
        return self.request.dialect.read_prompt((self.request.body.json or {}) | self.fit.edits)

    @property
    def reply_headers(self) -> dict[str, str]:
        """What the proxy adds to the reply."""
        headers = {"x-tallygate-call-id": self.id}
        if self.fit.header:
            headers["x-tallygate-context"] = self.fit.header
        if self.is_counted:
            headers["x-tallygate-attempts"] = str(self.number)
        if self.is_fallback and self.upstream:
            headers["x-tallygate-fallback"] = quote(self.upstream.name)
        return headers


class Ending(Struct, frozen=True):
    """How an attempt ended. Times are microseconds from its start."""

    how: How
    ended_after: int
    reply: Reply
    status: int | None = None
    """The one that the client gets."""
    error_code: str | None = None
    """The proxy's own word for what went wrong. The provider's is on the reply."""
    refusal: Refusal | None = None
    """What the proxy must answer, where the client has had nothing from the provider."""
    may_be_accepted: bool = False
    """The upstream may have got the request, and did not refuse it."""
    was_streamed: bool = False
    first_token_after: int | None = None
    error_message: str | None = None
    """The proxy's own words."""
    provider_request_id: str | None = None
    model_list: bytes = b""
    """The reply, where the call fetched the upstream's models."""
    is_retried: bool = False
    """Another attempt follows, and the client sees nothing of this one."""
    is_after_failure: bool = False
    """This last attempt was refused, and the client gets the provider's failure of an earlier one."""
    repeats: Call | None = None
    """For an answer from the cache: the call that paid for it."""
    said_before: Said | None = None
    """And what it says, as its `reply` is not read again."""


class Finished(NamedTuple):
    """What the observers of a call are shown."""

    attempt: Attempt
    ending: Ending
    call: Call
