"""Exact amounts: rounding, spelling, and the two integers that a database can sum without loss.

Amounts have 12 decimal places, so each is a whole number of picos (1e-12 of a currency). A micro is a million picos.
"""

from decimal import ROUND_HALF_EVEN, Context, Decimal

EXACT = Context(prec=60, rounding=ROUND_HALF_EVEN)
ZERO = Decimal(0)
_PLACES = 12
_ONE_PICO = Decimal("1e-12")
_PICOS_PER_MICRO = 1_000_000


def spell(amount: Decimal) -> str:
    """The amount in plain digits, with no exponent and no trailing zeros."""
    if not amount:
        return "0"
    shortest = amount.normalize(EXACT)
    text = str(shortest)
    return f"{shortest:f}" if "E" in text else text


def rounded(amount: Decimal) -> str:
    """To 12 places, half to even."""
    return spell(EXACT.quantize(amount, _ONE_PICO))


def to_picos(amount: str | Decimal) -> int:
    return int(EXACT.scaleb(Decimal(amount), _PLACES))


def from_picos(picos: int) -> str:
    return spell(EXACT.scaleb(Decimal(picos), -_PLACES))


def split(picos: int) -> tuple[int, int]:
    """Millionths and the rest. One 64-bit integer of 1e-12 units would overflow at 9 million."""
    return divmod(picos, _PICOS_PER_MICRO)


def join(micros: int | Decimal | None, rest: int | Decimal | None) -> int:
    """The reverse of `split`, also for sums of its parts as a database gives them."""
    return int(micros or 0) * _PICOS_PER_MICRO + int(rest or 0)
