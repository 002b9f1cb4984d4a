"""Builds pricing from the config."""

import difflib
import logging
from dataclasses import dataclass

from tallygate.accounting.errors import UserError
from tallygate.accounting.prices.catalog import Catalog
from tallygate.accounting.prices.price_table import PriceTable
from tallygate.accounting.prices.pricing import LOCAL_PROVIDER, Pricer
from tallygate.config import Config
from tallygate.proxy.settings import UpstreamSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prices:
    catalog: Catalog
    table: PriceTable
    pricer: Pricer
    providers: dict[str, str | None]
    """By upstream."""

    @classmethod
    def of(cls, config: Config) -> "Prices":
        catalog, table = Catalog(config.models), PriceTable(config.path(config.price_table))
        currencies = {name: upstream.currency for name, upstream in config.upstreams.items() if upstream.currency}
        providers = {name: _provider(name, upstream, table) for name, upstream in config.upstreams.items()}
        return cls(catalog, table, Pricer(catalog, table, currencies), providers)

    def warn_of_unknown_aliases(self, config: Config) -> None:
        for name in self.unknown_aliases(config):
            log.warning("same_as names %r, which has no price or window; check its spelling, and the `provider`", name)

    def unknown_aliases(self, config: Config) -> list[str]:
        """Targets of `same_as` that neither the config nor the table knows."""
        providers = set(filter(None, self.providers.values()))
        targets = {self.catalog.real_name(model.same_as) for model in config.models.values() if model.same_as}
        return [
            name
            for name in sorted(targets)
            if not (self.catalog.price_rules(name) or self.catalog.context_window(name))
            and not any(self.table.knows(provider, name) for provider in providers)
        ]


def _provider(name: str, upstream: UpstreamSettings, table: PriceTable) -> str | None:
    if upstream.provider is None:
        return table.provider_at(upstream.base_url)
    if upstream.provider == LOCAL_PROVIDER:
        return LOCAL_PROVIDER
    if known := table.provider_named(upstream.provider):
        return known
    nearest = difflib.get_close_matches(upstream.provider, [*table.provider_ids(), LOCAL_PROVIDER], n=1)
    hint = f"did you mean {nearest[0]}?" if nearest else "use `local` if it is free, or leave it out and set prices"
    raise UserError(f"upstreams.{name}.provider: the price table has no provider {upstream.provider!r}; {hint}")
