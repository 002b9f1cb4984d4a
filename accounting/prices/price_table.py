"""The bundled price table, genai-prices, read into our own rates."""

import re
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from pathlib import Path

import genai_prices
from genai_prices.data_snapshot import find_provider_by_id, get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, TieredPrices

from tallygate.accounting.prices import billing_rules, price_refresh
from tallygate.accounting.prices.rates import Rate, Rates
from tallygate.accounting.prices.units import PARTS, USUALLY_AS_THEIR_WHOLE

_MILLION = 1_000_000
_UNITS = {
    "input_mtok": ("input", _MILLION),
    "output_mtok": ("output", _MILLION),
    "cache_read_mtok": ("cache_read", _MILLION),
    "cache_write_mtok": ("cache_write", _MILLION),
    "cache_write_1h_mtok": ("cache_write_1h", _MILLION),
    "input_audio_mtok": ("input_audio", _MILLION),
    "cache_audio_read_mtok": ("cache_audio_read", _MILLION),
    "output_audio_mtok": ("output_audio", _MILLION),
    "input_image_mtok": ("input_image", _MILLION),
    "output_image_mtok": ("output_image", _MILLION),
    "output_reasoning_mtok": ("reasoning", _MILLION),
    "cache_image_read_mtok": ("cache_image_read", _MILLION),
    "cache_video_read_mtok": ("cache_video_read", _MILLION),
    "input_video_mtok": ("input_video", _MILLION),
    "output_video_mtok": ("output_video", _MILLION),
    "output_citation_mtok": ("citation_tokens", _MILLION),
    "input_document_kpages": ("page", 1000),
    "input_annotated_document_kpages": ("annotated_page", 1000),
    "rerank_searches_kcount": ("rerank_search", 1000),
    "social_searches_kcount": ("x_search", 1000),
    "code_executions_kcount": ("code_execution", 1000),
    "input_audio_hours": ("audio_seconds", 3600),
    "input_mchars": ("input_characters", _MILLION),
    "audio_hours": ("audio_seconds", 3600),
    "web_searches_kcount": ("web_search", 1000),
    "storage_searches_kcount": ("file_search", 1000),
    "requests_kcount": ("call", 1000),
}
# The table gives Google a rate for sound or video only where it differs from that of text.
_AS_THEIR_WHOLE_AT_GOOGLE = USUALLY_AS_THEIR_WHOLE | {
    "input_audio",
    "input_video",
    "cache_audio_read",
    "cache_video_read",
}
# A free model's tokens are free. A tool that it runs may not be.
_FREE_TOKENS = dict.fromkeys(("input", "output"), Rate.of(Decimal(0), _MILLION))

Tiers = list[tuple[int, Rates]]
"""Rates, each with the prompt length above which it applies; the highest first."""


class PriceTable:
    def __init__(self, refreshed: Path | None = None) -> None:
        if refreshed and refreshed.exists():
            self._providers, version, fetched_at = price_refresh.load(refreshed)
            self.obtained_at = datetime.fromisoformat(fetched_at)
        else:
            self._providers, version = get_snapshot().providers, genai_prices.__version__
            # The package carries no date of its own.
            self.obtained_at = datetime.fromtimestamp(Path(genai_prices.__file__).stat().st_mtime, UTC)
        self.version = f"genai-prices {version}"
        self._find = lru_cache(maxsize=4096)(self._search)

    def provider_ids(self) -> list[str]:
        return [provider.id for provider in self._providers]

    def provider_named(self, name: str) -> str | None:
        provider = find_provider_by_id(self._providers, name)
        return provider.id if provider else None

    def provider_at(self, base_url: str) -> str | None:
        known = (provider.id for provider in self._providers if re.match(provider.api_pattern, base_url))
        return next(known, None) or billing_rules.provider_and_region_at(base_url)[0]

    def knows(self, provider: str, model: str) -> bool:
        return self._find(provider, model) is not None

    def context_window(self, provider: str, model: str) -> int | None:
        found = self._find(provider, model)
        return found[0].context_window if found else None

    def tiers(self, provider: str, model: str, service_tier: str | None, moment: datetime) -> Tiers:
        found = self._find(provider, model)
        if not found:
            return []
        info, is_providers_own = found
        context = None
        if service_tier and is_providers_own:
            context = dict.fromkeys(("service_tier", "speed", "processing"), service_tier.lower())
        price = info.get_prices(moment, context)
        amounts = _amounts(price)
        if not amounts:
            # An empty entry means free for some models, and not known for others.
            is_free = info.id.endswith(":free") or "moderation" in info.id
            return (
                [(-1, Rates("USD", "table", _FREE_TOKENS, self.version, as_their_whole=frozenset(PARTS)))]
                if is_free
                else []
            )
        starts = {tier.start for value in amounts.values() if isinstance(value, TieredPrices) for tier in value.tiers}
        blank = Rates(
            "USD",
            "table",
            {},
            self.version,
            is_for_tier=_has_variant(info, context, moment),
            as_their_whole=_AS_THEIR_WHOLE_AT_GOOGLE if provider == "google" else USUALLY_AS_THEIR_WHOLE,
        )
        return [
            (start, replace(blank, by_unit=_rates(amounts, start))) for start in sorted({-1, *starts}, reverse=True)
        ]

    def _search(self, provider_id: str, model: str) -> tuple[ModelInfo, bool] | None:
        provider = find_provider_by_id(self._providers, provider_id)
        info = provider and provider.find_model(model.removeprefix("models/"), all_providers=self._providers)
        if not provider or not info:
            return None
        return info, any(info is own for own in provider.models)


def _amounts(price: ModelPrice) -> dict[str, Decimal | TieredPrices]:
    return {key: value for key, value in vars(price).items() if key in _UNITS and value is not None}


def _rates(amounts: dict[str, Decimal | TieredPrices], above: int) -> dict[str, Rate]:
    by_unit = {}
    for key, value in amounts.items():
        if isinstance(value, TieredPrices):
            value = next((tier.price for tier in reversed(value.tiers) if tier.start <= above), value.base)
        unit, per = _UNITS[key]
        by_unit[unit] = Rate.of(value, per)
    return by_unit


def _has_variant(info: ModelInfo, context: dict[str, str] | None, moment: datetime) -> bool:
    """For a tier that it does not know, the table silently gives the standard price."""
    for variant in info.price_variants or ():
        is_in_force = variant.constraint is None or variant.constraint.active(moment)
        if context and is_in_force and variant.when.items() <= context.items():
            return True
    return False
