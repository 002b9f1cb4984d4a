"""Prices a call: by the user's own rules, else by the charge that the provider named, else by the table."""

from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from functools import lru_cache

from tallygate.accounting import money
from tallygate.accounting.call import Call, CostLine
from tallygate.accounting.prices.catalog import Catalog
from tallygate.accounting.prices.price_table import PriceTable, Tiers
from tallygate.accounting.prices.rates import Rate, Rates
from tallygate.accounting.settings import PriceRule

LOCAL_PROVIDER = "local"
_PLAIN_TIERS = ("default", "standard", "auto", "on_demand")
_Rules = list[tuple[PriceRule, Rates]]


class Pricer:
    def __init__(self, catalog: Catalog, table: PriceTable, upstream_currencies: Mapping[str, str]) -> None:
        self._catalog = catalog
        self._table = table
        self._currencies = upstream_currencies
        self._rules = lru_cache(maxsize=4096)(self._find_rules)
        self._tiers = lru_cache(maxsize=4096)(self._find_tiers)

    def price(self, call: Call) -> None:
        """Sets the call's cost fields from its usage. It reads nothing but the call, so it can be done again."""
        call.cost = call.currency = call.cost_source = call.price_version = call.cache_savings = None
        call.cost_lines = ()
        if call.flags:
            call.unflag("price_incomplete", "tokens_not_priced")
        if not call.billable:
            call.cost = "0"
            return
        if call.outcome == "pending" or call.completed_at is None:
            return
        rates = self.rates(call, call.prompt_tokens or 0)
        billed = self._bill(call, rates) if rates else None
        if call.provider_charge is not None and not (billed and rates and rates.source == "config"):
            call.cost, call.cost_source = call.provider_charge, "provider"
            call.currency = call.provider_currency or self._currency(call.upstream)
        elif rates and billed:
            call.cost, call.cost_lines = money.rounded(billed[0]), tuple(billed[1])
            call.currency, call.cost_source, call.price_version = rates.currency, rates.source, rates.version
            if call.total_tokens and rates.by_unit.keys() == {"tool_call"}:
                call.flag("tokens_not_priced")
        elif rates and call.usage_source != "none":
            call.flag("price_incomplete")
        if rates and billed and rates.currency == call.currency and (call.cache_read_tokens or call.cache_write_tokens):
            saved = rates.cache_savings(billed[1])
            call.cache_savings = None if saved is None else money.rounded(saved)

    def rates(self, call: Call, prompt_tokens: int, model: str | None = None) -> Rates | None:
        """The rates in force for this call; with `model`, for another model that worked on it."""
        names = (model, model) if model else (call.model, call.request_model)
        for rule, rates in self._rules(call.upstream, *names):
            if _applies(rule, call, prompt_tokens):
                return rates
        for above, rates in self._tiers(call.upstream, call.provider, *names, call.service_tier, call.started_at[:16]):
            if prompt_tokens > above:
                return rates
        return None

    def upper_bound(self, call: Call, prompt_tokens: int, output_tokens: int) -> tuple[Decimal, str] | None:
        """What a call not yet made costs with this usage and no cache, and the currency. None if it has no price."""
        rates = self.rates(call, prompt_tokens)
        lines = rates.lines({"input": prompt_tokens, "output": output_tokens, "call": 1}) if rates else None
        return None if rates is None or lines is None else (rates.total(lines), rates.currency)

    def _bill(self, call: Call, rates: Rates) -> tuple[Decimal, list[CostLine]] | None:
        lines = rates.lines(_units(call))
        if lines is None:
            return None
        total = rates.total(lines)
        for model, units in call.other_models.items() if call.other_models else ():
            theirs = self.rates(call, units.get("input", 0), model)
            their_lines = theirs.lines(units) if theirs and theirs.currency == rates.currency else None
            if theirs is None or their_lines is None:
                return None
            total = money.EXACT.add(total, theirs.total(their_lines))
            lines += [CostLine(f"{line.unit} ({model})", line.quantity, line.rate, line.per) for line in their_lines]
        return total, lines

    def _currency(self, upstream: str | None) -> str:
        return self._currencies.get(upstream or "", "USD")

    def _find_rules(self, upstream: str | None, model: str | None, requested: str | None) -> _Rules:
        rules = [rule for name in dict.fromkeys((model, requested)) if name for rule in self._catalog.price_rules(name)]
        return [
            (rule, _rates_of(rule, self._currency(upstream))) for rule in rules if rule.upstream in (None, upstream)
        ]

    def _find_tiers(
        self,
        upstream: str | None,
        provider: str | None,
        model: str | None,
        requested: str | None,
        service_tier: str | None,
        minute: str,
    ) -> Tiers:
        currency = self._currency(upstream)
        if provider == LOCAL_PROVIDER:
            return [(-1, Rates(currency, "config", {}))]
        if provider is None or currency != "USD":
            return []
        moment = datetime.fromisoformat(minute + "Z")
        for name in filter(None, (model, requested)):
            if tiers := self._table.tiers(provider, self._catalog.real_name(name), service_tier, moment):
                return tiers
        return []


def _units(call: Call) -> dict[str, int]:
    units = {}
    if call.total_tokens is not None:
        units["input"] = call.prompt_tokens or 0
        if call.cache_read_tokens:
            units["cache_read"] = call.cache_read_tokens
        if call.cache_write_tokens:
            units["cache_write"] = call.cache_write_tokens
        units["output"] = call.completion_tokens or 0
        if call.reasoning_tokens:
            units["reasoning"] = call.reasoning_tokens
    if call.extra_units:
        units.update(call.extra_units)
    units["call"] = 1
    units["tool_call"] = call.tool_calls
    return units


def _rates_of(rule: PriceRule, default_currency: str) -> Rates:
    token_units = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
    amounts = {unit: (getattr(rule, unit), rule.per) for unit in token_units}
    amounts |= {"call": (rule.per_call, 1), "tool_call": (rule.per_tool_call, 1)}
    by_unit = {unit: Rate.of(amount, per) for unit, (amount, per) in amounts.items() if amount is not None}
    return Rates(rule.currency or default_currency, "config", by_unit)


def _applies(rule: PriceRule, call: Call, prompt_tokens: int) -> bool:
    if rule.above_prompt_tokens is not None and prompt_tokens <= rule.above_prompt_tokens:
        return False
    if rule.start is not None and call.started_at < rule.start:
        return False
    if rule.service_tier is not None and _tier(rule.service_tier) != _tier(call.service_tier):
        return False
    if rule.hours_utc is not None:
        clock = call.started_at[11:16]
        return any(a <= clock < b if a < b else clock >= a or clock < b for a, b in rule.hours_utc)
    return True


def _tier(name: str | None) -> str | None:
    return None if name is None or name.lower() in _PLAIN_TIERS else name.lower()
