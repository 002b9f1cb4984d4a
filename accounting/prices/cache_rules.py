"""When a provider's cache serves a prompt's prefix, as far as providers publish it."""

import re
from functools import lru_cache
from typing import NamedTuple

KEPT_SECONDS = 300
"""How long an unused prefix surely stays. Many stay longer."""


class CacheRules(NamedTuple):
    fewest_tokens: int
    """A shorter prefix is never cached."""
    must_ask: bool
    """Nothing is cached unless the request marks it."""


_AUTOMATIC = CacheRules(1024, must_ask=False)
_FEWEST_FOR_CLAUDE = (
    (r"(opus|fable)-5(?![-.]\d\b)", 512),
    (r"opus-4[-.]7\b", 2048),
    (r"opus-4[-.][56]\b|haiku", 4096),
    (r"sonnet|opus-4", 1024),
)
_FEWEST_FOR_GEMINI_2 = 2048
# For a model whose minimum is not known, so that no advice rests on a prefix that may be too short.
_HIGHEST_MINIMUM = 4096


@lru_cache(maxsize=1024)
def cache_rules(model: str) -> CacheRules:
    """A model keeps its rules whoever serves it. One that is not named here is taken to follow OpenAI's."""
    name = model.lower()
    if "gemini" in name:
        return CacheRules(_FEWEST_FOR_GEMINI_2 if "gemini-2" in name else _HIGHEST_MINIMUM, must_ask=False)
    if "amazon.nova" in name:
        return _AUTOMATIC._replace(must_ask=True)
    if "claude" not in name:
        return _AUTOMATIC
    minimums = (tokens for pattern, tokens in _FEWEST_FOR_CLAUDE if re.search(pattern, name))
    return CacheRules(next(minimums, _HIGHEST_MINIMUM), must_ask=True)
