"""What a caller is told of its rate limits, in no API's words."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from tallygate.proxy.refusal import Refusal


class Allowance(Struct, gc=False):
    """How a caller stands under one limit."""

    unit: str
    """`requests` or `tokens`."""
    limit: int
    remaining: int
    """Below 0 if calls have used more than was estimated."""
    whole_again_ms: int
    """How long until nothing counts against it any more."""


class RateLimited(Refusal):
    def __init__(self, unit: str, message: str, headers: Mapping[str, str], allowances: Sequence[Allowance]) -> None:
        super().__init__(429, "rate_limit_exceeded", message, headers=headers)
        self.unit = unit
        """What there were too many of: `requests` or `tokens`."""
        self.allowances = allowances
