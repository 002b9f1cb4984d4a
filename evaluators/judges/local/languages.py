"""Tells which language a text is in, and which languages a model's vocabulary was made for."""

import re
from collections.abc import Iterable
from enum import StrEnum

from tallygate.evaluators.text import HAN, is_chinese


class CannotRead(Exception):
    """The model cannot read this text's language."""


class Language(StrEnum):
    ENGLISH = "English"
    CHINESE = "Chinese"
    OTHER = "languages other than English and Chinese"


_LETTER = re.compile(r"[^\W\d_]")
_LATIN = re.compile("[A-Za-z\u00c0-\u024f\u1e00-\u1eff]")
_KANA_OR_HANGUL = re.compile("[\u3040-\u30fa\uac00-\ud7af]")
_CYRILLIC = re.compile("[\u0400-\u04ff]")
_WORD = re.compile(r"(?<![\w./@-])[^\W\d_]+(?![\w/@-])")
# Common words of English, and those of other languages in the Latin script that English lacks.
_ENGLISH = """the of and to is are was were be been has have had it its that this these for with from by at on as not or
    but you your we they he she his her their what which who when where how why can will would does did there"""
_FOREIGN = """le la les un une des du de est sont et dans pour avec sur pas qui que il elle au aux ce cette vous nous
    el los las una es está en por para con del se su y como más um uma não são é em da dos os foi che di della è sono
    gli nel der das ist sind und ein eine einen nicht mit von zu den dem im auf für sie ich wird wurde het een niet
    zijn voor och är att på av og er ikke til jest się nie że na je ve bir bu için ile yang dan adalah dengan untuk
    của là và có không các được și este în ja ei"""
_ENGLISH_WORDS, _FOREIGN_WORDS = frozenset(_ENGLISH.split()), frozenset(_FOREIGN.split())
# English vocabularies hold stray characters of other scripts, but hardly any whole words.
_ENOUGH_TOKENS = 5000


def language(text: str) -> Language:
    """Text with nothing to tell by, such as a name or a number, counts as English."""
    sample = text[:4000]
    letters, latin, han = (len(script.findall(sample)) for script in (_LETTER, _LATIN, HAN))
    if is_chinese(sample):
        return Language.OTHER if len(_KANA_OR_HANGUL.findall(sample)) * 4 > han else Language.CHINESE
    if (letters - latin) * 3 > letters:
        return Language.OTHER
    words = _WORD.findall(sample)
    english = sum(word.lower() in _ENGLISH_WORDS for word in words)
    # After the first word, a capital marks a name: Los Angeles is English.
    common = [word.lower() for place, word in enumerate(words) if place == 0 or word.islower()]
    foreign = sum(word in _FOREIGN_WORDS or not word.isascii() for word in common)
    return Language.OTHER if foreign > max(1, english, len(words) / 10) else Language.ENGLISH


def languages_of(vocabulary: Iterable[str]) -> set[Language]:
    """Model configs don't name their languages, and a tokenizer takes any text without complaint."""
    han = cyrillic = 0
    for token in vocabulary:
        han += bool(HAN.search(token))
        cyrillic += bool(_CYRILLIC.search(token))
    known = {Language.ENGLISH}
    if han >= _ENOUGH_TOKENS:
        known.add(Language.CHINESE)
    if min(han, cyrillic) >= _ENOUGH_TOKENS:
        known.add(Language.OTHER)
    return known
