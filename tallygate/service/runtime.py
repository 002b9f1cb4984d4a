"""All that is built from the config alone. Building it checks the config, and changes nothing."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tallygate.accounting.errors import UserError
from tallygate.config import Config
from tallygate.evaluators.redaction.redactor import Redactor, warn_of_near_names
from tallygate.proxy.context.windows import Windows
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.upstream.aws_signing import check_signing
from tallygate.proxy.upstream.credentials import read_key
from tallygate.proxy.upstream.itinerary import check_fallbacks
from tallygate.proxy.upstream.upstreams import Upstream, Upstreams
from tallygate.service.prices import Prices

if TYPE_CHECKING:
    from tallygate.evaluators.live.sampler import Sampler


@dataclass(frozen=True)
class Runtime:
    config: Config
    prices: Prices
    upstreams: Upstreams
    windows: Windows
    sampler: Sampler | None
    redactor: Redactor

    @classmethod
    def of(cls, config: Config, *, require_keys: bool = True) -> Runtime:
        prices = Prices.of(config)
        upstreams = []
        for name, settings in config.upstreams.items():
            is_set = settings.api_key_env and os.environ.get(settings.api_key_env, "").strip()
            key = read_key(name, settings, os.environ) if require_keys or is_set else None
            upstreams.append(Upstream(name, settings, prices.providers[name], key))
            check_signing(name, settings, upstreams[-1].region)
        check_fallbacks(upstreams)
        evaluation = config.evaluation
        warn_of_near_names(evaluation.redact)
        sampler = None
        if evaluation.judges_answers or evaluation.capture_rate:
            from tallygate.evaluators.live.sampler import Sampler  # it brings the checks, which are slow to import

            sampler = Sampler(evaluation)
        return cls(
            config,
            prices,
            Upstreams(upstreams),
            Windows(prices.catalog, prices.table),
            sampler,
            Redactor(evaluation.redact),
        )

    @property
    def holds_provider_key(self) -> bool:
        return any(upstream.holds_credentials for upstream in self.config.upstreams.values())

    def inherit(self, earlier: Runtime) -> None:
        """Keeps what traffic has taught about each upstream that is still the same server."""
        for name, upstream in self.upstreams.by_name.items():
            before = earlier.upstreams.by_name.get(name)
            if before is None or before.base_url != upstream.base_url:
                continue
            upstream.refuses_usage_option = before.refuses_usage_option
            if upstream.settings.read_model_list:
                self.windows.inherit(earlier.windows, name)

    def upstream_for(self, model: str, name: str | None = None) -> Upstream:
        try:
            return self.upstreams.choose(name, model)
        except Refusal as refusal:
            raise UserError(refusal.message) from None
