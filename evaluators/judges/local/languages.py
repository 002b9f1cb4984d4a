"""Tells which language a text is in, and which languages a model's vocabulary was made for."""

import re
from collections.abc import Iterable
from enum import StrEnum

from tallygate.evaluators.text import HAN, LETTER, SAMPLE_CHARACTERS, is_chinese


class CannotRead(Exception):
    """The model cannot read this text's language."""


class Language(StrEnum):
    ENGLISH = "English"
    CHINESE = "Chinese"
    OTHER = "languages other than English and Chinese"


_LATIN = re.compile("[A-Za-z\u00c0-\u024f\u1e00-\u1eff]")
_KANA_OR_HANGUL = re.compile("[\u3040-\u30fa\uac00-\ud7af]")
_CYRILLIC = re.compile("[\u0400-\u04ff]")
# Not a part of a path or an address.
_WORD = re.compile(r"(?<![\w./@-])[^\W\d_]+(?![\w/@-])")
# Common words of English, and those of other languages in the Latin script that English lacks.
_ENGLISH = """the of and to is are was were be been has have had it its that this these for with from by at on as not or
    but you your we they he she his her their what which who when where how why can will would does did there"""
_FOREIGN = """le la les un une des du de est sont et dans pour avec sur pas qui que il elle au aux ce cette vous nous
    el los las una es está en por para con del se su y como más um uma não são é em da dos os foi che di della è sono
    gli nel der das ist sind und ein eine einen nicht mit von zu den dem im auf für sie ich wird wurde het een niet
    zijn voor och är att på av og er ikke til jest się nie że na je ve bir bu için ile yang dan adalah dengan untuk
    của là và có không các được și este în ja ei"""
_ENGLISH_WORDS = frozenset(_ENGLISH.split())
_FOREIGN_WORDS = frozenset(_FOREIGN.split())
# Past one in so many, text is in another language: kana or hangul to Chinese characters, letters of other scripts
# among all letters, and foreign words among all words.
_HAN_PER_KANA = 4
_LETTERS_PER_NON_LATIN = 3
_WORDS_PER_FOREIGN = 10
# English vocabularies hold stray characters of other scripts, but hardly any whole words.
_ENOUGH_TOKENS = 5000


def language(text: str) -> Language:
    """Text with nothing to tell by, such as a name or a number, counts as English."""
    sample = text[:SAMPLE_CHARACTERS]
    if is_chinese(sample):
        return Language.OTHER if _is_japanese_or_korean(sample) else Language.CHINESE
    if _is_in_another_script(sample) or _has_foreign_words(sample):
        return Language.OTHER
    return Language.ENGLISH


def languages_of(vocabulary: Iterable[str]) -> set[Language]:
    """Model configs don't name their languages, and a tokenizer takes any text without complaint."""
    tokens = list(vocabulary)
    knows_chinese = sum(1 for token in tokens if HAN.search(token)) >= _ENOUGH_TOKENS
    knows_russian = sum(1 for token in tokens if _CYRILLIC.search(token)) >= _ENOUGH_TOKENS
    known = {Language.ENGLISH}
    if knows_chinese:
        known.add(Language.CHINESE)
    # A model that was made for both of these was made for many more.
    if knows_chinese and knows_russian:
        known.add(Language.OTHER)
    return known


def _is_japanese_or_korean(text: str) -> bool:
    return len(_KANA_OR_HANGUL.findall(text)) * _HAN_PER_KANA > len(HAN.findall(text))


def _is_in_another_script(text: str) -> bool:
    letters = len(LETTER.findall(text))
    non_latin = letters - len(_LATIN.findall(text))
    return non_latin * _LETTERS_PER_NON_LATIN > letters


def _has_foreign_words(text: str) -> bool:
    words = _WORD.findall(text)
    english = sum(word.lower() in _ENGLISH_WORDS for word in words)
    # After the first word, a capital marks a name: Los Angeles is English.
    not_names = [word.lower() for place, word in enumerate(words) if place == 0 or word.islower()]
    foreign = sum(word in _FOREIGN_WORDS or not word.isascii() for word in not_names)
    return foreign > 1 and foreign > english and foreign * _WORDS_PER_FOREIGN > len(words)
