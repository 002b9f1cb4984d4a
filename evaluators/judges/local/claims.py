"""Splits an answer into the statements to check, and leaves out what no document could support."""

import re
from typing import NamedTuple

from tallygate.evaluators.judges.local.passages import length, pieces
from tallygate.evaluators.text import is_chinese, sentences

_SHORTEST = 3
_LONGEST = 100
_LONGEST_HEADING = 12

_SOURCE = (
    r"(?:(?:the|these|this|both|all) )?(?:(?:given|provided|above|available|first|second|third|structured) )?"
    r"(?:passage|context|document|source|text|article|excerpt|information|data)s?"
    r"(?: \d+(?:(?:,|,? and| &) (?:passage )?\d+)*)?(?: (?:provided|given|above))?(?: in the passages?)?"
)
_CHINESE_SOURCE = r"(?:所?提供的|给定的|以上|上述|现有|已知)?(?:参考)?(?:资料|文档|上下文|信息|材料|内容)"
_MARKUP = re.compile(r"^(?:[-*•+>]\s+|\d{1,2}[.)]\s+|\d{1,2}、|step \d+[:.]\s+)+|\*\*|`", re.IGNORECASE)
_CONNECTIVE = re.compile(
    r"^(?:sure|however|therefore|additionally|furthermore|moreover|overall|finally|also|unfortunately|note"
    r"|in (?:summary|conclusion|addition|short)|on the other hand)[,:] ",
    re.IGNORECASE,
)
# The documents don't speak of themselves, so a model doubts "Passage 2 says that ..." even when it does.
_ATTRIBUTION = re.compile(
    rf"\((?:(?:see|from|in) )?{_SOURCE}\)"
    rf"|\b(?:based on|according to|as (?:\w+ed|per) (?:in |by )?) ?{_SOURCE}(?:,|(?=[.:)]|$))"
    rf"|^{_SOURCE} (?:also )?(?:(?:state|say|note|suggest|explain|indicate|report)s? that|mentions?(?: that)?)\b"
    rf"|^(?:根据|依据){_CHINESE_SOURCE}[，,]",
    re.IGNORECASE,
)
_SMALL_TALK = re.compile(
    r"(?:i )?hope (?:this|that)\b|(?:please )?let me know\b|feel free to ask\b|(?:great|good) question\b"
    r"|thanks? (?:you )?for (?:asking|your question)|if you have (?:any )?(?:other|more|further) questions"
    r"|(?:i(?:['’]d| would) be |i(?:['’]m| am) )?(?:happy|glad) to help|(?:i['’]m |i am )?sorry\W*$"
    r"|希望.{0,12}帮助|如果?您?你?还?有.{0,6}(?:问题|疑问)|很?抱歉\W*$",
    re.IGNORECASE,
)
_CANNOT_SAY = re.compile(
    rf"\b{_SOURCE} (?:do(?:es)?|did)(?: not|n['’]t) (?:\w+ly )?"
    r"(?:mention|specify|say|state|(?:provide|contain|include|give|offer) (?:\w+ ){0,3}(?:information|details|instruc))"
    r"|\bdo(?:es)? not (?:provide|give) (?:\w+ ){0,3}information (?:on|about|regarding)\b|\bthere is no mention of\b"
    rf"|\b(?:not|no) (?:\w+ ){{0,2}}(?:mention|specifi|provid|stat)ed in {_SOURCE}"
    r"|\b(?:unable|impossible|not possible|cannot|can['’]t) (?:to )?(?:provide an )?answer\b"
    r"|\bI (?:do not|don['’]t) (?:know|have (?:\w+ ){0,2}information)|\bI (?:could ?not|couldn['’]t|can['’]t) find\b"
    rf"|{_CHINESE_SOURCE}[中里]?并?(?:没有|未)(?:明确)?(?:提及|提到|说明|提供)|无法回答|我不知道",
    re.IGNORECASE,
)
_CONTRAST = re.compile(r"[,;，；] ?(?:but |however,? |although |though |但是?|不过)|[;；] ?| but ")
_LEAD_IN = re.compile(r"here(?:['’]s| is| are)\b", re.IGNORECASE)


class Claim(NamedTuple):
    sentence: str
    statement: str
    """Without markup and attribution. A sentence that is too long for a model gives several claims."""
    question: str = ""
    """Only for a bare answer: "Paris." says nothing without its question."""

    def hypothesis(self) -> str:
        """As a model reads it."""
        if not self.question:
            return self.statement
        form = "“{}”的答案是：{}" if is_chinese(self.question) else 'The answer to "{}" is: {}'
        return form.format(self.question, self.statement)


def claims(answer: str, question: str) -> list[Claim]:
    """There are none if the answer is only small talk, or only says that it cannot tell."""
    said = [Claim(sentence, _statement(sentence)) for sentence in dict.fromkeys(sentences(answer) or [answer])]
    said = [claim for claim in said if length(claim.statement)]
    stating = [claim for claim in said if _states_something(claim)]
    if question and said and sum(length(claim.statement) for claim in said) < _SHORTEST:
        bare_answer = " ".join(claim.statement for claim in said)
        return [Claim(said[0].sentence, bare_answer, next(pieces(question, _LONGEST)))]
    return [Claim(claim.sentence, piece) for claim in stating or said for piece in pieces(claim.statement, _LONGEST)]


def _statement(sentence: str) -> str:
    """What the sentence says about the world, which may be nothing."""
    plain = _CONNECTIVE.sub("", _MARKUP.sub("", sentence))
    plain = _ATTRIBUTION.sub("", plain).strip(" ,")
    plain = re.sub(r"[ ,]+\.$", ".", plain)
    if _SMALL_TALK.match(plain) and not _has_digit(plain) and not _CONTRAST.search(plain):
        return ""
    if _CANNOT_SAY.search(plain):
        # "The text does not say, but it is 40" still makes a claim.
        clauses = [clause for clause in _CONTRAST.split(plain) if not _CANNOT_SAY.search(clause)]
        plain = ", ".join(clause for clause in clauses if not _SMALL_TALK.match(clause))
    return plain[:1].upper() + plain[1:]


def _states_something(claim: Claim) -> bool:
    """No document entails "Sure!", a heading, "Here are the steps:" or a question."""
    text = claim.statement
    if text.endswith(("?", "？")):
        return _has_digit(text)
    if claim.sentence.startswith("#") or text.rstrip("*").endswith((":", "：")):
        return length(text) > _LONGEST_HEADING and not _LEAD_IN.match(text)
    return length(text) >= _SHORTEST or _has_digit(text)


def _has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))
