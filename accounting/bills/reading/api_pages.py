"""Reads the pages of OpenAI's and Anthropic's cost and usage APIs, whether they were fetched or saved."""

from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from tallygate.accounting.bills.bill import Bill, Line
from tallygate.accounting.bills.reading import labels, numbers
from tallygate.accounting.bills.reading.days import day_in
from tallygate.accounting.errors import UserError
from tallygate.accounting.storable import label as storable

_TOKENS_IN = {"tokens": 1, "1000_tokens": 1000}
_Seconds = Annotated[int, Meta(ge=10**9, lt=5 * 10**9)]


class _Money(Struct):
    value: Decimal | None = None
    currency: str | None = None


class _OpenAIResult(Struct):
    """Of costs or of usage."""

    amount: _Money | None = None
    line_item: str | None = None
    model: str | None = None
    token_type: str | None = None
    quantity: Decimal | None = None
    quantity_unit: str | None = None
    input_tokens: int | None = None
    input_cached_tokens: int | None = None
    input_cache_write_tokens: int | None = None
    output_tokens: int | None = None
    num_model_requests: int | None = None


class _OpenAIBucket(Struct):
    start_time: _Seconds
    results: list[_OpenAIResult]
    end_time: _Seconds | None = None


class _AnthropicResult(Struct):
    """Of costs or of usage."""

    amount: Decimal | None = None
    """In cents."""
    currency: str | None = None
    description: str | None = None
    cost_type: str | None = None
    model: str | None = None
    token_type: str | None = None
    service_tier: str | None = None
    uncached_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation: dict[str, int | None] | None = None
    output_tokens: int | None = None


class _AnthropicBucket(Struct):
    starting_at: datetime
    results: list[_AnthropicResult]
    ending_at: datetime | None = None


class Page(Struct):
    data: list[dict[str, Any]]
    has_more: bool = False
    next_page: str | None = None


def page_of(value: Any) -> Page:
    try:
        return msgspec.convert(value, Page)
    except msgspec.ValidationError as error:
        raise UserError(f"this is no page of OpenAI's or Anthropic's cost or usage API: {error}") from None


def read_pages(source: str, pages: Sequence[Page]) -> Bill:
    bill = Bill(source)
    empty_days = set()
    try:
        for entry in (entry for page in pages for entry in page.data):
            provider, day, lines = _openai_bucket(entry) if "start_time" in entry else _anthropic_bucket(entry)
            if bill.provider not in (None, provider):
                raise ValueError("it has pages of two providers; give each a file of its own")
            bill.provider = provider
            bill.lines += lines
            if not lines:
                empty_days.add(day)
    except (ValueError, OverflowError) as error:  # msgspec's errors are among these
        raise UserError(f"cannot read it as a report of costs or usage: {error}") from None
    charges = bill.charges
    # An empty day of a usage report says nothing about money.
    if charges or not bill.lines:
        bill.days = empty_days | {line.day for line in charges}
    return bill


def _openai_bucket(entry: dict[str, Any]) -> tuple[str, date, list[Line]]:
    bucket = msgspec.convert(entry, _OpenAIBucket, strict=False)
    start, end = (datetime.fromtimestamp(at or bucket.start_time, UTC) for at in (bucket.start_time, bucket.end_time))
    day = day_in(UTC, start, end)
    return "openai", day, [line for result in bucket.results for line in _openai_lines(day, result)]


def _openai_lines(day: date, result: _OpenAIResult) -> Iterator[Line]:
    if result.amount and result.amount.value is not None:
        label = labels.read_label(None, storable(result.line_item))
        if result.model and (result.token_type or label.kind or not label.name):
            label = labels.read_label(storable(result.model), result.token_type or label.kind, label.tier)
        kind, per = labels.counted_as(label), _TOKENS_IN.get(result.quantity_unit or "")
        tokens = {}
        if kind and per and result.quantity is not None:
            tokens[kind] = round(numbers.within_bounds(result.quantity) * per)
        amount, currency = numbers.within_bounds(result.amount.value), _currency(result.amount.currency)
        yield Line(day, label.name, amount, currency, label.kind, label.tier, tokens)
    elif result.input_tokens is not None:
        read, written = result.input_cached_tokens or 0, result.input_cache_write_tokens or 0
        tokens = _by_kind(result.input_tokens - read - written, read, written, result.output_tokens)
        yield Line(day, storable(result.model), tokens=tokens, requests=result.num_model_requests)


def _anthropic_bucket(entry: dict[str, Any]) -> tuple[str, date, list[Line]]:
    figures = entry.get("cost") or entry.get("usage")
    if isinstance(figures, dict):  # the analytics API has a row for each result, in place of buckets
        group = entry.get("group")
        entry = entry | {"results": [figures | (group if isinstance(group, dict) else {})]}
    bucket = msgspec.convert(entry, _AnthropicBucket, strict=False)
    day = day_in(UTC, bucket.starting_at, bucket.ending_at)
    return "anthropic", day, [line for result in bucket.results for line in _anthropic_lines(day, result)]


def _anthropic_lines(day: date, result: _AnthropicResult) -> Iterator[Line]:
    model = storable(result.model)
    if result.amount is not None:
        item = result.token_type or result.cost_type if model else result.cost_type or result.description
        label = labels.read_label(model, storable(item), result.service_tier)
        dollars = numbers.within_bounds(result.amount).scaleb(-2)
        yield Line(day, label.name, dollars, _currency(result.currency), label.kind, label.tier)
    elif result.uncached_input_tokens is not None:
        written = sum(filter(None, (result.cache_creation or {}).values()))
        tokens = _by_kind(result.uncached_input_tokens, result.cache_read_input_tokens, written, result.output_tokens)
        yield Line(day, model, tokens=tokens)


def _by_kind(uncached: int, read: int | None, written: int, output: int | None) -> dict[str, int]:
    return {"input": uncached, "cache_read": read or 0, "cache_write": written, "output": output or 0}


def _currency(code: str | None) -> str:
    return numbers.currency_code(code or "USD")
