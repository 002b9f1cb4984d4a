"""The books' costs as a CSV file in the columns of FOCUS 1.2, the FinOps Foundation's format for bills."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from tallygate.accounting import money
from tallygate.accounting.database.interface import Database
from tallygate.accounting.errors import UserError
from tallygate.accounting.export.whole_file import whole_file
from tallygate.accounting.ledger import billable_sums
from tallygate.accounting.ledger.billable_sums import BillableSums, RatedUnit, unit_and_model
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.prices.rates import line_amount
from tallygate.accounting.prices.units import is_tokens
from tallygate.accounting.record import Record
from tallygate.accounting.reports.spreadsheet import write_csv

COLUMNS = (
    "BillingAccountId", "BillingAccountName", "BillingCurrency", "BillingPeriodStart", "BillingPeriodEnd",
    "ChargePeriodStart", "ChargePeriodEnd", "ChargeCategory", "ChargeClass", "ChargeDescription", "ChargeFrequency",
    "BilledCost", "EffectiveCost", "ListCost", "ContractedCost", "ListUnitPrice", "ContractedUnitPrice",
    "PricingCategory", "PricingQuantity", "PricingUnit", "ConsumedQuantity", "ConsumedUnit",
    "PricingCurrency", "PricingCurrencyEffectiveCost", "PricingCurrencyListUnitPrice",
    "PricingCurrencyContractedUnitPrice", "CommitmentDiscountStatus",
    "ProviderName", "PublisherName", "InvoiceIssuerName", "InvoiceId", "ServiceCategory", "ServiceSubcategory",
    "ServiceName", "SkuId", "SkuPriceId", "SkuPriceDetails", "SkuMeter", "Tags",
    "x_Model", "x_ServiceTier", "x_CallKind", "x_Key", "x_UsageSource", "x_CostSource",
)  # fmt: skip
# What the other units count, in FOCUS's spelling. Any that is not here counts requests, as a search does.
_UNIT_NAMES = {
    "audio_seconds": "Seconds",
    "image": "Images",
    "page": "Pages",
    "annotated_page": "Pages",
    "input_characters": "Characters",
}
_COSTS = ("BilledCost", "EffectiveCost", "ListCost", "ContractedCost")
_DECIMALS = (*_COSTS, "ListUnitPrice", "ContractedUnitPrice", "PricingQuantity", "ConsumedQuantity")
_ALSO_IN_PRICING_CURRENCY = ("EffectiveCost", "ListUnitPrice", "ContractedUnitPrice")
_LUMP_SUM = "charge"
_NO_NAME = "unknown"


class _Group(NamedTuple):
    """The columns of `calls` that the calls of a row share."""

    upstream: str | None
    provider: str | None
    model: str | None
    service_tier: str | None
    kind: str
    key: str | None
    tags: str
    currency: str | None
    usage_source: str
    cost_source: str | None


@dataclass
class Written:
    rows: Counter[str] = field(default_factory=Counter)
    """By currency, as is `picos`."""
    picos: dict[str, int] = field(default_factory=lambda: defaultdict(int))
    unpriced_calls: int = 0
    incomplete_calls: int = 0


def check_replaceable(path: Path) -> None:
    """A provider's own bill may well lie in the same folder, under a likely name."""
    try:
        if not path.exists():
            return
        opening = ",".join(COLUMNS).encode()
        if path.is_file():
            with path.open("rb") as file:
                if file.read(len(opening)) in (opening, b""):
                    return
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from error
    raise UserError(f"{path} exists and is not an earlier export, so it is left alone; choose another name")


def write_focus(database: Database, selection: Selection, path: Path) -> Written:
    written = Written()
    try:
        with whole_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            write_csv(file, COLUMNS, _records(database, selection, written))
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from error
    return written


def _records(database: Database, selection: Selection, written: Written) -> Iterator[Record]:
    for day, groups in billable_sums.by_day(database, selection, _Group._fields):
        periods = _periods(day, selection.zone)
        for values, sums in groups.items():
            group = _Group._make(values)
            written.unpriced_calls += sums.unpriced_calls
            written.incomplete_calls += sums.incomplete_calls
            if group.currency is None:
                continue
            shared = periods | _shared_columns(group)
            for charge in _charges(group, sums):
                written.rows[group.currency] += 1
                written.picos[group.currency] += money.to_picos(charge["BilledCost"])
                record = shared | charge | {column: _as_decimal(charge[column]) for column in _DECIMALS}
                yield record | {f"PricingCurrency{column}": record[column] for column in _ALSO_IN_PRICING_CURRENCY}


def _periods(day: date, zone: tzinfo) -> Record:
    month = day.replace(day=1)
    starts = {
        "BillingPeriodStart": month,
        "BillingPeriodEnd": (month + timedelta(days=31)).replace(day=1),
        "ChargePeriodStart": day,
        "ChargePeriodEnd": day + timedelta(days=1),
    }
    return {
        column: datetime.combine(start, time(), zone).astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        for column, start in starts.items()
    }


def _shared_columns(group: _Group) -> Record:
    account = group.upstream or _NO_NAME
    provider = group.provider or account
    return {
        "BillingAccountId": account,
        "BillingAccountName": account,
        "BillingCurrency": group.currency,
        "PricingCurrency": group.currency,
        "ChargeCategory": "Usage",
        "ChargeFrequency": "Usage-Based",
        "PricingCategory": "Standard",
        "ProviderName": provider,
        "PublisherName": provider,
        "InvoiceIssuerName": provider,
        "ServiceCategory": "AI and Machine Learning",
        "ServiceSubcategory": "Generative AI",
        "ServiceName": f"{provider} API",
        "Tags": None if group.tags == "{}" else group.tags,
        "x_ServiceTier": group.service_tier,
        "x_CallKind": group.kind,
        "x_Key": group.key,
        "x_UsageSource": group.usage_source,
        "x_CostSource": group.cost_source,
    }


def _charges(group: _Group, sums: BillableSums) -> list[Record]:
    """They add up to exactly what was booked."""
    charges = [_itemised(group, rated, quantity) for rated, quantity in sums.quantities.items()]
    if charges:
        # Each call's cost was rounded to 12 places as a whole, and these are rounded line by line.
        listed = sum(money.to_picos(charge["ListCost"]) for charge in charges)
        rounding = sums.picos - sums.lump_sum_picos - listed
        dearest = max(charges, key=lambda charge: Decimal(charge["ListCost"]))
        as_booked = money.from_picos(money.to_picos(dearest["ListCost"]) + rounding)
        dearest["BilledCost"] = dearest["EffectiveCost"] = as_booked
    if sums.lump_sum_calls:
        each = money.EXACT.divide(Decimal(money.from_picos(sums.lump_sum_picos)), sums.lump_sum_calls)
        lump_sum = _itemised(group, RatedUnit(_LUMP_SUM, money.rounded(each), 1), sums.lump_sum_calls)
        charges.append(lump_sum | _costs(money.from_picos(sums.lump_sum_picos)))
    return charges


def _itemised(group: _Group, rated: RatedUnit, quantity: int) -> Record:
    unit, other_model = unit_and_model(rated.unit)
    model = other_model or group.model or _NO_NAME
    counted = "Tokens" if is_tokens(unit) else _UNIT_NAMES.get(unit, "Requests")
    sku = f"{model}/{unit}"
    return _costs(money.rounded(line_amount(rated.line(quantity)))) | {
        "ChargeDescription": f"{model}, {unit}",
        "ListUnitPrice": rated.rate,
        "ContractedUnitPrice": rated.rate,
        "PricingQuantity": money.rounded(money.EXACT.divide(quantity, rated.per)),
        "PricingUnit": counted if rated.per == 1 else f"{rated.per} {counted}",
        "ConsumedQuantity": quantity,
        "ConsumedUnit": counted,
        "SkuId": sku,
        "SkuPriceId": f"{sku}/{rated.rate} {group.currency} per {rated.per}",
        "SkuMeter": unit,
        "x_Model": model,
    }


def _costs(amount: str) -> Record:
    """The books know one price for a call, so the list price and the contracted one are the same."""
    return dict.fromkeys(_COSTS, amount)


def _as_decimal(number: str | int) -> str:
    """FOCUS types these columns as decimals, and a reader takes a column with no point in it for integers."""
    return f"{number}" if "." in str(number) else f"{number}.0"
