"""Writes the config under which a model's calls would cost what was billed for them."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, date, datetime, time, tzinfo
from decimal import Decimal

from tallygate.accounting import money, timestamps
from tallygate.accounting.bills.pairing import Origin, Pair
from tallygate.accounting.bills.rate_fit import Fit, fit_rates
from tallygate.accounting.call import Call
from tallygate.accounting.prices.catalog import Catalog
from tallygate.accounting.prices.pricing import Pricer
from tallygate.accounting.prices.units import MILLION, usual_per

# The units that a price rule has keys for. All others go under `rates`.
_RULE_KEYS = {
    **{unit: unit for unit in ("input", "cache_read", "cache_write", "cache_write_1h", "output")},
    "call": "per_call",
    "tool_call": "per_tool_call",
}
_LONGEST_PROMPT = 10**9
_Each = dict[str, Decimal]
"""The cost of one of each unit."""


class RateMender:
    def __init__(self, pricer: Pricer, catalog: Catalog, zone: tzinfo, *, names_upstream: bool) -> None:
        self._pricer, self._catalog, self._zone, self._names_upstream = pricer, catalog, zone, names_upstream

    def config_lines(self, wrong: Sequence[Pair], agreeing: Sequence[Pair]) -> list[str]:
        """For one model, under `models:`. Empty if no one price gives all its amounts from the first wrong day on."""
        start = wrong[0].day
        evidence = [*wrong, *(pair for pair in agreeing if pair.day >= start)]
        origins = sorted({origin for pair in wrong for origin in pair.origins if origin.currency}, key=str)
        if not origins or any(pair.count("lump_sum_calls") for pair in evidence):
            return []
        fit = fit_rates(evidence)
        by_tier = _by_tier(fit) if fit else None
        if not fit or not by_tier:
            return []
        # Earlier days that agree show that the rate changed, and they must keep the old one.
        conditions = {"from": self._start_of(start)} if any(pair.day < start for pair in agreeing) else {}
        body = list(self._body(by_tier, origins, wrong[0], conditions))
        if not fit.is_certain:
            body.insert(
                0, "    # The bill does not show which of the rates are off; check these against the price list."
            )
        names = dict.fromkeys(map(self._priced_as, origins))
        return [line for name in names for line in (f"  {_quoted(name)}:", *body)]

    def _body(
        self, by_tier: Mapping[str | None, _Each], origins: Sequence[Origin], first: Pair, conditions: dict[str, str]
    ) -> Iterator[str]:
        upstreams = dict.fromkeys(origin.upstream for origin in origins) if self._names_upstream else {None: None}
        extras: _Each = {}
        yield "    price:"
        # A rule with no tier matches every call, so it comes last.
        for tier in sorted(by_tier, key=lambda tier: (tier is None, tier)):
            # A price in the config replaces the table's whole, so it must repeat the rates that the period did not use.
            each = self._known_rates(origins[0], first, tier, 0) | by_tier[tier]
            extras |= {unit: rate for unit, rate in each.items() if unit not in _RULE_KEYS}
            for upstream in upstreams:
                when = {"upstream": upstream, "service_tier": tier, **conditions}
                yield f"      - {_rule(when, first.currency, each)}"
        if self._known_rates(origins[0], first, None, 0) != self._known_rates(origins[0], first, None, _LONGEST_PROMPT):
            yield "      # Long prompts have other rates; give them a rule with above_prompt_tokens, before these."
        if extras:
            yield "    rates:"
        for unit, rate in sorted(extras.items()):
            yield f"      {_quoted(unit)}: {{rate: {money.rounded(rate * usual_per(unit))}, per: {usual_per(unit)}}}"

    def _known_rates(self, origin: Origin, pair: Pair, tier: str | None, prompt_tokens: int) -> _Each:
        noon = timestamps.from_datetime(datetime.combine(pair.day, time(12), self._zone))
        call = Call(
            "",
            noon,
            upstream=origin.upstream,
            provider=origin.provider,
            model=origin.model,
            request_model=origin.request_model,
            service_tier=tier,
        )
        rates = self._pricer.rates(call, prompt_tokens)
        if rates is None or rates.currency != pair.currency:
            return {}
        return {unit: rate.each for unit, rate in rates.by_unit.items()}

    def _priced_as(self, origin: Origin) -> str:
        """A price is looked for under a name that has a `same_as`, before the name in the reply."""
        requested = origin.request_model or ""
        return requested if self._catalog.real_name(requested) != requested else origin.model or ""

    def _start_of(self, day: date) -> str:
        return day.isoformat() if self._zone is UTC else datetime.combine(day, time(), self._zone).isoformat()


def _by_tier(fit: Fit) -> dict[str | None, _Each] | None:
    """None if a unit has several rates in one tier, by region, hour or length. One rule cannot say that."""
    by_tier: dict[str | None, _Each] = defaultdict(dict)
    for (tier, rated), rate in fit.rates.items():
        each = money.EXACT.divide(rate, rated.per)
        if by_tier[tier].setdefault(rated.unit, each) != each:
            return None
    # A rule for the standard tier would catch the others too, so only that one can be left as it is.
    if all(rate == Decimal(rated.rate) for (tier, rated), rate in fit.rates.items() if tier is None):
        by_tier.pop(None, None)
    return by_tier


def _rule(conditions: Mapping[str, str | None], currency: str, each: _Each) -> str:
    parts = [f"{key}: {_quoted(value)}" for key, value in conditions.items() if value]
    parts += [f"currency: {currency}", f"per: {MILLION}"]
    parts += [
        f"{key}: {money.rounded(each[unit] * usual_per(unit))}" for unit, key in _RULE_KEYS.items() if unit in each
    ]
    return "{" + ", ".join(parts) + "}"


def _quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)
