"""Figures as people read them. JSON and CSV carry the exact ones."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

UNKNOWN = "-"


def amount(value: str | Decimal | None) -> str:
    """At least two decimals and four significant digits, so that a small sum never reads as 0.00."""
    if value is None:
        return UNKNOWN
    number = Decimal(value)
    if not number:
        return "0"
    whole, _, fraction = f"{number:,.{max(2, 3 - number.adjusted())}f}".partition(".")
    return f"{whole}.{fraction.rstrip('0'):0<2}"


def count(value: int | None) -> str:
    if value is None:
        return UNKNOWN
    for size, suffix in ((10**12, "T"), (10**9, "B"), (10**6, "M")):
        if value >= size:
            return f"{value / size:.2f}{suffix}"
    return f"{value:,}"


def share(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    # Almost none is not none, and almost all is not all.
    return "<0.1%" if 0 < value < 0.001 else ">99.9%" if 0.999 < value < 1 else f"{value:.1%}"


def rate(value: float | None, low: float | None, high: float | None) -> str:
    """With its 95% interval."""
    return UNKNOWN if value is None or low is None or high is None else f"{share(value)} ({low:.0%}-{high:.0%})"


def milliseconds(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value / 1000:.1f}s" if value >= 10_000 else f"{value / 1000:.2f}s" if value >= 1000 else f"{value:.0f}ms"


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def cost_of(row: Mapping[str, Any]) -> str:
    """A cost row's amount, with ~ if some of it is estimated and + if unpriced calls are left out."""
    if row["cost"] is None:
        return "unpriced"
    about, more = "~" if row["estimated_calls"] else "", "+" if row["unpriced_calls"] else ""
    return f"{about}{amount(row['cost'])}{more} {row['currency'] or ''}".strip()


def cost_of_call(call: Mapping[str, Any]) -> str:
    return cost_of({**call, "estimated_calls": call["usage_source"] == "estimated", "unpriced_calls": 0})
