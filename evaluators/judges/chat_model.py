"""How judges and runs reach a model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, NamedTuple, Protocol

from tallygate.accounting.call import Call, Kind
from tallygate.accounting.transcript import ToolCall

_WORTH_RETRYING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS)


@dataclass(frozen=True)
class ChatReply:
    """The first choice of a chat completion."""

    text: str
    finish_reason: str | None = None
    logprobs: list[dict[str, Any]] | None = None
    """As in OpenAI's `choices[0].logprobs.content`."""
    tool_calls: tuple[ToolCall, ...] = ()
    refused: bool = False


class ModelError(Exception):
    """The model answered with an error status, or could not be reached (502)."""

    def __init__(
        self,
        status: int,
        message: str,
        code: str | None = None,
        body: str = "",
        *,
        retry_after: float | None = None,
        is_out_of_quota: bool = False,
    ) -> None:
        """`retry_after` is the number of seconds that the provider asked us to wait."""
        super().__init__(message)
        self.retry_after = retry_after
        self.is_out_of_quota = is_out_of_quota or code == "insufficient_quota"
        self.status = status
        self.code = code
        self.body = body

    @property
    def is_temporary(self) -> bool:
        return self.status in _WORTH_RETRYING or self.status >= HTTPStatus.INTERNAL_SERVER_ERROR


class Blocked(ModelError):
    """There is no key or server for the model. The message says how to get one."""

    def __init__(self, message: str) -> None:
        super().__init__(401, message)


class SetupError(ModelError):
    """A mistake that every further call would meet too."""

    def __init__(self, message: str) -> None:
        super().__init__(401, message)


class ChatModel(Protocol):
    """Anything that answers a chat completion. The product's own sends it through the proxy's pipeline."""

    @property
    def name(self) -> str: ...

    async def complete(self, request: Mapping[str, Any]) -> ChatReply:
        """`request` is the body of a chat completion, without `model`. Raises ModelError."""


class Stop(NamedTuple):
    """Why a paid judge is not asked, as a score's reason and feedback."""

    reason: str
    words: str


@dataclass
class Errand:
    """What model calls are being made for. A model that keeps books notes it on them, and adds them to `calls`."""

    kind: Kind = "judge"
    parent: Call | None = None
    run_id: str | None = None
    calls: list[Call] = field(default_factory=list)
    stopped_by: Stop | None = None
    """Set if nothing may be spent. Only a judge that can do without paying is then asked at all."""


current_errand: ContextVar[Errand | None] = ContextVar("errand", default=None)


@contextmanager
def on_errand(errand: Errand) -> Iterator[Errand]:
    """Model calls made inside the block belong to this errand, without each evaluator having to pass it on."""
    token = current_errand.set(errand)
    try:
        yield errand
    finally:
        current_errand.reset(token)
