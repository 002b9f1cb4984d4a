"""Reads amounts and counts as consoles and spreadsheets write them. Raises ValueError, with the cause and the mend."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from tallygate.accounting.money import EXACT

_CURRENCY_SIGNS = {
    "$": "USD",
    "US$": "USD",
    "€": "EUR",
    "£": "GBP",
    "¥": "CNY",
    "CN¥": "CNY",
    "元": "CNY",
    "RMB": "CNY",
}
_CURRENCY_NAMES = _CURRENCY_SIGNS | {"人民币": "CNY", "美元": "USD"}
_CURRENCY = r"(?:US\$|CN¥|[$€£¥元]|[A-Z]{3})"
_NUMBER = re.compile(
    rf"(?P<before>[-+(]?) ?(?P<currency>{_CURRENCY})? ?(?P<between>[-(]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ’]*\d)?)(?:E(?P<exponent>[-+]?\d{1,5}))?"
    rf" ?(?P<currency_after>{_CURRENCY})?(?P<after>[-)]?)"
)
_BLANK = re.compile(rf"({_CURRENCY}? ?[-–—]+)?|N/A|NULL|NONE|NAN")
_SURELY_GROUPS = re.compile(r"[' ’]")
_EITHER_WAY = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[1-9]\d{0,2}(_\d{2,3})*_\d{3}|\d*")
_LARGEST = 10**15
_FINEST_PLACES = 18


class _Spelling(NamedTuple):
    digits: str
    exponent: int
    is_negative: bool
    currency: str | None


def currency_code(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).strip().upper()
    if not (text in _CURRENCY_NAMES or re.fullmatch("[A-Z]{3,12}", text)):
        raise ValueError("write a currency as its code, such as USD or CNY")
    return _CURRENCY_NAMES.get(text, text)


def is_blank(cell: str) -> bool:
    return bool(_BLANK.fullmatch(unicodedata.normalize("NFKC", cell).upper()))


def within_bounds(number: Decimal) -> Decimal:
    """Cut to the places that matter, since providers send as many as 6,176."""
    if not number.is_finite() or number.copy_abs() >= _LARGEST:
        raise ValueError("no bill has such a number")
    if -int(number.as_tuple().exponent) > _FINEST_PLACES:
        return EXACT.quantize(number, Decimal(1).scaleb(-_FINEST_PLACES))
    return number


class Numbers:
    """Reads one file's numbers. Any of them that can be read only one way shows the decimal mark of the rest."""

    def __init__(self, cells: Iterable[str], decimal_comma: bool | None) -> None:
        self._mark: str | None = "," if decimal_comma else "."
        if decimal_comma is None:
            spellings = filter(None, map(_spelling, cells))
            self._mark = next(filter(None, (_mark_shown_by(spelling.digits) for spelling in spellings)), None)

    def amount(self, cell: str) -> tuple[Decimal, str | None]:
        """With the currency, if the cell shows one."""
        spelling = _checked_spelling(cell)
        if self._mark is None and "," in spelling.digits:
            raise ValueError("its comma may mark decimals or thousands; pass --decimal-comma or --decimal-point")
        return _value(spelling, self._mark or "."), spelling.currency

    def count(self, cell: str, per: int = 1) -> int:
        spelling = _checked_spelling(cell)
        is_whole_in_groups = self._mark is None and per == 1 and "." in spelling.digits
        count = _value(spelling, self._mark or ("," if is_whole_in_groups else ".")) * per
        if count != int(count):
            raise ValueError("it is no whole count; if the bill counts in thousands, set `bill.tokens_per: 1000`")
        return int(count)


def _spelling(cell: str) -> _Spelling | None:
    text = " ".join(unicodedata.normalize("NFKC", cell).upper().replace("\N{MINUS SIGN}", "-").split())
    found = _NUMBER.fullmatch(text.removeprefix("'"))
    if not found:
        return None
    signs = (found["before"] + found["between"] + found["after"]).removeprefix("+")
    if signs not in ("", "-", "()"):
        return None
    currency = found["currency"] or found["currency_after"]
    return _Spelling(found["digits"], int(found["exponent"] or 0), bool(signs), currency and currency_code(currency))


def _checked_spelling(cell: str) -> _Spelling:
    spelling = _spelling(cell)
    if spelling is None:
        raise ValueError("it is no number; write one such as 1234.56")
    return spelling


def _mark_shown_by(digits: str) -> str | None:
    marks = re.findall("[.,]", digits)
    if not marks or _EITHER_WAY.fullmatch(digits):
        return None
    if marks.count(marks[-1]) > 1:  # it marks thousands
        return "," if marks[-1] == "." else "."
    return str(marks[-1])


def _value(spelling: _Spelling, mark: str) -> Decimal:
    whole, _, fraction = spelling.digits.partition(mark)
    whole = re.sub("[.,]", "_", _SURELY_GROUPS.sub("_", whole))
    if not _GROUPED.fullmatch(whole) or (fraction and not fraction.isdecimal()):
        raise ValueError(f"the file's decimal mark is {mark!r}, and it does not fit that; write all numbers one way")
    sign = "-" if spelling.is_negative else ""
    return within_bounds(Decimal(f"{sign}{whole.replace('_', '') or 0}.{fraction}E{spelling.exponent}"))
