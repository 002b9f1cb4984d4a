"""Exact amounts: rounding, spelling, and the two integers that a database can sum without loss."""

from decimal import ROUND_HALF_EVEN, Context, Decimal

EXACT = Context(prec=60, rounding=ROUND_HALF_EVEN)
ZERO = Decimal(0)
_TWELVE_PLACES = Decimal("1e-12")


def spell(amount: Decimal) -> str:
    """The amount in plain digits, with no exponent and no trailing zeros."""
    if not amount:
        return "0"
    text = str(shortest := amount.normalize(EXACT))
    return f"{shortest:f}" if "E" in text else text


def rounded(amount: Decimal) -> str:
    """To 12 places, half to even."""
    return spell(EXACT.quantize(amount, _TWELVE_PLACES))


def to_picos(amount: str | Decimal) -> int:
    return int(EXACT.scaleb(Decimal(amount), 12))


def from_picos(picos: int) -> str:
    return spell(EXACT.scaleb(Decimal(picos), -12))


def split(picos: int) -> tuple[int, int]:
    """Millionths and the rest. One 64-bit integer of 1e-12 units would overflow at 9 million."""
    return divmod(picos, 1_000_000)


def join(micros: int | Decimal | None, rest: int | Decimal | None) -> int:
    return int(micros or 0) * 1_000_000 + int(rest or 0)
