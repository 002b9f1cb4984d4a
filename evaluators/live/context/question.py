"""Finds the question in a user's message where no label or tag marks it."""

from dataclasses import replace

from tallygate.evaluators.live.context.markup import Line
from tallygate.evaluators.live.context.moods import ASKS, Mood, mentions_material
from tallygate.evaluators.live.context.paragraphs import Sentence, paragraphs_of, rejoined, sentences_of, size_of

# Statements that share a paragraph with the question are part of it, unless they are as long as a passage.
_SHORTEST_PASSAGE = 160
LONGEST_QUESTION = 400
_MOST_REQUEST_LINES = 4


def split_question(paragraphs: list[list[Sentence]], expects_material: bool) -> tuple[str, list[list[Sentence]]]:
    """The question, which most often stands after or before the material, and the paragraphs without it."""
    if not paragraphs:
        return "", []
    last_then_first_then_backwards = (len(paragraphs) - 1, 0, *range(len(paragraphs) - 2, 0, -1))
    for moods in (("question",), ("direction",), ASKS):
        for place in last_then_first_then_backwards:
            asked, rest = _split_off(paragraphs[place], moods, expects_material)
            if asked:
                # Where nothing is put as a question, the task may be spread over several directions.
                is_spread = moods != ("question",)
                others = [other for other in paragraphs[:place] if is_spread and _is_request(other)]
                question = "\n".join(map(rejoined, [*others, asked]))
                return question, [*paragraphs[:place], *([rest] if rest else []), *paragraphs[place + 1 :]]
    # Nothing is put as a question, so the shorter end is, as with a few words for a search.
    place = min((len(paragraphs) - 1, 0), key=lambda place: size_of(paragraphs[place]))
    is_material = size_of(paragraphs[place]) >= (_SHORTEST_PASSAGE if expects_material else LONGEST_QUESTION)
    if is_material:
        return "", paragraphs
    return rejoined(paragraphs[place]), paragraphs[:place] + paragraphs[place + 1 :]


def _split_off(
    paragraph: list[Sentence], moods: tuple[Mood, ...], expects_material: bool
) -> tuple[list[Sentence], list[Sentence]]:
    """The request at either end of a paragraph, if it has a sentence in one of these moods, and the rest."""
    statements = [place for place, sentence in enumerate(paragraph) if sentence.mood not in ASKS]
    if not statements:
        return (paragraph, []) if any(sentence.mood in moods for sentence in paragraph) else ([], paragraph)
    after, before = statements[-1] + 1, statements[0]
    for asked, rest in ((paragraph[after:], paragraph[:after]), (paragraph[:before], paragraph[before:])):
        if any(sentence.mood in moods for sentence in asked):
            is_announced = any(mentions_material(sentence.text) for sentence in asked)
            has_own_lines = not {sentence.line for sentence in asked} & {sentence.line for sentence in rest}
            is_passage = is_announced or (has_own_lines and expects_material) or size_of(rest) >= _SHORTEST_PASSAGE
            is_passage = is_passage or (has_own_lines and any(sentence.mood == "fact" for sentence in rest))
            return (asked, rest) if is_passage else (paragraph, [])
    return [], paragraph


def split_closing_request(lines: list[Line]) -> tuple[list[Line], list[Line]]:
    """The request is the last paragraph, or else begins at a question shortly before the end."""
    paragraph = paragraphs_of(lines)[-1]
    if len(paragraph) < len(lines) and _is_request(sentences_of(paragraph)):
        return lines[: -len(paragraph)], paragraph
    for sentence in reversed(sentences_of(lines[-_MOST_REQUEST_LINES:])):
        if sentence.mood == "question":
            place = max(0, len(lines) - _MOST_REQUEST_LINES) + sentence.line
            stated, asked, rest = lines[place].text.rpartition(sentence.text)
            before = [replace(lines[place], text=stated.rstrip())] if stated.strip() else []
            return lines[:place] + before, [Line(asked + rest, starts_paragraph=True), *lines[place + 1 :]]
        if sentence.mood in ("fact", "remark"):
            break
    return lines, []


def _is_request(paragraph: list[Sentence]) -> bool:
    moods = {sentence.mood for sentence in paragraph}
    is_short = len(rejoined(paragraph)) <= LONGEST_QUESTION
    return is_short and (paragraph[-1].mood == "question" or moods <= {"question", "direction"})
