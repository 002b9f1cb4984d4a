"""Which column of a CSV file holds what: in the exports of OpenAI's and Anthropic's consoles, or as the user says."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tallygate.accounting.bills.settings import BillSettings

TOKEN_FIELDS = (
    "tokens",
    "input_tokens",
    "uncached_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cache_write_1h_tokens",
    "output_tokens",
)
# For each field, the headings that it goes by. The first that a file has is used.
_HEADINGS = {
    "day": "start_time_iso start_time usage_date_utc starting_at chargeperiodstart day date usage_date billing_date",
    "end": "end_time_iso end_time ending_at chargeperiodend",
    "model": "model model_version model_name model_id x_model",
    "amount": "amount_value cost_usd billedcost amount cost total_cost billed amount_usd total_usd cost_cents",
    "currency": "amount_currency currency billingcurrency",
    "item": "line_item token_type skumeter",
    "other_item": "cost_type",
    "tier": "service_tier usage_type x_servicetier",
    "quantity": "quantity consumedquantity",
    "quantity_unit": "quantity_unit consumedunit",
    "tokens": "tokens total_tokens",
    "input_tokens": "input_tokens prompt_tokens",
    "uncached_tokens": "usage_input_tokens_no_cache uncached_input_tokens",
    "cache_read_tokens": "usage_input_tokens_cache_read input_cached_tokens cache_read_tokens cached_tokens "
    "cache_read_input_tokens",
    "cache_write_tokens": "usage_input_tokens_cache_write_5m input_cache_write_tokens cache_write_tokens "
    "cache_creation_input_tokens",
    "cache_write_1h_tokens": "usage_input_tokens_cache_write_1h",
    "output_tokens": "usage_output_tokens output_tokens completion_tokens",
    "requests": "num_model_requests requests",
}
# A heading that only this provider's exports have.
_PROVIDERS = {
    "amount_value": "openai",
    "start_time_iso": "openai",
    "num_model_requests": "openai",
    "usage_date_utc": "anthropic",
    "starting_at": "anthropic",
}
_CURRENCY_IN_HEADING = re.compile(r"(?:^|_)(usd|eur|gbp|cny|rmb|jpy|inr|cad|aud|krw|元|美元|人民币)$")


@dataclass(frozen=True)
class Reading:
    """The settings with which to read a file, and whose they are."""

    settings: BillSettings = field(default_factory=BillSettings)
    upstream: str | None = None


@dataclass(frozen=True)
class Layout:
    positions: Mapping[str, int]
    """By field."""
    reading: Reading
    provider: str | None
    currency: str | None
    """As the heading of the amounts spells it."""
    is_in_cents: bool


def plain_heading(heading: str) -> str:
    """`Cost (USD)` is `cost_usd`."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", heading).casefold()).strip("_")


def layout_of(header: Sequence[str], reading: Reading) -> Layout | None:
    """None unless the row has every column that the settings name, a day, and an amount or a count of tokens."""
    headings = [plain_heading(cell) for cell in header]
    named = {name: plain_heading(heading) for name, heading in reading.settings.columns if heading}
    if not set(named.values()) <= set(headings):
        return None
    chosen = _usual_columns(set(headings) - set(named.values())) | named
    if "day" not in chosen or chosen.keys().isdisjoint(("amount", *TOKEN_FIELDS)):
        return None
    for heading in chosen.values():
        if headings.count(heading) > 1:
            raise ValueError(f"two columns are headed {header[headings.index(heading)]!r}; rename one")
    amount = chosen.get("amount", "")
    currency = _CURRENCY_IN_HEADING.search(amount)
    # Anthropic's API gives cents, and its console gives dollars.
    is_from_anthropics_api = (chosen["day"], amount) == ("starting_at", "amount")
    return Layout(
        {name: headings.index(heading) for name, heading in chosen.items()},
        reading,
        provider=next((_PROVIDERS[heading] for heading in headings if heading in _PROVIDERS), None),
        currency=currency[1] if currency else None,
        is_in_cents=reading.settings.cents or "cents" in amount.split("_") or is_from_anthropics_api,
    )


def _usual_columns(headings: set[str]) -> dict[str, str]:
    chosen = {}
    for name, usual in _HEADINGS.items():
        if found := [heading for heading in usual.split() if heading in headings]:
            chosen[name] = found[0]
    in_a_currency = [heading for heading in headings if _CURRENCY_IN_HEADING.sub("", heading) in ("cost", "amount")]
    if "amount" not in chosen and len(in_a_currency) == 1:
        chosen["amount"] = in_a_currency[0]
    # Where the cache has Anthropic's names, `input_tokens` leaves it out, as in Anthropic's replies.
    if "cache_read_input_tokens" in headings and "input_tokens" in chosen:
        chosen.setdefault("uncached_tokens", chosen.pop("input_tokens"))
    return chosen
