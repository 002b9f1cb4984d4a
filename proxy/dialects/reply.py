"""What has been learnt about a reply so far, in one form for every dialect."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from tallygate.accounting.late_news import BatchEnded
from tallygate.accounting.prices.billing_rules import special_tier
from tallygate.accounting.storable import label
from tallygate.accounting.transcript import ToolCall
from tallygate.proxy.dialects.usage.fields import count_unit, unit_name
from tallygate.proxy.wire_json import Json, as_object, as_text, compact

# An endless stream must not fill the memory. Past this, output is only counted.
_KEPT_CHARACTERS = 2_000_000
_KEPT_TOOL_CALLS = 4096
_KEPT_FIELDS = 32
_KEPT_IDS = 10_000
_TROUBLE_CODES = re.compile(
    r"408|429|5\d\d|api_error|resource_exhausted|internal|deadline_exceeded"
    r"|(throttling|internalServer|modelStreamError|modelTimeout)Exception"
    r"|.*(overloaded|server_error|rate_limit|unavailable).*",
    re.I,
)
_QUOTA_CODES = re.compile(r"insufficient_quota|billing_(not_active|error)|credit_balance_exhausted|spend_limit_")
# Anthropic gives a plain 400 at the customer's own spend limit, and when the credit is used up.
_QUOTA_WORDS = re.compile(r"reached your specified|credit balance is too low")
_BEARS_ON_THE_BILL = re.compile(r"(?i:usage|billed|billing|residency|(^|_)(geo|region|tier)$)|(Geo|Region|Tier)$")


class Said(NamedTuple):
    """What a later request may quote of a reply."""

    text: str
    tool_calls: tuple[ToolCall, ...]
    response_id: str | None
    handle: str | None


class Reply:
    """The dialects fill it in, from a whole reply or event by event."""

    # Defaults live on the class, so that a new reply costs next to nothing.
    model: str | None = None
    response_id: str | None = None
    handle: str | None = None
    """What `Dialect.reply_followed` gives for a request that carries on from it, if that is not its id."""
    service_tier: str | None = None
    finish_reason: str | None = None
    error_code: str | None = None
    native_usage: Json | None = None
    usage_is_final = False
    error_message: str | None = None
    is_out_of_quota = False
    """The account has no money or allowance left, so waiting a moment will not help."""
    retry_after: float | None = None
    """Seconds, where an error's body says how long to wait."""
    ran_nothing = False
    """The call only loaded or unloaded a model."""
    prompt_was_cut = False
    """The reply says so itself."""
    search_queries: frozenset[str] = frozenset()
    seen_units: dict[str, int] | None = None
    """Hosted tools and media in the output, which may have fees of their own."""
    beside_usage: Json | None = None
    """The fields that bear on the bill and stand outside the usage object."""
    refusal_categories: dict[str, str] | None = None
    """By the model that refused."""
    held_ids: set[str] | None = None
    """Of the things in it that the provider keeps, such as the files that a hosted tool wrote."""
    hosts_counts: Json | None = None
    """The tokens as counted by a host that passes on a model's own reply."""
    is_guarded = False
    """A guardrail, which has a fee of its own, looked at the call."""
    ended_batches: Sequence[BatchEnded] = ()
    has_output = False
    refused = False
    closed = False
    """The stream's closing event has come."""
    unfinished = False
    """A background response or a batch that the provider is still working on."""
    characters = 0
    answers_expected = 1
    """More than one where the request has `n`, or the stream shows more choices."""
    finished_answers: frozenset[int] = frozenset()
    unread_because: str | None = None
    """The flag for a reply that is passed on without being read."""

    def __init__(self) -> None:
        self.answer: list[str] = []
        self.other_output: list[str] = []
        self.tools: dict[Any, tuple[str, str, list[str]]] = {}

    @property
    def is_finished(self) -> bool:
        """Whether every answer has its finish reason."""
        return self.finish_reason is not None and max(1, len(self.finished_answers)) >= self.answers_expected

    @property
    def is_pending(self) -> bool:
        """The work goes on at the provider, and its result can be asked for later."""
        return self.unfinished and self.response_id is not None

    @property
    def is_refusal(self) -> bool:
        return self.refused or self.finish_reason == "content_filter"

    def identify(self, body: Json) -> None:
        self.model = label(body.get("model")) or self.model
        self.response_id = label(body.get("id")) or self.response_id
        self.service_tier = label(body.get("service_tier")) or self.service_tier
        for name in _billing_fields(tuple(body)):
            if body[name]:
                self.note_beside_usage(name, body[name])

    def note_beside_usage(self, name: str, value: Any) -> None:
        noted = self.beside_usage or {}
        if name in noted or len(noted) < _KEPT_FIELDS:
            self.beside_usage = noted | {name: value}

    def note_ids(self, ids: list[str]) -> None:
        if ids:
            self.held_ids = self.held_ids or set()
            self.held_ids.update(ids[: _KEPT_IDS - len(self.held_ids)])

    def saw(self, unit: str, quantity: int = 1) -> None:
        """Counts a hosted tool's run or a piece of media."""
        self.seen_units = self.seen_units or {}
        count_unit(self.seen_units, unit_name(unit), quantity)

    def add(self, text: Any, to: list[str]) -> None:
        if type(text) is str and text:
            self.has_output = True
            self.characters += len(text)
            if self.characters <= _KEPT_CHARACTERS:
                to.append(text)

    def add_refusal(self, text: Any) -> None:
        if text:
            self.refused = True
            self.add(text, self.answer)

    def add_tool_call(self, slot: Any, name: Any, call_id: Any, arguments: Any) -> None:
        """Starts the tool call in `slot`, or adds to its arguments."""
        self.has_output = True
        if slot not in self.tools:
            if len(self.tools) >= _KEPT_TOOL_CALLS:
                return
            self.tools[slot] = (label(name) or "", label(call_id) or "", [])
        elif name and not self.tools[slot][0]:
            self.tools[slot] = (label(name) or "", *self.tools[slot][1:])
        self.add(compact(arguments), self.tools[slot][2])

    def forget_output(self) -> None:
        self.answer = []
        self.other_output = []
        self.tools = {}
        self.characters = 0
        self.seen_units = None

    def set_usage(self, usage: Any) -> None:
        if type(usage) is dict and usage:
            self.native_usage = usage
            self.usage_is_final = True
            if "service_tier" in usage:  # Mistral
                self._note_tier_in_usage(label(usage["service_tier"]))

    def _note_tier_in_usage(self, tier: str | None) -> None:
        if not self.service_tier or (special_tier(tier) and not special_tier(self.service_tier)):
            self.service_tier = tier

    def fail(self, error: Any) -> None:
        """`error` is whatever the provider sent: an object, a string, or nothing."""
        codes = (error.get("code"), error.get("type")) if type(error) is dict else ()
        code = next((str(code) for code in codes if type(code) in (str, int) and code), None)
        self.error_code = self.error_code or label(code) or "error"
        self.error_message = self.error_message or _message_in(error)
        self.is_out_of_quota = self.is_out_of_quota or _says_out_of_quota(error)

    @property
    def is_providers_trouble(self) -> bool:
        """Its error is one that usually comes with a 429 or a 5xx, and so is not the request's fault."""
        return self.is_out_of_quota or bool(_TROUBLE_CODES.fullmatch(self.error_code or ""))

    def tool_calls(self) -> tuple[ToolCall, ...]:
        return tuple(ToolCall(name, "".join(parts), call_id) for name, call_id, parts in self.tools.values())

    def said(self) -> Said:
        return Said("".join(self.answer), self.tool_calls() if self.tools else (), self.response_id, self.handle)

    def output_text(self) -> str:
        calls = [call.name + call.arguments for call in self.tool_calls()]
        return "".join([*self.other_output, *self.answer, *calls])


def _message_in(error: Any, depth: int = 3) -> str | None:
    """Only the sentence: a validation error also holds a copy of the request."""
    if type(error) is list and error:
        error = error[0]
    if type(error) is dict and depth:
        fields = (error.get(name) for name in ("message", "Message", "msg", "detail", "error"))
        return _message_in(next(filter(None, fields), None), depth - 1)
    return as_text(error) or None


def _says_out_of_quota(error: Any) -> bool:
    error = as_object(error)
    codes = (error.get("code"), error.get("type"), as_object(error.get("details")).get("error_code"))
    is_said = bool(_QUOTA_WORDS.search(as_text(error.get("message"))))
    return is_said or any(_QUOTA_CODES.search(as_text(code)) for code in codes)


@lru_cache(maxsize=256)
def _billing_fields(names: tuple[str, ...]) -> list[str]:
    """A provider sends the same fields in every reply."""
    return [name for name in names if _BEARS_ON_THE_BILL.search(name) and name not in ("usage", "service_tier")]
