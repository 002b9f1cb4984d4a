"""What providers publish about their billing, and the price table does not hold."""

import re
from decimal import Decimal
from functools import lru_cache
from urllib.parse import urlsplit

PLAIN_TIERS = frozenset({"default", "standard", "auto", "on_demand"})
BATCH_TIER = "batch"
# Two terms that the dialects set. Any other is `KIND:NAME`, such as `region:us`.
FALLBACK = "fallback"
"""The provider had another model answer than the one that was asked for."""
REFUSED_BEFORE_OUTPUT = "refused_before_output"

_ONE = Decimal(1)
_REGIONAL_OPENAI = re.compile(r"(?P<region>[a-z]{2})\.api\.openai\.com")
# OpenAI's regional hosts cost more for models released from March 2026 on. Of any other model we know neither.
_NEWER_OPENAI_MODEL = re.compile(r"gpt-(5\.([4-9]|\d\d)|[6-9])")
_OLDER_OPENAI_MODEL = re.compile(r"(chat)?gpt-([34]|5($|-|\.[1-3]\b))|o[134]\b|text-embedding-|whisper-1|tts-1")
BEDROCK_HOST = re.compile(
    r"(vpce-[\w-]+\.)?bedrock-(runtime(-fips)?|mantle)\.(?P<region>[a-z\d-]+)\.((vpce\.)?amazonaws\.com|api\.aws)"
)
# The table has Bedrock's prices in these. Claude's go by the profile, and are the same in all but the government's.
_USUAL_AWS_REGIONS = ("region:us-east-1", "region:us-east-2", "region:us-west-2")
_AWS_REGION = re.compile(r"region:[a-z-]+-\d+")
# By provider and term.
_MULTIPLIERS: dict[tuple[str | None, str], Decimal] = {
    ("anthropic", "region:us"): Decimal("1.1"),
    ("anthropic", REFUSED_BEFORE_OUTPUT): Decimal(0),
    ("openai", "completion_window:2h"): Decimal("0.7"),
    ("openai", "completion_window:8h"): Decimal("0.6"),
    ("azure", "tier:flex"): Decimal("0.5"),
    # For the models that the table has no batch rates for.
    **{(provider, f"tier:{BATCH_TIER}"): Decimal("0.5") for provider in ("openai", "azure", "anthropic")},
}
# From December 2026 the Gemini API answers for these with newer models, at their rates. The table has one price for
# both of Google's APIs, and notes that Vertex keeps the models and their rates.
_REPLACED_OUTSIDE_VERTEX = re.compile(r"/publishers/google/models/gemini-2\.5-(pro|flash)(?!-(lite|image))")
_BEFORE_THE_REPLACEMENT = "2026-11-30T23:59"
_SEARCHES_ON_EVERY_CALL = re.compile(r"search-preview|search-api|[-:]online$|(^|/)sonar(?!-deep)")
_SHORTEST_AUDIO_SECONDS = {"groq": 10}
# A model that takes or makes only one kind of thing has that kind's rate as its plain `input` or `output`.
_MADE_FOR = {
    "output_image": re.compile(r"gpt-image|/images/"),
    "input_audio": re.compile(r"transcri|/audio/translations"),
    "output_audio": re.compile(r"-tts\b|/audio/speech"),
}


def special_tier(name: str | None) -> str | None:
    """None for the standard tier, by any of its names."""
    return None if not name or name.lower() in PLAIN_TIERS else name.lower()


def provider_and_region_at(base_url: str) -> tuple[str | None, str | None]:
    """For the hosts that the table does not know."""
    host = urlsplit(base_url).hostname or ""
    if regional := _REGIONAL_OPENAI.fullmatch(host):
        return "openai", regional["region"]
    if bedrock := BEDROCK_HOST.fullmatch(host):
        return "aws", bedrock["region"]
    return ("together" if host == "api.together.ai" else None), None


def minute_of_list_price(started_at: str, endpoint: str | None) -> str:
    """The minute at which to read the table for a call."""
    minute = started_at[:16]
    if endpoint and _REPLACED_OUTSIDE_VERTEX.search(endpoint):
        return min(minute, _BEFORE_THE_REPLACEMENT)
    return minute


def multiplier(provider: str | None, model: str, term: str, *, is_list_price: bool) -> Decimal | None:
    """What a term does to the rates of tokens. None if we do not know.

    The user's own price may or may not have a region or a discount in it already, so we do not know that either.
    """
    if term in (FALLBACK, REFUSED_BEFORE_OUTPUT):
        return _MULTIPLIERS.get((provider, term), _ONE)
    if provider == "aws" and _AWS_REGION.fullmatch(term):  # every call has one, so the user's own price is for it
        goes_by_profile = "anthropic.claude" in model and "-gov-" not in term
        return _ONE if term in _USUAL_AWS_REGIONS or goes_by_profile or not is_list_price else None
    if not is_list_price:
        return None
    if provider == "openai" and term.startswith("region:"):
        if _NEWER_OPENAI_MODEL.match(model):
            return Decimal("1.1")
        return _ONE if _OLDER_OPENAI_MODEL.match(model) else None
    return _MULTIPLIERS.get((provider, term))


@lru_cache(maxsize=1024)
def searches_on_every_call(model: str) -> bool:
    """Such a model has a fee for each call, which its usage does not show."""
    return bool(_SEARCHES_ON_EVERY_CALL.search(model.lower()))


def billed_audio_seconds(provider: str | None, seconds: int) -> int:
    return max(seconds, _SHORTEST_AUDIO_SECONDS.get(provider or "", 0)) if seconds else 0


@lru_cache(maxsize=1024)
def parts_at_plain_rate(model: str, endpoint: str | None) -> frozenset[str]:
    return frozenset(unit for unit, pattern in _MADE_FOR.items() if pattern.search(f"{model.lower()} {endpoint}"))
