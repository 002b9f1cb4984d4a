"""Figures as people read them. JSON and CSV carry the exact ones."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

_NOTED_FLAGS = {"cache_hit": "cached", "fallback": "fallback", "retried": "retried"}
UNKNOWN = "-"
_FEWEST_DECIMALS = 2
_SIGNIFICANT_DIGITS = 4


def amount(value: str | Decimal | None) -> str:
    """At least two decimals and four significant digits, so that a small sum never reads as 0.00."""
    if value is None:
        return UNKNOWN
    number = Decimal(value)
    if not number:
        return "0"
    # adjusted() is the power of ten of the first digit.
    decimals = max(_FEWEST_DECIMALS, _SIGNIFICANT_DIGITS - 1 - number.adjusted())
    whole, _, fraction = f"{number:,.{decimals}f}".partition(".")
    return whole + "." + fraction.rstrip("0").ljust(_FEWEST_DECIMALS, "0")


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
    if 0 < value < 0.001:
        return "<0.1%"
    if 0.999 < value < 1:
        return ">99.9%"
    return f"{value:.1%}"


def rate(value: float | None, low: float | None, high: float | None) -> str:
    """With its 95% interval."""
    if value is None or low is None or high is None:
        return UNKNOWN
    return f"{share(value)} ({low:.0%}-{high:.0%})"


def milliseconds(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    seconds = value / 1000
    if seconds >= 10:
        return f"{seconds:.1f}s"
    if seconds >= 1:
        return f"{seconds:.2f}s"
    return f"{value:.0f}ms"


def plural(number: int, noun: str) -> str:
    ending = "" if number == 1 else "s"
    return f"{number:,} {noun}{ending}"


def cost_of(row: Mapping[str, Any]) -> str:
    """A cost row's amount. ~ marks estimates, + unpriced calls that are left out, and * calls priced only in part."""
    if row["cost"] is None:
        return "unpriced"
    about = "~" if row["estimated_calls"] else ""
    more = "+" if row["unpriced_calls"] else ""
    partly = "*" if row.get("incomplete_calls") else ""
    return f"{about}{amount(row['cost'])}{more}{partly} {row['currency'] or ''}".strip()


def note_on_call(kind: str, flags: Sequence[str]) -> str | None:
    """What sets a call apart in a list. Unmarked, it would look like one more request that an app paid for."""
    words = [] if kind == "app" else [kind]
    words += [word for flag, word in _NOTED_FLAGS.items() if flag in flags]
    return ", ".join(words) or None


def cost_of_call(call: Mapping[str, Any]) -> str:
    is_estimated = call["usage_source"] == "estimated"
    return cost_of(
        {
            **call,
            "estimated_calls": int(is_estimated),
            "unpriced_calls": 0,
            "incomplete_calls": int("price_incomplete" in call["flags"]),
        }
    )


def rough_share(part: int, whole: int) -> str:
    """For an estimate, which has no use for decimals."""
    if not part:
        return "0"
    return "<1%" if part * 100 < whole else f"~{part / whole:.0%}"


def saving(row: Mapping[str, Any]) -> str:
    """What an entry of the savings report comes to in a month."""
    if row["monthly"] is None:
        return f"~{count(row['monthly_tokens'])} unpriced tokens"
    return f"~{amount(row['monthly'])} {row['currency']}"
