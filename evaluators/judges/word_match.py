"""The judge with no model, which compares an answer's words and numbers with a reference's."""

import difflib
import re
from collections.abc import Collection, Sequence
from itertools import pairwise

from tallygate.accounting.errors import UserError
from tallygate.evaluators.checks.citation_marks import without_citations
from tallygate.evaluators.interface import EvaluationResponse, unscored
from tallygate.evaluators.judges.questions import Assignment, IsSame, Question
from tallygate.evaluators.judges.terms import NOT, is_number, terms
from tallygate.evaluators.text import sentences

# The share of the reference that the answer must have.
_PASS_MARK = 0.6
# A reference with more terms than this is prose, which a right answer may put in other words.
_LONGEST_SHORT_REFERENCE = 8
# A Chinese character or an initial says less than a word.
_CHARACTER_WEIGHT = 0.4
# A word of the question is in right and wrong answers alike.
_QUESTION_WORD_WEIGHT = 0.1
_LONGEST_NAME = 3
_NAME = re.compile(r"(?<=[^.!?] )[A-Z][a-z]+")
_SHORTEST_MISSPELT_WORD = 5
_MISSPELLING_LIKENESS = 0.84
# A slash parts accepted answers, except in a date, a fraction, a unit or an address.
_SLASHES = re.compile(
    r"\w://\S+|(?<!\S)/\w\S*|\b(?:\d{4}/)?\d{1,2}/\d{1,2}(?:/\d{2,4})?\b|and/or"
    r"|(?<=\S)/(?:[hsl]|hr|hour|sec|min|day|week|month|year|night|user|k?[gm]|[天月年人次]|小时)\b|(?P<between>/)"
)
_YES = re.compile(r"\W*(?:(?:yes|true|correct)\b|是的?|对|可以)(?=\s*(?:[^\w\s]|$))", re.IGNORECASE)
_NO = re.compile(r"\W*(?:(?:no|false|incorrect)\b|否|不是?|不对|不可以|不行|不能)(?=\s*(?:[^\w\s]|$))", re.IGNORECASE)


class WordMatch:
    """Passes an answer that has most of the terms of one accepted answer. It knows no synonyms."""

    name = "word_match"
    spends = False
    splits_claims = False

    def check(self, assignment: Assignment) -> None:
        if assignment.template is not None:
            raise UserError("a template needs a chat model; give it a `judge` of its own")

    def version_for(self, assignment: Assignment) -> str:
        return "word_match 1"

    async def answer(self, question: Question, assignment: Assignment) -> EvaluationResponse:
        assert isinstance(question, IsSame)
        response = without_citations(question.response)
        said, asked = terms(response), set(terms(question.query))
        scored = [(_score(each, response, said, asked), each) for each in _accepted_answers(question.reference)]
        score, closest = max(scored, key=lambda pair: (pair[0], -len(pair[1])))
        metadata = {"method": self.name, "closest_reference": closest}

        is_prose = sum(_size(term) for term in set(terms(closest)) - asked) > _LONGEST_SHORT_REFERENCE
        if is_prose and 0 < score < _PASS_MARK:
            return unscored("uncertain", "Words alone cannot tell if it agrees with so long a reference.", metadata)
        if score >= _PASS_MARK:
            return EvaluationResponse("pass", score, "The answer has the words of the reference.", metadata)
        return EvaluationResponse("fail", score, f"The answer does not say: {closest}", metadata)


def _accepted_answers(reference: str) -> list[str]:
    # In a sentence, only a slash between spaces parts answers.
    if " / " in reference or ("/" in reference and reference.rstrip().endswith((".", "。")) and ". " in reference):
        parts = reference.split(" / ")
    else:
        parts = _SLASHES.sub(lambda slash: "\0" if slash["between"] else slash[0], reference).split("\0")
    # What stands in parentheses may be left out.
    parts += [re.sub(r"[(（][^()（）]*[)）]", "", part) for part in parts]
    return list(dict.fromkeys(part.strip() for part in parts if part.strip())) or [reference]


def _score(reference: str, response: str, said: Sequence[str], asked: Collection[str]) -> float:
    """From 0 to 1. A different number, the opposite yes or no, or a denial of the reference makes it 0."""
    expected_yes, given_yes = _yes_or_no(reference), _yes_or_no(response)
    if expected_yes is not None and given_yes is not None:
        if expected_yes != given_yes:
            return 0.0
        reference = _YES.sub("", _NO.sub("", reference, count=1), count=1) if len(terms(reference)) > 2 else ""
        if not reference:
            return 1.0
    wanted = list(dict.fromkeys(terms(reference)))
    if not wanted:  # Such as "A", or a sign.
        return float(re.search(rf"(?<!\w){re.escape(reference.strip())}(?!\w)", response) is not None)

    # "Wanna be" is "Wannabe", but 1 and 4 are not 14.
    vocabulary = {*said, *(first + second for first, second in pairwise(said) if (first + second).isalpha())}
    is_run_together = "".join(wanted).isalpha() and "".join(wanted) in vocabulary
    found = {term for term in wanted if is_run_together or _is_among(term, vocabulary)}
    if _has_other_number(wanted, found, said, asked) or _denies(wanted, said, asked):
        return 0.0
    if _has_other_name(reference, response, asked):
        return 0.0
    if _is_short_form(wanted, said, asked):
        return 1.0
    weights = {term: _size(term) * (_QUESTION_WORD_WEIGHT if term in asked else 1) for term in wanted}
    return sum(weights[term] for term in found) / sum(weights.values())


def _yes_or_no(text: str) -> bool | None:
    if _NO.match(text):
        return False
    return True if _YES.match(text) else None


def _size(term: str) -> float:
    return _CHARACTER_WEIGHT if len(term) == 1 and not is_number(term) else 1


def _is_among(term: str, vocabulary: Collection[str]) -> bool:
    if term in vocabulary:
        return True
    if is_number(term) or len(term) < _SHORTEST_MISSPELT_WORD:
        return False
    alike = [word for word in vocabulary if word[:2] == term[:2]]
    return bool(difflib.get_close_matches(term, alike, n=1, cutoff=_MISSPELLING_LIKENESS))


def _has_other_number(
    wanted: Sequence[str], found: Collection[str], said: Sequence[str], asked: Collection[str]
) -> bool:
    """A number of the reference is missing, and the answer has one of its own."""
    is_missing = any(is_number(term) and term not in found and term not in asked for term in wanted)
    return is_missing and any(is_number(term) and term not in wanted and term not in asked for term in said)


def _has_other_name(reference: str, response: str, asked: Collection[str]) -> bool:
    """For a reference that is a sentence, whose other words would outweigh the name."""
    if not reference.endswith("."):
        return False
    lacking = set(terms(" ".join(_NAME.findall(reference)))) - {*terms(response), *asked}
    added = set(terms(" ".join(_NAME.findall(response)))) - {*terms(reference), *asked}
    return bool(lacking and added) and len(sentences(reference)) == 1


def _is_short_form(wanted: Sequence[str], said: Sequence[str], asked: Collection[str]) -> bool:
    """The answer says nothing but the last word of a short reference, or its number: a surname, or 14 for 14 days."""
    new, sought = {term for term in said if term not in asked}, [term for term in wanted if term not in asked]
    numbers = {term for term in sought if is_number(term)}
    return 0 < len(sought) <= _LONGEST_NAME and new == (numbers or {sought[-1]})


def _denies(wanted: Sequence[str], said: Sequence[str], asked: Collection[str]) -> bool:
    """Whether one of the two has "not" before a term that the other states plainly."""
    if NOT in asked:
        return False
    if NOT in wanted:
        return NOT not in said and bool(_negated(wanted) & set(said))
    return bool(_negated(said) & set(wanted))


def _negated(sequence: Sequence[str]) -> set[str]:
    """The terms that stand only after "not"."""
    pairs = list(pairwise(["", *sequence]))
    return {term for before, term in pairs if before == NOT} - {term for before, term in pairs if before != NOT}
