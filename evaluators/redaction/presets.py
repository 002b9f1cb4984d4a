"""What each named preset of `evaluation.redact` finds, in English and Chinese text.

Chinese has no spaces between words, so no shape here relies on `\\b`. A number that could be anything else must pass
its checksum, or follow a word that says what it is.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import NamedTuple

Span = tuple[int, int]

# A search holds the interpreter's lock, so long text is searched a window at a time, and other calls go on between.
_WINDOW = 32 << 10
_LONGEST_MATCH = 8 << 10
_CUE_CHARACTERS = 32


class Shape(NamedTuple):
    """A way of writing something. If the pattern has a group `hide`, only that is blanked."""

    pattern: re.Pattern[str]
    confirm: Callable[[re.Match[str]], bool]

    def spans(self, text: str) -> Iterator[Span]:
        position = 0
        while position < len(text):
            window_end = position + _WINDOW
            found = self.pattern.search(text, position, window_end + _LONGEST_MATCH)
            if found is None or found.start() >= window_end:
                position = window_end
            elif self.confirm(found):
                yield found.span("hide" if "hide" in self.pattern.groupindex else 0)
                position = found.end()
            else:
                position = found.start() + 1


def _shape(pattern: str, confirm: Callable[[re.Match[str]], bool] = bool) -> Shape:
    return Shape(re.compile(pattern), confirm)


def _digits(found: re.Match[str]) -> str:
    return re.sub("[^0-9X]", "", unicodedata.normalize("NFKC", found[0]).upper())


def _follows(cue: re.Pattern[str], found: re.Match[str]) -> bool:
    return bool(cue.search(found.string, max(0, found.start() - _CUE_CHARACTERS), found.start()))


# Text that quotes JSON has a letter or a digit where a line break or a Chinese character was.
_AFTER_ESCAPE = r"(?<=\\[nrt])|(?<=\\u[0-9a-fA-F]{4})"
_WORD_START = rf"(?:(?<![A-Za-z0-9_])|{_AFTER_ESCAPE})"
# A number that is not part of a word, a decimal fraction or a longer code.
_START = rf"(?=[\d(（+＋])(?:(?<![A-Za-z\d_])(?<!\d[.-])|{_AFTER_ESCAPE})"
_END = r"(?![A-Za-z\d_]|[.-]\d)"
_END_OR_X = rf"(?:{_END}|(?=x\d))"  # x12 is an extension
_GAP = "[ \u00a0\u202f\u3000\u2010-\u2013－-]"

_EMAIL = (
    _shape(
        # Also after a bullet or a diff's sign, and after a backslash that begins no escape.
        r"(?:(?<![A-Za-z0-9À-ɏ._%+\\-])|(?<=[.+-])(?<![A-Za-z0-9À-ɏ_].)|(?<=\\)(?![nrt]|u[0-9a-fA-F]{4})"
        rf"|{_AFTER_ESCAPE})"
        # Markdown escapes an underscore.
        r"(?:[A-Za-z0-9._]{1,63}+\\(?=_)){0,3}"
        r"[A-Za-z0-9À-ɏ_][A-Za-z0-9À-ɏ._%+'-]{0,63}(?:[@＠]|%40)(?:[A-Za-z0-9À-ɏ-]{1,63}+\.){1,8}"
        # Not logo@2x.png, nor git@host.com:owner/repository.
        r"(?!(?:png|jpe?g|gif|svg|webp)(?![A-Za-z]))[A-Za-z]{2,24}+(?!:[A-Za-z][\w.-]{0,60}/)"
    ),
)

_PHONE_CUE = re.compile(
    r"(?:(?<![a-z])(?:(?:tele)?phone|tel|mobile|cell|fax|whatsapp|(?:call|text|reach) (?:me|us|him|her|them))"
    r"(?:[ _]?(?:number|no))?(?: is| at| on)?"
    r"|(?:电话|電話|手机|手機|座机|传真|致电|拨打|联系方式)(?:号码|號碼|号|號)?[是为]?)"
    r"""[\s:：=."'#]*$""",
    re.IGNORECASE,
)
_DATE = re.compile(r"(?:19|20)\d\d[.-]\d\d?[.-]\d\d?|(?:19|20)\d\d-(?:19|20)\d\d$")


def _is_international(found: re.Match[str]) -> bool:
    is_signed_fraction = found[0].count(".") == 1 and " " not in found[0]
    return 10 <= len(_digits(found)) <= 15 and not is_signed_fraction


def _is_called_a_phone(found: re.Match[str]) -> bool:
    return 7 <= len(_digits(found)) <= 15 and _follows(_PHONE_CUE, found) and not _DATE.match(found[0])


def _has_eleven_digits(found: re.Match[str]) -> bool:
    return len(_digits(found)) == 11


_PHONE = (
    # China: mobiles, and landlines with their area code.
    _shape(rf"{_START}(?:(?:[+＋]|00)?86{_GAP}?)?[1１][3-9３-９]\d{_GAP}?\d{{4}}{_GAP}?\d{{4}}{_END}"),
    _shape(rf"{_START}(?:0[1-9]\d\d?{_GAP}|[(（]0[1-9]\d\d?[)）] ?)[2-9]\d{{2,3}}{_GAP}?\d{{4}}{_END}"),
    # North America, then Britain.
    _shape(rf"{_START}(?:\+?1[ .-]?)?(?:\([2-9]\d\d\) ?\d{{3}}[ .-]|[2-9]\d\d([.-])\d{{3}}\1)\d{{4}}{_END_OR_X}"),
    _shape(rf"{_START}0[1-37]\d{{1,3}} \d{{3,4}} ?\d{{3,4}}{_END}", _has_eleven_digits),
    _shape(rf"{_START}07[1-57-9]\d{{8}}{_END}"),
    _shape(rf"(?=[+＋]){_WORD_START}[+＋][1-9](?:(?:{_GAP}|\.| ?\(|\) ?)?\d){{9,14}}(?!\d)", _is_international),
    _shape(rf"[+(\d](?<!\d.)(?:(?:{_GAP}|\.|\) ?)?\d){{6,15}}(?!\d)", _is_called_a_phone),
)

# Visa, Mastercard and Mir, American Express, Diners, JCB, Maestro, Discover and UnionPay, with their lengths.
_CARD_ISSUED = re.compile(r"4(\d{12}|\d{15}|\d{18})|(2[2-7]|5\d)\d{14}|3[47]\d{13}|3[0689]\d{12}|(35|6\d)\d{14,17}")


def _is_card(found: re.Match[str]) -> bool:
    digits = _digits(found)
    if not _CARD_ISSUED.fullmatch(digits):
        return False
    # Luhn's check: from the right, every second digit is doubled.
    weighted = (int(digit) * (1 + place % 2) for place, digit in enumerate(reversed(digits)))
    return sum(value // 10 + value % 10 for value in weighted) % 10 == 0


_CARD_GAP = rf"(?:{_GAP}|[.\t]|  | - )"
_CARD = (
    _shape(rf"{_START}\d{{13,19}}{_END}", _is_card),
    _shape(rf"{_START}\d{{4}}(?:{_CARD_GAP}\d{{4}}){{2}}{_CARD_GAP}\d{{2,4}}{_END}", _is_card),
    _shape(rf"{_START}\d{{4}}(?:{_CARD_GAP}\d{{4}}){{3}}{_CARD_GAP}\d{{1,3}}{_END}", _is_card),
    _shape(rf"{_START}\d{{4}}{_CARD_GAP}\d{{6}}{_CARD_GAP}\d{{4,5}}{_END}", _is_card),
)

_ID_CUE = re.compile(
    r"身份证|身份證|身分證|证件号|(?<![a-z])(?:id[ _]?(?:card|number|no)|(?:national|resident) id)", re.IGNORECASE
)
# A province and a district, a date of birth, and a serial number. Those from before 1999 lack the century.
_MONTH_AND_DAY = r"(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
_ID_LAYOUT = re.compile(rf"[1-8]\d{{5}}((19|20)\d\d{_MONTH_AND_DAY}\d{{3}}[\dX]|\d\d{_MONTH_AND_DAY}\d{{3}})")


def _is_resident_id(found: re.Match[str]) -> bool:
    digits = _digits(found)
    if not _ID_LAYOUT.fullmatch(digits):
        return False
    # ISO 7064, MOD 11-2.
    total = sum((10 if digit == "X" else int(digit)) * 2**place for place, digit in enumerate(reversed(digits)))
    return (len(digits) == 18 and total % 11 == 1) or _follows(_ID_CUE, found)


_CN_ID = (
    _shape(rf"{_START}\d{{6}}{_GAP}?\d{{4}}{_GAP}?\d{{4}}{_GAP}?\d{{3}}[\dXxＸｘ]{_END}", _is_resident_id),
    _shape(rf"{_START}\d{{15}}{_END}", _is_resident_id),
)

_SECRET_NAME = (
    r"(?i:password|passwd|passphrase|secret(?:[_ -]?(?:access[_ -]?)?key)?|api[_ -]?key"
    r"|(?:access|auth|authorization|refresh|api|bot|session)[_ -]?token)|密码|密碼|口令|密钥|秘钥|令牌"
)
NAMES_A_SECRET = re.compile(rf"(?:{_SECRET_NAME}|(?i:^authorization|^cookie))$")
"""For the name of a JSON field, whose value is then blanked whatever it looks like."""
# The name may be in quotes, in quoted JSON, in Markdown's bold, or padded so that values line up.
_NAME_AND_SIGN = (
    r"(?=[ABPRSabprs密口秘令])"  # the names' first letters, to save time
    rf"""(?:{_SECRET_NAME})(?:\\?["']|\*\*)?(?P<sign> {{0,24}}[:：=](?:\*\*)? {{0,24}}| is:? |[是为][:：]? ?)"""
)
_KEY_PREFIXES = (
    "sk-|[sr]k_(?:live|test)_|tg-|xai-|gsk_|pplx-|csk-|fw_|tgp_v1_|hf_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-"
    "|npm_|pypi-|whsec_|AIza|ya29\\."
)
_LOOKS_LIKE_CODE = re.compile(r"[A-Za-z_.]+[(\[]|[$<{%\[*]|(?:self|os|env|config|settings|process)\.")


def _looks_random(found: re.Match[str]) -> bool:
    """Unlike words with hyphens between them, a key has a long stretch without any, or digits among its letters."""
    return bool(re.search(r"[A-Za-z0-9]{16}|[A-Za-z]\d+[A-Za-z]|\d{6}", found["hide"]))


def _is_a_value(found: re.Match[str]) -> bool:
    """Not prose such as "the password is wrong", nor code that fetches one."""
    value = found["hide"]
    if _LOOKS_LIKE_CODE.match(value):
        return False
    is_literal = found["quote"] or found["sign"] == "="
    is_only_words = re.fullmatch(r"[A-Za-z_.-]+", value)
    return not is_only_words or bool(is_literal and not re.search("(?i)pass|secret|key|token|none|null", value))


def _is_a_phrase(found: re.Match[str]) -> bool:
    """Several words in quotes, unless they are a form's label or a message about the secret."""
    return " " in found["hide"] and not re.search("(?i)pass|secret|key|token|密", found["hide"])


_SECRET = (
    _shape(
        rf"(?=[A-Za-z]){_WORD_START}(?<![a-z]-)(?P<hide>(?:{_KEY_PREFIXES})[A-Za-z0-9_-]{{16,4000}})", _looks_random
    ),
    _shape(r"(?:AKIA|ASIA)[A-Z0-9]{16}(?![A-Za-z0-9])|LTAI[A-Za-z0-9]{12,20}(?![A-Za-z0-9])|AKID[A-Za-z0-9]{32}"),
    _shape(rf"(?=e){_WORD_START}eyJ[A-Za-z0-9_-]{{8,1000}}+\.[A-Za-z0-9_-]{{8,6000}}+\.[A-Za-z0-9_-]{{0,1000}}"),
    _shape(
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,8}-----(?:[^-]|-(?!----)){0,7900}+(?:-----END [A-Z ]{0,40}-----)?"
    ),
    _shape(r"(?:[Bb]earer|: [Bb]asic) (?P<hide>[A-Za-z0-9._~+/=-]{16,4000})", _looks_random),
    _shape(r"(?:_TOKEN|[?&]token)=[\"']?(?P<hide>[A-Za-z0-9._~+/=-]{16,4000})", _looks_random),
    _shape(r"""://[^\s/:@]{0,64}:(?P<hide>[^\s/@]{1,128}(?:@[^\s/@,;"'?]{0,64}){0,3})@"""),
    _shape(
        rf"""{_NAME_AND_SIGN}(?P<quote>(?:\\?["'“`])?)"""
        r"""(?P<hide>(?:(?!["'`,;])[!-~]){5,400}(?![.)}\]"'`,;\\])[!-~])""",
        _is_a_value,
    ),
    _shape(rf"""{_NAME_AND_SIGN}\\?(?P<quote>["'])(?P<hide>\w[^"'\\\n]{{5,200}})\\?(?P=quote)""", _is_a_phrase),
)

PRESETS = {"email": _EMAIL, "phone": _PHONE, "card": _CARD, "cn_id": _CN_ID, "secret": _SECRET}
