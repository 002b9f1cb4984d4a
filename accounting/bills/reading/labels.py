"""Reads what a line of a bill is for, from words such as `batch api | gpt-4o, cached input`."""

import re
from functools import lru_cache
from typing import NamedTuple

from tallygate.accounting.bills.bill import ALL_TOKENS, TOKEN_KINDS

# By the names that the books have for them. The first that matches applies.
_FEES = {
    "web_search": r"web.?search|联网搜索",
    "file_search": r"file.?search(?!.*storage)",
    "code_execution": r"code.?(execution|interpreter)",
}
_TOKENS = {
    "input": r"uncached|no.?cache|cache.?miss|未命中",
    "cache_write": r"cache.?(write|creation)|缓存(写入|创建)",
    "cache_read": r"cached|cache.?(read|hit)|缓存|命中",
    "output": r"output|completion|reasoning|输出",
}
_PLAIN_INPUT = r"input|prompt|输入"
_NAMES_NO_KIND = re.compile(r"(total|all)?.?(tokens?)?", re.IGNORECASE)
_TIER = re.compile(r"batch|flex|priority", re.IGNORECASE)
_MODALITY_AT_END = re.compile(r" (text|audio|image)$", re.IGNORECASE)


class Label(NamedTuple):
    name: str | None
    kind: str | None
    tier: str | None


@lru_cache(maxsize=4096)
def read_label(model: str | None, item: str | None, tier: str | None = None) -> Label:
    """`item` may name the model too, as OpenAI's line items do."""
    prefix, _, item = (item or "").rpartition("|")
    item = item.strip()
    subject, comma, detail = item.partition(",")
    found_tier = _TIER.search(f"{tier or ''} {prefix} {detail}")
    tier = found_tier[0].lower() if found_tier else None
    if fee := _fee_in(item if model else subject):
        return Label(model or fee, fee, tier)
    if model:
        words = detail if comma else item
        is_silent = _NAMES_NO_KIND.fullmatch(words.strip()) or words.casefold() == model.casefold()
        return Label(model, None if is_silent else _token_kind_in(words) or words.strip(), tier)
    if kind := _token_kind_in(detail):
        return Label(_MODALITY_AT_END.sub("", subject.strip()), kind, tier)
    return Label(subject.strip() or None, None, tier)


def counted_as(label: Label) -> str | None:
    """The kind of token that the line's count is of. None if it counts something else, such as searches."""
    if label.kind is None:
        return ALL_TOKENS
    return label.kind if label.kind in TOKEN_KINDS else None


def _fee_in(words: str) -> str | None:
    return next((unit for unit, pattern in _FEES.items() if re.search(pattern, words, re.IGNORECASE)), None)


def _token_kind_in(words: str) -> str | None:
    patterns = [*_TOKENS.items(), ("input", _PLAIN_INPUT)]
    return next((kind for kind, pattern in patterns if re.search(pattern, words, re.IGNORECASE)), None)
