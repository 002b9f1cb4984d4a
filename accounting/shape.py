"""The shape of a prompt: the sizes of its parts and hashes of its pieces, with none of its text."""

import base64
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct

PARTS = ("system", "tools", "history", "tool_results", "context", "new_turn", "unknown")
"""What a prompt's tokens are spent on. `unknown` is what the proxy cannot see into, such as audio and files."""
BYTES_PER_TOKEN = 4


class Shape(Struct, array_like=True, omit_defaults=True, gc=False):
    """Sizes are bytes of UTF-8, of which a message's digits and punctuation count extra.

    It is stored by position, so a new field goes at the end, with a default.
    """

    weight: int
    """How many calls it stands for."""
    sizes: list[int]
    """In the order of `PARTS`, without `unknown`."""
    request: int | None = None
    """A hash of the whole request. None where the same request can mean something else the next time."""
    unseen: int | None = None
    """If the prompt is longer than `sizes` say, the place in `PARTS` of the rest."""
    toolset: int | None = None
    opening: list[list[tuple[int, int]]] = []
    """The tools whole, then each message before the model's first in pieces: a size and a hash. Empty if short."""
    marks: list[tuple[int, int]] = []
    """Places after the opening at which another request may end or part from this one: how far on, and a hash."""
    asks_for_cache: bool = False

    def tokens_per_byte(self, prompt_tokens: int) -> float:
        spread_evenly = prompt_tokens / max(1, sum(self.sizes))
        return spread_evenly if self.unseen is None else min(spread_evenly, 1 / BYTES_PER_TOKEN)

    def tokens(self, prompt_tokens: int) -> list[float]:
        """For each of `PARTS`. They add up to `prompt_tokens`."""
        per_byte = self.tokens_per_byte(prompt_tokens)
        tokens = [*(size * per_byte for size in self.sizes), 0.0]
        tokens[-1 if self.unseen is None else self.unseen] += max(0, prompt_tokens - sum(tokens))
        return tokens


class Toolset(NamedTuple):
    """The tools of a request. Many calls have the same, so they are stored once."""

    id: int
    sizes: dict[str, int]
    """By name."""


def whole_tokens(estimates: Sequence[float], total: int) -> dict[str, int]:
    """Each of `PARTS`, in the proportions of the estimates, rounded so that they add up to the total."""
    estimated_total = sum(estimates)
    parts = {}
    so_far, given = 0.0, 0
    for name, estimate in zip(PARTS, estimates, strict=True):
        so_far += estimate
        parts[name] = round(total * so_far / estimated_total) - given
        given += parts[name]
    return parts


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Shape).decode


def pack(shape: Shape) -> str:
    return base64.b64encode(_encode(shape)).decode()


def unpack(packed: str) -> Shape:
    return _decode(base64.b64decode(packed))
