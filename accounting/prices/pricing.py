"""Prices a call: by the user's own rules, else by the charge that the provider named, else by the table.

Whatever is billable and has no rate goes into the call's `left_out`, and the call gets the flag `price_incomplete`.
"""

from collections.abc import Mapping
from decimal import Decimal
from typing import NamedTuple

from tallygate.accounting import money
from tallygate.accounting.call import FROM_CACHE, Call, CostLine
from tallygate.accounting.prices import billing_rules
from tallygate.accounting.prices.billing_rules import REFUSED_BEFORE_OUTPUT, special_tier
from tallygate.accounting.prices.catalog import Catalog
from tallygate.accounting.prices.finding import LOCAL_PROVIDER, Names, RateFinder
from tallygate.accounting.prices.price_table import PriceTable
from tallygate.accounting.prices.rates import Rates
from tallygate.accounting.prices.units import units_of

__all__ = ["LOCAL_PROVIDER", "Pricer"]


class _Priced(NamedTuple):
    """One model's share of a call."""

    rates: Rates
    lines: list[CostLine] | None
    left_out: dict[str, int]


class Pricer:
    def __init__(self, catalog: Catalog, table: PriceTable, upstream_currencies: Mapping[str, str]) -> None:
        self._catalog = catalog
        self._finder = RateFinder(catalog, table, upstream_currencies)

    def price(self, call: Call) -> None:
        """Sets the call's cost fields from its usage. It reads nothing but the call, so it can be done again."""
        if call.cost_source == FROM_CACHE:
            return
        call.cost = call.currency = call.cost_source = call.price_version = call.cache_savings = call.left_out = None
        call.cost_lines = ()
        if call.flags:
            call.unflag("price_incomplete", "tokens_not_priced")
        if not call.billable:
            call.cost = "0"
            return
        if call.outcome == "pending" or call.completed_at is None:
            return
        if not self._price_plain(call):
            self._price_in_full(call)

    def _price_plain(self, call: Call) -> bool:
        """A short cut for a call that has only input and output tokens, at a plain price. Returns whether it is one."""
        prompt, completion = call.prompt_tokens, call.completion_tokens
        has_parts = call.cache_read_tokens or call.cache_write_tokens or call.reasoning_tokens or call.extra_units
        has_terms = call.terms or call.other_models or call.provider_charge or special_tier(call.service_tier)
        if has_parts or has_terms or not (prompt and completion and call.total_tokens):
            return False
        names = self._finder.names_of(call)
        rates = self._finder.rates(call, names, prompt)
        if rates is None or not rates.is_plain or self._searches_on_every_call(names):
            return False
        read, written = rates.by_unit["input"], rates.by_unit["output"]
        call.cost = money.rounded(money.EXACT.fma(read.each, prompt, money.EXACT.multiply(written.each, completion)))
        call.cost_lines = (
            CostLine("input", prompt, read.text, read.per),
            CostLine("output", completion, written.text, written.per),
        )
        call.currency, call.cost_source, call.price_version = rates.currency, rates.source, rates.version
        return True

    def _price_in_full(self, call: Call) -> None:
        own = self._price_own_share(call)
        has_own_price = own and own.lines is not None and own.rates.source == "config"
        if call.provider_charge is not None and not has_own_price:
            # The provider's own figure has everything in it.
            call.cost, call.cost_source = call.provider_charge, "provider"
            call.currency = call.provider_currency or self._finder.currency_of(call.upstream)
        elif own and own.lines is not None:
            self._set_cost(call, own.rates, own.lines, own.left_out)
        elif own and (own.left_out or call.usage_source != "none"):
            call.left_out = own.left_out or None
            call.flag("price_incomplete")
        if own and own.lines and own.rates.currency == call.currency:
            has_cache = call.cache_read_tokens or call.cache_write_tokens
            saved = own.rates.cache_savings(own.lines) if has_cache else None
            call.cache_savings = None if saved is None else money.rounded(saved)

    def rates(self, call: Call, prompt_tokens: int) -> Rates | None:
        """The rates in force for this call, were its prompt so long."""
        names = self._finder.names_of(call)
        rates = self._finder.rates(call, names, prompt_tokens)
        return rates and self._under_terms(rates, call, names)[0]

    def upper_bound(self, call: Call, prompt_tokens: int, output_tokens: int) -> tuple[Decimal, str] | None:
        """What a call not yet made costs with this usage and no cache, and the currency. None if it has no price."""
        rates = self.rates(call, prompt_tokens)
        lines = rates.bill({"input": prompt_tokens, "output": output_tokens, "call": 1}).lines if rates else None
        return None if rates is None or lines is None else (rates.total(lines), rates.currency)

    def _price_own_share(self, call: Call) -> _Priced | None:
        units, names = units_of(call), self._finder.names_of(call)
        if "audio_seconds" in units:
            units["audio_seconds"] = billing_rules.billed_audio_seconds(call.provider, units["audio_seconds"])
        priced = self._price_share(call, names, units)
        may_lack_fee = priced and not priced.rates.is_flat and "call" not in priced.rates.by_unit
        if priced and may_lack_fee and "web_search" not in units and self._searches_on_every_call(names):
            priced.left_out["call"] = 1
        return priced

    def _searches_on_every_call(self, names: Names) -> bool:
        """The reply may name the plain model where the request named the one that searches."""
        return any(map(billing_rules.searches_on_every_call, map(self._catalog.real_name, names)))

    def _price_share(self, call: Call, names: Names, units: Mapping[str, int], is_own: bool = True) -> _Priced | None:
        rates = self._finder.rates(call, names, units.get("input", 0))
        if rates is None:
            return None
        unknown_terms: list[str] = []
        if call.terms or call.service_tier:
            rates, unknown_terms = self._under_terms(rates, call, names, is_own)
        at_plain_rate: frozenset[str] = frozenset()
        if names and (call.extra_units or not is_own):
            at_plain_rate = billing_rules.parts_at_plain_rate(self._catalog.real_name(names[0]), call.endpoint)
        lines, left_out = rates.bill(units, at_plain_rate)
        is_media = call.api == "other" or (call.api == "realtime" and not call.total_tokens)
        if not rates.counts_tokens and not is_media:
            # Only at a media endpoint can a price by the picture or the second stand in for the tokens.
            lines, left_out = None, {unit: units[unit] for unit in ("input", "output") if units.get(unit)} | left_out
        left_out.update(dict.fromkeys(unknown_terms, 1))
        return _Priced(rates, lines, left_out)

    def _under_terms(self, rates: Rates, call: Call, names: Names, is_own: bool = True) -> tuple[Rates, list[str]]:
        """The rates in the call's tier, region and so on, and those of its terms whose effect we do not know."""
        terms = [term for term in call.terms or () if is_own or term != REFUSED_BEFORE_OUTPUT]
        tier = special_tier(call.service_tier)
        if tier and not rates.is_for_tier:
            terms.append(f"tier:{tier}")
        if not terms or rates.is_flat or not any(rate.each for rate in rates.by_unit.values()):
            return rates, []
        unknown = []
        for term in terms:
            factor = self._catalog.multiplier(names, term)
            if factor is None:
                model = self._catalog.real_name(names[0]).lower()
                factor = billing_rules.multiplier(call.provider, model, term, is_list_price=rates.source == "table")
            if factor is None:
                unknown.append(term)
            elif factor != 1:
                rates = rates.times(factor)
        return rates, unknown

    def _set_cost(self, call: Call, rates: Rates, own_lines: list[CostLine], left_out: dict[str, int]) -> None:
        """Adds the shares of the other models that worked on the call."""
        total, lines = rates.total(own_lines), list(own_lines)
        for model, units in (call.other_models or {}).items():
            theirs = self._price_share(call, (model,), units, is_own=False)
            if theirs is None or theirs.lines is None or theirs.rates.currency != rates.currency:
                left_out.update({f"{unit} ({model})": units[unit] for unit in ("input", "output") if units.get(unit)})
                continue
            total = money.EXACT.add(total, theirs.rates.total(theirs.lines))
            lines += [CostLine(f"{line.unit} ({model})", line.quantity, line.rate, line.per) for line in theirs.lines]
            left_out.update({f"{unit} ({model})": quantity for unit, quantity in theirs.left_out.items()})
        call.cost, call.cost_lines = money.rounded(total), tuple(lines)
        call.currency, call.cost_source, call.price_version = rates.currency, rates.source, rates.version
        if left_out:
            call.left_out = left_out
            call.flag("price_incomplete")
        if call.total_tokens and rates.by_unit.keys() - rates.extras == {"tool_call"}:
            call.flag("tokens_not_priced")
