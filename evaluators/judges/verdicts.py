"""Reads a judge's reply. What cannot be read for certain is no verdict."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from tallygate.evaluators.text import THINKING_END, without_thinking

Answer = Literal["yes", "no", "uncertain"]

_WORDS: dict[Answer, str] = {
    "yes": "yes|true|pass|supported|relevant|correct|是|是的|对|对的|支持|相关|正确|通过|符合",
    "no": "no|false|fail|unsupported|not supported|irrelevant|not relevant|incorrect|not correct"
    "|否|不|不是|不是的|不对|不支持|不相关|不正确|错误|不通过|不符合",
    "uncertain": "uncertain|unsure|unclear|not sure|不确定|无法确定|无法判断",
}
_MEANING = {word: answer for answer, words in _WORDS.items() for word in words.split("|")}
_DECORATION = " \t\r\n*_`#>-\"'“”‘’「」[]【】.。!！✅❌"
_LABEL = re.compile(
    r"^(?:(?:my |final )*(?:verdict|answer)|结论|判定|答案|回答)[*\s]*(?:is\b|[:：])[:：]?", re.IGNORECASE
)
_CLAUSE_END = re.compile(r"[\n.,;!。，；！—]| - ")
_QUOTATION = re.compile(r'"[^"]*"|“[^”]*”|「[^」]*」|^\s*>.*$', re.MULTILINE)
_DENIAL = re.compile(
    r"\b(?:not (?:\w+ )?(?:supported|relevant|correct)|unsupported|irrelevant|incorrect)\b|不支持|不相关"
    r"|\bpart(?:ial)?ly\b|(?:does not|doesn't) support|部分支持"
)
_VERDICT_FIELD = re.compile(r"""(?<!\\)["']verdict["']\s*:\s*["']?([^"',}]*)""", re.IGNORECASE)
_THINKING = re.compile(r"<think(ing)?>|\[THINK]")
_CODE_FENCE = re.compile(r"```\w*\s*(.*?)\s*```", re.DOTALL)


class Reading(NamedTuple):
    answer: Answer | None
    explanation: str


def read_reply(reply: str, judged: Iterable[str] = ()) -> Reading:
    """`judged` is the text that the judge was shown. A verdict that it copied from there is not its own."""
    whole, shown = _unfenced(reply), _squeezed("\n".join(judged))
    text = whole if _is_object(whole) else _unfenced(without_thinking(reply))
    if not _is_object(text) and (_THINKING.search(text) or _may_quote_end_of_thinking(reply, shown)):
        return Reading(None, "")
    if text.startswith("{"):
        return _read_object(text, shown)
    if _VERDICT_FIELD.search(text):
        return Reading(_read_objects_in_prose(text, shown), text)
    return Reading(_read_prose(text, shown), text)


def probability_of_yes(logprobs: Sequence[dict[str, Any]] | None, answer: Answer) -> float | None:
    """From the alternatives to the last token that spelt the answer."""
    for token in reversed(logprobs or ()):
        if _meaning(str(token.get("token"))) == answer:
            mass = {"yes": 0.0, "no": 0.0, "uncertain": 0.0}
            for option in token.get("top_logprobs") or ():
                if isinstance(option, dict) and isinstance(logprob := option.get("logprob"), int | float):
                    meaning = _meaning(str(option.get("token")))
                    if meaning and logprob <= 0:
                        mass[meaning] += math.exp(logprob)
            return mass["yes"] / sum(mass.values()) if mass[answer] else None
    return None


def _unfenced(text: str) -> str:
    fenced = _CODE_FENCE.fullmatch(text.strip())
    return fenced[1] if fenced else text.strip()


def _is_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False


def _may_quote_end_of_thinking(reply: str, shown: str) -> bool:
    ends = THINKING_END.findall(reply)
    closes_its_own = len(ends) == 1 and _THINKING.match(reply.lstrip())
    return not closes_its_own and any(end.lower() in shown for end in ends)


def _read_object(text: str, shown: str) -> Reading:
    try:
        fields = json.loads(text, object_pairs_hook=lambda pairs: pairs)
    except (ValueError, RecursionError):
        return Reading(_read_objects_in_prose(text, shown), text)
    answer = _agreed(_meaning(str(value)) for name, value in fields if name.lower() == "verdict")
    if answer == "yes" and _squeezed(text) in shown:
        answer = None
    reasons = [value for name, value in fields if name.lower() in ("reason", "explanation") and isinstance(value, str)]
    return Reading(answer, " ".join(reasons))


def _read_objects_in_prose(text: str, shown: str) -> Answer | None:
    if not text.rstrip("`. \n").endswith("}"):
        return None
    own = [found for found in _VERDICT_FIELD.finditer(text) if _squeezed(found[0]) not in shown]
    return _agreed(_meaning(found[1]) for found in own)


def _read_prose(text: str, shown: str) -> Answer | None:
    if whole := _meaning(text):
        return whole
    clauses = [clause.strip(_DECORATION) for clause in _CLAUSE_END.split(_QUOTATION.sub("…", text))]
    clauses = [clause for clause in clauses if clause]
    meanings = [_clause_meaning(clause, shown, opens=place == 0) for place, clause in enumerate(clauses)]
    if not meanings or not (meanings[0] or meanings[-1]):
        return None
    answer = _agreed(meaning for meaning in meanings if meaning)
    return None if answer == "yes" and _DENIAL.search(text.lower()) else answer


def _clause_meaning(clause: str, shown: str, opens: bool) -> Answer | None:
    bare = _LABEL.sub("", clause)
    before, *after = re.split("[:：]", bare, maxsplit=1)
    meaning = _meaning(bare)
    if after and before.strip(_DECORATION).lower() in ("yes", "no", "是", "是的", "否"):
        meaning = _meaning(before) if opens and not _meaning(after[0]) else None
    elif after and _meaning(before) == "yes":  # "Supported: no"
        meaning = _meaning(after[0])
    may_be_copied = bare != clause or not opens
    return None if meaning == "yes" and may_be_copied and _squeezed(clause) in shown else meaning


def _meaning(word: str) -> Answer | None:
    return _MEANING.get(word.strip(_DECORATION).lower())


def _agreed(answers: Iterable[Answer | None]) -> Answer | None:
    distinct = set(answers)
    return distinct.pop() if len(distinct) == 1 else None


def _squeezed(text: str) -> str:
    return re.sub(r"[\s*\"']", "", text.lower())
