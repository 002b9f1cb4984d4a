"""What a sentence of a prompt does: direct the model, give a command, ask, or state something."""

import re
from typing import Literal

from tallygate.evaluators.live.context import words

Mood = Literal["direction", "command", "question", "fact", "remark", "fragment"]
"""A direction tells the model how to answer. A command could as well be a step of a manual. A fact is a statement with
something to check in it, such as a number or a name, and a remark is any other. A fragment has no verb."""
ORDERS: tuple[Mood, ...] = ("direction", "command")
ASKS: tuple[Mood, ...] = ("question", *ORDERS)
"""The moods in which a request can be put."""

_DECORATION = re.compile(r"</?[\w-]+[^<>\n]{0,200}>|\*\*|^[\s>*•・·–—#|-]*(?:\(?\d{1,2}[.)、）](?!\d))?\s*")
_SHOUT = re.compile(
    r"(?:step \d+|第.步|important|note|remember|warning|critical|human|system|注意|重要)\s*[:：!]\s*", re.IGNORECASE
)
# "If you don't know, say so": the main clause has the verb that counts.
_CONDITION = re.compile(
    r"(?:if|when|whenever|unless|before|after|for|given|using|based|in|at|where|while|once|as|over|on|during|throughout|with)\b"
)
_NAME_OR_NUMBER = re.compile(
    r"\d|(?<=[a-z,] )[A-Z][a-z]|^(?:Our|We)\b|@|://|[一二两三四五六七八九十百]+[天年月日点元个小]"
)
_LATIN = re.compile("[a-z]")
_LONGEST_FRAGMENT_WORDS = 7
# Its start and end show what a sentence does, and a line of data can be megabytes long.
_CHARACTERS_READ = 400


def mood_of(sentence: str) -> Mood:
    if sentence.startswith(">"):  # quoted
        return "fact"
    written = _undecorated(sentence)
    text = written.lower()
    if words.PERSONA.match(text):
        return "direction"
    if words.THE_DATE.search(text):
        return "fragment"
    if sentence.rstrip("\"'”’)）* ").endswith(("?", "？")) or words.ASKING.search(text):
        return "question"

    is_about_answering = bool(words.ANSWERING.search(text))
    verb = _commanding_verb(text)
    if verb in words.VERBS_OF_SPEECH:
        return "direction"
    if verb or words.COMMANDING.search(text):
        return "direction" if is_about_answering else "command"
    if words.RULE_FOR_ANSWERS.search(text):
        return "direction"
    if _is_fragment(text) and is_about_answering:
        return "direction"
    if _NAME_OR_NUMBER.search(written):
        return "fact"
    return "fragment" if _is_fragment(text) else "remark"


def is_about_answering(sentence: str) -> bool:
    """Stricter than the mood: "Ask your manager" may well be a line of a handbook, and this is not."""
    text = _undecorated(sentence).lower()
    return mood_of(sentence) == "direction" and bool(words.PERSONA.match(text) or words.ANSWERING.search(text))


def mentions_material(sentence: str) -> bool:
    """Whether it speaks of text that comes with the prompt."""
    return bool(words.MATERIAL.search(sentence[:_CHARACTERS_READ].lower()))


def points_to_earlier_question(text: str) -> bool:
    """As a step that refines an answer does."""
    return bool(words.EARLIER_QUESTION.search(text[:_CHARACTERS_READ].lower()))


def introduces_the_model(sentence: str) -> bool:
    """As "The assistant is Sage" does. What is then said of Sage directs the model, though it reads as fact."""
    return bool(words.THIRD_PERSON_PERSONA.match(_undecorated(sentence).lower()))


def is_personal(sentence: str) -> bool:
    """Whether someone speaks of themselves, as people do on the way to their question."""
    return bool(words.PERSONAL.match(_undecorated(sentence).lower()))


def _undecorated(sentence: str) -> str:
    text = _DECORATION.sub("", sentence[:_CHARACTERS_READ]).replace("’", "'").strip()
    shout = _SHOUT.match(text)
    return text[shout.end() :] if shout else text


def _commanding_verb(text: str) -> str | None:
    clauses = re.split(r"[,:] ", text) if _CONDITION.match(text) else [text]
    for clause in clauses:
        opening = words.BEFORE_THE_VERB.match(clause)
        first, *rest = re.findall(r"[\w'-]+|:", clause[opening.end() if opening else 0 :])[:3] or [""]
        if first not in words.VERBS and first not in words.VERBS_OF_SPEECH:
            continue
        # Many verbs are nouns too: "Support is free", "Use: indoors", "Order 17 has shipped".
        is_subject = any(word in words.AUXILIARIES for word in rest) or rest[:1] in ([":"], ["of"])
        if opening or not is_subject:
            return str(first)
    unlisted = words.UNLISTED_VERB.match(text)
    return unlisted["verb"] if unlisted and not has_auxiliary(text) else None


def has_auxiliary(text: str) -> bool:
    """Such as "is" or "can", which an English command lacks."""
    return not words.AUXILIARIES.isdisjoint(re.findall(r"[\w']+", text[:_CHARACTERS_READ].lower()))


def _is_fragment(text: str) -> bool:
    if not _LATIN.search(text):
        return False
    is_closed = text.endswith((".", "。")) and not words.STYLE.search(text)
    return len(text.split()) <= _LONGEST_FRAGMENT_WORDS and not has_auxiliary(text) and not is_closed
