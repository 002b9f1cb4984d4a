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
# Before a colon these are the verdict itself ("No: it says ten"), where other words are a label ("Supported: no").
_PLAIN_WORDS = ("yes", "no", "是", "是的", "否")
_DECORATION = " \t\r\n*_`#>-\"'“”‘’「」[]【】.。!！✅❌"
# Such as "My final answer is".
_LABEL = re.compile(
    r"^(?:(?:my |final )*(?:verdict|answer)|结论|判定|答案|回答)[*\s]*(?:is\b|[:：])[:：]?", re.IGNORECASE
)
_CLAUSE_END = re.compile(r"[\n.,;!。，；！—]| - ")
_QUOTATION = re.compile(r'"[^"]*"|“[^”]*”|「[^」]*」|^\s*>.*$', re.MULTILINE)
# Words that take back a yes.
_DENIAL = re.compile(
    r"\b(?:not (?:\w+ )?(?:supported|relevant|correct)|unsupported|irrelevant|incorrect)\b|不支持|不相关"
    r"|\bpart(?:ial)?ly\b|(?:does not|doesn't) support|部分支持"
)
_VERDICT_FIELD = re.compile(r"""(?<!\\)["']verdict["']\s*:\s*["']?([^"',}]*)""", re.IGNORECASE)
_FENCE_MARK = re.compile(r"```\w*")
# Words that give the object after them as someone else's, or as an example.
_QUOTING = re.compile(
    r"(?:\b(?:says?|said|claims?|states?|contains?|includes?|wr[io]tes?|reads|(?:ends|begins|starts) with|asks?|wants?"
    r"|like|example|format|would|if)\b|写道|写着|声称|包含|例如|格式)[^.。\n]*\s*$",
    re.IGNORECASE,
)
# Words that take back the object before them.
_RETRACTION = re.compile(
    r"\b(?:but|however|actually|wait|correction|second thought|wrong|mistake|disagree|mine|is what|would be)\b"
    r"|但是|不过|然而|更正|其实",
    re.IGNORECASE,
)
_THINKING = re.compile(r"<think(ing)?>|\[THINK]")
_CODE_FENCE = re.compile(r"```\w*\s*(.*?)\s*```", re.DOTALL)


class Reading(NamedTuple):
    """What a judge's reply says. The answer is None if that is not certain."""

    answer: Answer | None
    explanation: str


def read_reply(reply: str, judged: Iterable[str] = ()) -> Reading:
    """`judged` is the text that the judge was shown. A verdict that it copied from there is not its own."""
    shown = _squeezed("\n".join(judged))
    text = _without_code_fence(reply)
    if not _is_object(text):
        text = _without_code_fence(without_thinking(reply))
    if not _is_object(text):
        is_still_thinking = _THINKING.search(text) is not None
        if is_still_thinking or _may_quote_end_of_thinking(reply, shown):
            return Reading(None, "")

    if reading := _read_object_before_remarks(text, shown):
        return reading
    if text.startswith("{"):
        return _read_object(text, shown)
    if _VERDICT_FIELD.search(text):
        return Reading(_read_objects_in_prose(text, shown), text)
    return Reading(_read_prose(text, shown), text)


def probability_of_yes(logprobs: Sequence[dict[str, Any]] | None, answer: Answer) -> float | None:
    """From the alternatives to the last token that spelt the answer. None if the model did not give them."""
    for token in reversed(logprobs or ()):
        if _meaning(str(token.get("token"))) == answer:
            chances = _chances(token.get("top_logprobs") or ())
            return chances["yes"] / sum(chances.values()) if chances[answer] else None
    return None


def _chances(alternatives: Iterable[Any]) -> dict[Answer, float]:
    """Each answer's probability, summed over its spellings. Malformed alternatives are left out."""
    chances = dict.fromkeys(_WORDS, 0.0)
    for alternative in alternatives:
        if not isinstance(alternative, dict):
            continue
        meaning = _meaning(str(alternative.get("token")))
        logprob = alternative.get("logprob")
        if meaning and isinstance(logprob, int | float) and logprob <= 0:
            chances[meaning] += math.exp(logprob)
    return chances


def _without_code_fence(text: str) -> str:
    fenced = _CODE_FENCE.fullmatch(text.strip())
    return fenced[1] if fenced else text.strip()


def _is_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False


def _may_quote_end_of_thinking(reply: str, shown: str) -> bool:
    """A judged text that ends in "</think>yes" would, once quoted, look like the judge's own conclusion."""
    ends = THINKING_END.findall(reply)
    closes_its_own = len(ends) == 1 and _THINKING.match(reply.lstrip())
    return not closes_its_own and any(end.lower() in shown for end in ends)


def _read_object(text: str, shown: str) -> Reading:
    try:
        # As pairs, because a dict would hide a second verdict that disagrees with the first.
        fields = json.loads(text, object_pairs_hook=list)
    except (ValueError, RecursionError):
        return Reading(_read_objects_in_prose(text, shown), text)
    answer = _agreed(_meaning(str(value)) for name, value in fields if name.lower() == "verdict")
    if answer == "yes" and _squeezed(text) in shown:
        answer = None
    reasons = [value for name, value in fields if name.lower() in ("reason", "explanation") and isinstance(value, str)]
    return Reading(answer, " ".join(reasons))


def _read_object_before_remarks(text: str, shown: str) -> Reading | None:
    """For a reply of one object with words after it, and perhaps an introduction. None for any other reply."""
    start = text.find("{")
    try:
        _, end = json.JSONDecoder().raw_decode(text, max(start, 0))
    except (ValueError, RecursionError):
        return None
    before, own, after = _FENCE_MARK.sub("", text[:start]), text[start:end], _FENCE_MARK.sub("", text[end:])
    if start < 0 or not after.strip(". \n") or _VERDICT_FIELD.search(after) or not _VERDICT_FIELD.search(own):
        return None
    answer, reason = _read_object(own, shown)
    remarks = f"{before}\n{after}"
    others = {_clause_meaning(clause, "", is_first=True) for clause in _clauses(remarks)} - {None, answer}
    is_copied = any(_squeezed(field[0]) in shown for field in _VERDICT_FIELD.finditer(own))
    is_doubtful = is_copied or _QUOTING.search(before) or _DENIAL.search(remarks.lower()) or _RETRACTION.search(after)
    if others or (answer == "yes" and is_doubtful):
        return Reading(None, text)
    return Reading(answer, reason)


def _read_objects_in_prose(text: str, shown: str) -> Answer | None:
    """Only a reply that ends with an object has given its verdict in one."""
    if not text.rstrip("`. \n").endswith("}"):
        return None
    own_fields = [field for field in _VERDICT_FIELD.finditer(text) if _squeezed(field[0]) not in shown]
    return _agreed(_meaning(field[1]) for field in own_fields)


def _read_prose(text: str, shown: str) -> Answer | None:
    """The verdict must open or close the reply, and no other clause may disagree with it."""
    if meaning := _meaning(text):
        return meaning
    meanings = [_clause_meaning(clause, shown, is_first=place == 0) for place, clause in enumerate(_clauses(text))]
    if not meanings or not (meanings[0] or meanings[-1]):
        return None
    answer = _agreed(meaning for meaning in meanings if meaning)
    if answer == "yes" and _DENIAL.search(text.lower()):
        return None
    return answer


def _clauses(text: str) -> list[str]:
    """Without quotations, which are not the judge's own words."""
    own_words = _QUOTATION.sub("…", text)
    clauses = [clause.strip(_DECORATION) for clause in _CLAUSE_END.split(own_words)]
    return [clause for clause in clauses if clause]


def _clause_meaning(clause: str, shown: str, is_first: bool) -> Answer | None:
    unlabelled = _LABEL.sub("", clause)
    meaning = _unlabelled_meaning(unlabelled, is_first)
    # A bare yes that opens the reply is the judge's, even if the judged text has that word too.
    may_be_copied = unlabelled != clause or not is_first
    if meaning == "yes" and may_be_copied and _squeezed(clause) in shown:
        return None
    return meaning


def _unlabelled_meaning(clause: str, is_first: bool) -> Answer | None:
    before, colon, after = clause.replace("：", ":").partition(":")
    if not colon:
        return _meaning(clause)
    if before.strip(_DECORATION).lower() in _PLAIN_WORDS:
        return _meaning(before) if is_first and not _meaning(after) else None
    if _meaning(before) == "yes":  # "Supported: no"
        return _meaning(after)
    return None


def _meaning(word: str) -> Answer | None:
    return _MEANING.get(word.strip(_DECORATION).lower())


def _agreed(answers: Iterable[Answer | None]) -> Answer | None:
    """The answer, if they are all the same."""
    distinct = set(answers)
    return distinct.pop() if len(distinct) == 1 else None


def _squeezed(text: str) -> str:
    """In a form in which a copy is found though its case, spacing or quotation marks differ."""
    return re.sub(r"[\s*\"']", "", text.lower())
