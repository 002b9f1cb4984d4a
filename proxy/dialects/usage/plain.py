"""A short cut for the usage that OpenAI gives for nearly every chat call: only text tokens, which add up."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from tallygate.accounting.call import Usage
from tallygate.proxy.wire_json import LARGEST_COUNT, Json

_Count = Annotated[int, Meta(ge=0, le=LARGEST_COUNT)]


class _Input(Struct, forbid_unknown_fields=True, frozen=True, gc=False):
    cached_tokens: _Count | None = None
    audio_tokens: Literal[0] | None = None


class _Output(Struct, forbid_unknown_fields=True, frozen=True, gc=False):
    reasoning_tokens: _Count | None = None
    audio_tokens: Literal[0] | None = None
    accepted_prediction_tokens: _Count | None = None
    rejected_prediction_tokens: _Count | None = None


class _Plain(Struct, forbid_unknown_fields=True, gc=False):
    prompt_tokens: _Count
    completion_tokens: _Count
    total_tokens: _Count
    prompt_tokens_details: _Input = _Input()
    completion_tokens_details: _Output = _Output()


def plain_usage(native: Json) -> Usage | None:
    """What `openai_usage` would give, with far less work. None for any other usage."""
    try:
        plain = msgspec.convert(native, _Plain)
    except ValueError:
        return None
    prompt, cached = plain.prompt_tokens, plain.prompt_tokens_details.cached_tokens
    completion, reasoning = plain.completion_tokens, plain.completion_tokens_details.reasoning_tokens
    if plain.total_tokens != prompt + completion or (cached or 0) > prompt or (reasoning or 0) > completion:
        return None
    return Usage(prompt, completion, cached, None, reasoning)
