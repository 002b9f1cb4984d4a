"""Turns English or Chinese text into terms that are equal however a word or number is spelt."""

import re
import unicodedata
from decimal import Decimal

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ORDINALS = (
    "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth fourteenth fifteenth "
    "sixteenth seventeenth eighteenth nineteenth twentieth"
)
_VALUES = (
    {word: value for value, word in enumerate(_SMALL.split())}
    | {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
    | {word: value for value, word in enumerate(_ORDINALS.split(), 1)}
)
_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_CHINESE_DIGITS = {character: value for value, character in enumerate("零一二三四五六七八九")} | {"两": 2, "〇": 0}
_CHINESE_SCALES = {"十": 10, "百": 100, "千": 10**3, "万": 10**4, "亿": 10**8}

_DIGITS = r"\d{1,18}(?:\.\d{1,18})?"
_UNIT = "|".join(list(_VALUES)[1:10] + _ORDINALS.split()[:9])
_UNDER_A_HUNDRED = rf"(?:(?:{_TENS.replace(' ', '|')})[ -](?:{_UNIT})|{'|'.join(_VALUES)})\b"
_SCALE = rf"(?: (?:{'|'.join(_SCALES)})\b){{1,2}}"
_ENGLISH_NUMBER = re.compile(
    rf"\b(?:{_DIGITS}{_SCALE}|(?:{_UNDER_A_HUNDRED}{_SCALE}(?:,? (?:and )?(?={_UNDER_A_HUNDRED}))?){{1,5}}"
    rf"(?:{_UNDER_A_HUNDRED})?|{_UNDER_A_HUNDRED})"
)
_CHINESE_NUMBER = re.compile(
    rf"{_DIGITS}[百千万亿]{{1,2}}|[零〇一二两三四五六七八九十][零〇一二两三四五六七八九十百千万亿]{{0,15}}"
)
_TERM = re.compile(rf"{_DIGITS}|[\u3400-\u9fff]|[^\W\d_\u3400-\u9fff]+")
_RUN_TOGETHER = re.compile("(?<=[a-z]{2})(?=[A-Z][a-z])")
_ENDING = re.compile(r"(?<=\w{3})(?:ies|ied|ing|ed|es|(?<!s)s|e|y)$")
_EMPTY_WORD = re.compile(
    "an?|the|of|in|on|at|to|for|from|by|with|and|or|as|is|are|was|were|be|been|its?|this|that|these|those|s|he|she"
    "|they|his|her|their|has|have|had|do|does|did|we|your?|our|i|will|can|about|approximately|around"
    "|[的了是在和与及为于有个们我你您约吗呢]"
)
_SAME = {
    "percent": "",
    "cannot": "not",
    "never": "not",
    "no": "not",
    "不": "not",
    "没": "not",
    "无": "not",
    "未": "not",
}
NOT = "not"


def terms(text: str) -> list[str]:
    """In order, without the words that carry no meaning. A Chinese character is a term of its own."""
    decomposed = unicodedata.normalize("NFKD", _RUN_TOGETHER.sub(" ", text).casefold().replace("’", "'"))
    plain = "".join(character for character in decomposed if not unicodedata.combining(character))
    plain = re.sub(r"\b(?:ca|wo)n't|n't", " not", plain)
    plain = re.sub(r"(?<=\d),(?=\d{3})|o'clock|(?<=\d)(?:st|nd|rd|th|:00)\b|(?<=\b[a-z])\.(?=[a-z]\b)", "", plain)
    plain = _CHINESE_NUMBER.sub(lambda number: f" {_chinese_value(number[0])} ", plain)
    plain = _ENGLISH_NUMBER.sub(lambda number: f" {_english_value(number[0])} ", plain)
    found = (_SAME.get(word, word) for word in _TERM.findall(plain) if not _EMPTY_WORD.fullmatch(word))
    return [_stem(word) for word in found if word]


def is_number(term: str) -> bool:
    return term[0].isdecimal()


def _stem(word: str) -> str:
    return f"{Decimal(word).normalize():f}" if is_number(word) else _ENDING.sub("", word)


def _english_value(number: str) -> Decimal:
    total = group = Decimal(0)
    for word in re.findall(rf"{_DIGITS}|[a-z]+", number):
        if word == "hundred":
            group *= 100
        elif word in _SCALES:
            total, group = total + group * _SCALES[word], Decimal(0)
        elif word != "and":
            group += Decimal(_VALUES.get(word, word))
    return total + group


def _chinese_value(number: str) -> Decimal:
    total = group = digits = Decimal(0)
    for part in re.findall(rf"{_DIGITS}|.", number):
        scale = _CHINESE_SCALES.get(part)
        if scale is None:
            digits = digits * 10 + Decimal(_CHINESE_DIGITS.get(part, part))
        elif scale < _CHINESE_SCALES["万"]:
            group, digits = group + (digits or 1) * scale, Decimal(0)
        else:
            total, group, digits = total + (group + digits) * scale, Decimal(0), Decimal(0)
    return total + group + digits
