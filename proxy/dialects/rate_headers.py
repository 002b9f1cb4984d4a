"""The headers in which each API tells its callers how much of a rate limit is left."""

import math
import time
from collections.abc import Callable, Iterable, MutableMapping
from functools import lru_cache

from multidict import istr

from tallygate.proxy.allowance import Allowance


class RateHeaders:
    def __init__(self, name_pattern: str, spell_reset: Callable[[int], str]) -> None:
        self._spell_reset = spell_reset
        self._names = {
            unit: [istr(name_pattern.format(unit=unit, fact=fact)) for fact in ("limit", "remaining", "reset")]
            for unit in ("requests", "tokens")
        }

    def show(self, allowances: Iterable[Allowance], headers: MutableMapping[str, str]) -> None:
        """The caller runs first into the limit that has less left. If that is the provider's, its headers stay."""
        for allowance in allowances:
            limit, remaining, reset = self._names[allowance.unit]
            ours, theirs = max(0, allowance.remaining), headers.get(remaining, "")
            if theirs.isdecimal() and float(theirs) < ours:
                continue
            headers[limit] = str(allowance.limit)
            headers[remaining] = str(ours)
            headers[reset] = self._spell_reset(allowance.whole_again_ms)


@lru_cache(maxsize=4)
def _as_duration(milliseconds: int) -> str:
    """As Go writes one: `250ms`, `7.5s`, `1m0s`."""
    if 0 < milliseconds < 1000:
        return f"{milliseconds}ms"
    minutes, rest = divmod(milliseconds, 60_000)
    seconds = f"{rest / 1000:g}s"
    return f"{minutes}m{seconds}" if minutes else seconds


def _as_moment(milliseconds: int) -> str:
    return _rfc_3339(math.ceil(time.time() + milliseconds / 1000))


@lru_cache(maxsize=4)
def _rfc_3339(epoch_seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(epoch_seconds))


OPENAI_RATE_HEADERS = RateHeaders("x-ratelimit-{fact}-{unit}", _as_duration)
ANTHROPIC_RATE_HEADERS = RateHeaders("anthropic-ratelimit-{unit}-{fact}", _as_moment)
