"""Splits an answer into the statements to check."""

from typing import NamedTuple

from tallygate.evaluators.judges.local.passages import length, pieces
from tallygate.evaluators.text import is_chinese, sentences

_SHORTEST = 3
_LONGEST = 100
_LONGEST_HEADING = 12


class Claim(NamedTuple):
    sentence: str
    # As a model reads it. A sentence that is too long for that gives several claims.
    statement: str


def claims(answer: str, question: str) -> list[Claim]:
    found = list(dict.fromkeys(sentences(answer)))
    if question and length(answer) < _SHORTEST:
        # "Paris." says nothing without its question.
        asked = next(pieces(question, _LONGEST))
        form = "“{}”的答案是：{}" if is_chinese(asked) else 'The answer to "{}" is: {}'
        return [Claim(answer.strip(), form.format(asked, answer.strip()))]
    stating = [sentence for sentence in found if _states_something(sentence)] or found or [answer]
    return [Claim(sentence, piece) for sentence in stating for piece in pieces(sentence, _LONGEST)]


def _states_something(sentence: str) -> bool:
    """No document entails "Sure!", a heading or "Here are the steps:"."""
    is_heading = sentence.startswith("#") or sentence.rstrip("*").endswith((":", "："))
    return length(sentence) > _LONGEST_HEADING if is_heading else length(sentence) >= _SHORTEST or _has_digit(sentence)


def _has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))
