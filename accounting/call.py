"""The record of one call, and the usage that goes on it."""

import os
import random
from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

Kind = Literal["app", "judge", "eval"]
Outcome = Literal["ok", "upstream_error", "timeout", "client_abort", "rejected", "interrupted", "pending"]
UsageSource = Literal["reported", "estimated", "none"]
FROM_CACHE = "cache"
"""The `cost_source` of a call that the proxy's own cache answered."""

# The flag of a call whose task is going round in circles.
LOOP = "loop"
# The finish reasons, and the outcomes, of an answer that was paid for and never completed.
CUT_OFF = ("length", "max_tokens", "max_output_tokens", "MAX_TOKENS", "model_context_window_exceeded")
ABANDONED = ("client_abort", "timeout")


class Usage(Struct, omit_defaults=True, gc=False):
    """Token counts in the normal form: the prompt includes the cache, and the completion includes reasoning."""

    prompt: int | None = None
    completion: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    reasoning: int | None = None
    extra_units: dict[str, int] | None = None
    other_models: dict[str, dict[str, int]] | None = None
    charge: str | None = None
    charge_currency: str | None = None
    terms: tuple[str, ...] = ()
    """What else bears on the price, such as `region:us`."""
    consistent: bool = True
    is_only_total: bool = False
    """The provider gave one number, which stands in `prompt`."""

    def add_units(self, units: Mapping[str, int]) -> None:
        """A count that is already there outranks the new one."""
        if units:
            self.extra_units = {**units, **(self.extra_units or {})}


class CostLine(Struct, gc=False):
    """`quantity` of a unit, at `rate` for every `per` of them."""

    unit: str
    quantity: int
    rate: str
    per: int


class Call(Struct, omit_defaults=True, gc=False):
    """One exchange with a provider. docs/reports.md gives the meaning of each field."""

    id: str
    started_at: str
    kind: Kind = "app"
    api: str = "other"
    endpoint: str | None = None
    upstream: str | None = None
    provider: str | None = None
    request_model: str | None = None
    model: str | None = None
    service_tier: str | None = None
    response_id: str | None = None
    stream: bool = False
    status: int | None = None
    outcome: Outcome = "interrupted"
    error_code: str | None = None
    finish_reason: str | None = None
    flags: tuple[str, ...] = ()
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    tool_calls: int = 0
    tool_names: tuple[str, ...] = ()
    native_usage: dict[str, Any] | None = None
    usage_source: UsageSource = "none"
    extra_units: dict[str, int] | None = None
    other_models: dict[str, dict[str, int]] | None = None
    billable: bool = True
    provider_charge: str | None = None
    provider_currency: str | None = None
    cost: str | None = None
    currency: str | None = None
    cost_source: str | None = None
    cost_lines: tuple[CostLine, ...] = ()
    price_version: str | None = None
    cache_savings: str | None = None
    first_token_at: str | None = None
    completed_at: str | None = None
    ttft_ms: float | None = None
    duration_ms: float | None = None
    context_window: int | None = None
    counted_prompt_tokens: int | None = None
    trimmed: dict[str, int] | None = None
    user: str | None = None
    session: str | None = None
    key: str | None = None
    tags: dict[str, str] = {}
    prompt_hash: str | None = None
    trace_id: str | None = None
    span_id: str | None = None
    parent_call_id: str | None = None
    run_id: str | None = None
    sample_probability: float | None = None
    forced: bool = False
    terms: tuple[str, ...] | None = None
    """None on a call of format 1, whose usage was read for fewer things."""
    left_out: dict[str, int] | None = None
    provider_request_id: str | None = None
    error_message: str | None = None
    request_id: str | None = None
    """The id of its request's first attempt."""
    attempt: int = 1
    task: str | None = None
    """The agent run or conversation that it is part of. In the ledger, null stands for the call's own id."""
    prompt_version: str | None = None
    """A hash of the whole system prompt."""
    prompt_shape: str | None = None
    """A packed `Shape`, if the call was examined."""
    batch_id: str | None = None
    """On a line of a batch. The call that submitted the batch has its id in `response_id`."""

    @property
    def request(self) -> str:
        """The id of its request, also on a call of format 1."""
        return self.request_id or self.id

    def flag(self, name: str) -> None:
        if name not in self.flags:
            self.flags += (name,)

    def unflag(self, *names: str) -> None:
        self.flags = tuple(name for name in self.flags if name not in names)

    def add_terms(self, terms: tuple[str, ...]) -> None:
        self.terms = tuple(dict.fromkeys((*(self.terms or ()), *terms)))

    def set_usage(self, usage: Usage, source: UsageSource) -> None:
        self.usage_source = source
        self.prompt_tokens = usage.prompt
        self.completion_tokens = usage.completion
        if usage.prompt is not None or usage.completion is not None:
            self.total_tokens = (usage.prompt or 0) + (usage.completion or 0)
        self.cache_read_tokens = usage.cache_read
        self.cache_write_tokens = usage.cache_write
        self.reasoning_tokens = usage.reasoning
        self.extra_units = usage.extra_units
        self.other_models = usage.other_models
        if usage.terms:
            self.add_terms(usage.terms)
        self.provider_charge = usage.charge
        self.provider_currency = usage.charge_currency
        if not usage.consistent:
            self.flag("usage_inconsistent")


# Its own generator, so that a host program's random.seed() cannot make ids repeat.
_entropy = random.Random()
os.register_at_fork(after_in_child=_entropy.seed)


def new_id(epoch_micros: int) -> str:
    """An id that sorts by time."""
    return (epoch_micros << 64 | _entropy.getrandbits(64)).to_bytes(15).hex()


def start_of_id(call_id: str) -> int:
    """In microseconds since the epoch."""
    return int(call_id, 16) >> 64
