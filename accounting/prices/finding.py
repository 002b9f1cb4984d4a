"""Finds the rates in force for a call: the user's own rules, else the table's, and on top of either any extra rates."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from functools import lru_cache

from tallygate.accounting.call import Call
from tallygate.accounting.prices.billing_rules import FALLBACK, minute_of_list_price, special_tier
from tallygate.accounting.prices.catalog import Catalog
from tallygate.accounting.prices.price_table import PriceTable, Tiers
from tallygate.accounting.prices.rates import Rate, Rates
from tallygate.accounting.prices.units import USUALLY_AS_THEIR_WHOLE, usual_per
from tallygate.accounting.settings import PriceRule

LOCAL_PROVIDER = "local"
_TOKEN_RATES = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
# In the config, `cache_write_1h` defaults to `cache_write`.
_AS_THEIR_WHOLE_IN_A_RULE = USUALLY_AS_THEIR_WHOLE | {"cache_write_1h"}
Names = tuple[str, ...]


class RateFinder:
    def __init__(self, catalog: Catalog, table: PriceTable, upstream_currencies: Mapping[str, str]) -> None:
        self._catalog = catalog
        self._table = table
        self._currencies = upstream_currencies
        self._names = lru_cache(maxsize=4096)(self._find_names)
        self._rules = lru_cache(maxsize=4096)(self._find_rules)
        self._tiers = lru_cache(maxsize=4096)(self._find_tiers)

    def currency_of(self, upstream: str | None) -> str:
        return self._currencies.get(upstream or "", "USD")

    def names_of(self, call: Call) -> Names:
        """The names under which the call's price is looked for, in order."""
        was_replaced = call.terms and FALLBACK in call.terms
        return self._names(call.model, None if was_replaced else call.request_model, call.provider)

    def rates(self, call: Call, names: Names, prompt_tokens: int) -> Rates | None:
        for rule, rates in self._rules(call.upstream, names):
            if _applies(rule, call, prompt_tokens):
                return rates
        minute = minute_of_list_price(call.started_at, call.endpoint)
        for above, rates in self._tiers(call.upstream, call.provider, names, call.service_tier, minute):
            if prompt_tokens > above:
                return rates
        return None

    def _find_names(self, model: str | None, requested: str | None, provider: str | None) -> Names:
        """A `same_as` outranks the reply's name, which on Azure is often only the model's family."""
        if requested and (meant := self._catalog.real_name(requested)) != requested:
            is_priced = self._catalog.price_rules(requested) or (provider and self._table.knows(provider, meant))
            if is_priced:
                return (requested,)
        return tuple(dict.fromkeys(filter(None, (model, requested))))

    def _find_rules(self, upstream: str | None, names: Names) -> list[tuple[PriceRule, Rates]]:
        rules = [
            rule for name in names for rule in self._catalog.price_rules(name) if rule.upstream in (None, upstream)
        ]
        return [(rule, self._with_extras(_rates_of(rule, self.currency_of(upstream)), names)) for rule in rules]

    def _find_tiers(
        self, upstream: str | None, provider: str | None, names: Names, service_tier: str | None, minute: str
    ) -> Tiers:
        nothing = Rates(self.currency_of(upstream), "config", {})
        if provider == LOCAL_PROVIDER:
            return [(-1, nothing)]
        if provider and nothing.currency == "USD":
            moment = datetime.fromisoformat(minute + "Z")
            for name in names:
                if tiers := self._table.tiers(provider, self._catalog.real_name(name), service_tier, moment):
                    return [(above, self._with_extras(rates, names)) for above, rates in tiers]
        only_extras = self._with_extras(replace(nothing, has_price=False), names)
        return [(-1, only_extras)] if only_extras.by_unit else []

    def _with_extras(self, rates: Rates, names: Names) -> Rates:
        extras = {
            unit: Rate.of(extra.rate, extra.per or usual_per(unit))
            for name in reversed(names)
            for unit, extra in self._catalog.extra_rates(name).items()
        }
        if not extras:
            return rates
        version = rates.version and f"{rates.version}, with the config's extra rates"
        added = frozenset(extras.keys() - rates.by_unit.keys())
        return replace(rates, by_unit={**rates.by_unit, **extras}, version=version, extras=added)


def _rates_of(rule: PriceRule, default_currency: str) -> Rates:
    amounts = {unit: (getattr(rule, unit), rule.per) for unit in _TOKEN_RATES}
    amounts |= {"call": (rule.per_call, 1), "tool_call": (rule.per_tool_call, 1)}
    return Rates(
        rule.currency or default_currency,
        "config",
        {unit: Rate.of(amount, per) for unit, (amount, per) in amounts.items() if amount is not None},
        is_for_tier=rule.service_tier is not None,
        as_their_whole=_AS_THEIR_WHOLE_IN_A_RULE,
    )


def _applies(rule: PriceRule, call: Call, prompt_tokens: int) -> bool:
    if rule.above_prompt_tokens is not None and prompt_tokens <= rule.above_prompt_tokens:
        return False
    if rule.start is not None and call.started_at < rule.start:
        return False
    if rule.service_tier is not None and special_tier(rule.service_tier) != special_tier(call.service_tier):
        return False
    if rule.hours_utc is not None:
        return any(_is_within(call.started_at[11:16], start, end) for start, end in rule.hours_utc)
    return True


def _is_within(clock: str, start: str, end: str) -> bool:
    if start < end:
        return start <= clock < end
    return clock >= start or clock < end  # across midnight
