"""Sorts one message into evidence, the question, and instructions."""

from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

from tallygate.accounting.transcript import Document
from tallygate.evaluators.live.context.markup import LABEL_DEPTH, Line, text_of
from tallygate.evaluators.live.context.moods import (
    Mood,
    has_auxiliary,
    is_about_answering,
    is_personal,
    mentions_material,
    mood_of,
)
from tallygate.evaluators.live.context.sections import Section, sections_of
from tallygate.evaluators.text import HAN, sentences

_ASKS: tuple[Mood, ...] = ("question", "direction", "command")
_ORDERS: tuple[Mood, ...] = ("direction", "command")
# Statements that share a paragraph with the question are part of it, unless they are as long as a passage.
_SHORTEST_PASSAGE = 160
_LONGEST_QUESTION = 400
_MOST_REQUEST_LINES = 4
_BULLETS = ("- ", "* ", "•", "・")
_LETTERS_PER_HAN_CHARACTER = 3


@dataclass
class Reading:
    marked: list[Document] = field(default_factory=list)
    """What the markup calls evidence."""
    stated: list[str] = field(default_factory=list)
    """Statements that nothing marks."""
    doubtful: list[str] = field(default_factory=list)
    """What may be evidence, but is too little to check an answer against: it counts only beside the others."""
    steps: list[str] = field(default_factory=list)
    """Paragraphs of commands that say nothing of answering, which may be a manual's."""
    question: str = ""
    instructions: list[str] = field(default_factory=list)

    @property
    def mentions_material(self) -> bool:
        return any(map(mentions_material, [*self.instructions, self.question]))


class _Sentence(NamedTuple):
    text: str
    mood: Mood
    line: int


def read_system(text: str) -> Reading:
    reading = Reading()
    paragraphs = _unmarked_paragraphs(sections_of(text, is_from_user=False), reading, is_from_user=False)
    for paragraph in paragraphs:
        _sort(_sentences(paragraph), reading)
        # Commands that open a system prompt are for the model.
        if paragraph is paragraphs[0] and text.lstrip().startswith(paragraph[0].text.strip()):
            reading.steps.clear()
    return reading


def read_user(text: str, expects_material: bool) -> Reading:
    """`expects_material` says that an earlier instruction speaks of text that is to come."""
    reading = Reading()
    sections = sections_of(text, is_from_user=True)
    paragraphs = [_sentences(lines) for lines in _unmarked_paragraphs(sections, reading, is_from_user=True)]
    if not reading.question:
        paragraphs = _take_question(paragraphs, reading, expects_material)
    for paragraph in paragraphs:
        opening = next((sentence for sentence in paragraph if sentence.mood not in _ASKS), paragraph[0])
        if is_personal(opening.text) and not (expects_material or reading.mentions_material):
            reading.doubtful.append(_joined(paragraph))
        else:
            _sort(paragraph, reading)
    if not (reading.marked or reading.stated or reading.steps or _has_labelled_question(sections)):
        reading.question = text
    return reading


def _has_labelled_question(sections: list[Section]) -> bool:
    return any(section.topic == "question" for section in sections)


def _unmarked_paragraphs(sections: list[Section], reading: Reading, is_from_user: bool) -> list[list[Line]]:
    """Takes in what the markup settles, and returns the rest."""
    unmarked: list[list[Line]] = []
    may_end_in_question = is_from_user and not _has_labelled_question(sections)
    for section in sections:
        if section.documents:
            reading.marked += [document for document in section.documents if not _only_directs(document.text)]
        elif section.topic == "evidence":
            unmarked += _take_evidence(section.lines, reading, may_end_in_question and section is sections[-1])
        elif section.topic == "question":
            reading.question = text_of(section.lines)
        elif section.topic == "task" and may_end_in_question:
            task, *rest = _paragraphs(section.lines)
            reading.question = text_of(task)
            unmarked += rest
        elif section.topic in ("instruction", "task"):
            _take_instructions(section.lines, reading)
        elif section.topic is None:
            for is_fenced, lines in groupby(section.lines, key=lambda line: line.is_fenced):
                if is_fenced:
                    reading.marked.append(Document(text=text_of(list(lines))))
                else:
                    unmarked += _paragraphs(list(lines))
    return unmarked


def _take_evidence(lines: list[Line], reading: Reading, may_end_in_question: bool) -> list[list[Line]]:
    """A heading shows where evidence begins, but not where it ends. Returns what turns out to come after it."""
    end = len(lines)
    while end and not lines[end - 1].is_fenced and _only_directs(lines[end - 1].text):
        end -= 1
    evidence, after = lines[:end], lines[end:]
    if may_end_in_question and evidence and not evidence[-1].is_fenced:
        evidence, request = _without_closing_request(evidence)
        after = request + after
    is_only_a_title = len(evidence) == 1 and evidence[0].label and not evidence[0].after_label
    if evidence and not is_only_a_title:
        reading.marked.append(Document(text=text_of(evidence)))
    return _paragraphs(after)


def _without_closing_request(lines: list[Line]) -> tuple[list[Line], list[Line]]:
    """The request is the last paragraph, or else begins at a question shortly before the end."""
    paragraph = _paragraphs(lines)[-1]
    if len(paragraph) < len(lines) and _is_request(_sentences(paragraph)):
        return lines[: -len(paragraph)], paragraph
    for sentence in reversed(_sentences(lines[-_MOST_REQUEST_LINES:])):
        if sentence.mood == "question":
            place = max(0, len(lines) - _MOST_REQUEST_LINES) + sentence.line
            stated, asked, rest = lines[place].text.rpartition(sentence.text)
            before = [replace(lines[place], text=stated.rstrip())] if stated.strip() else []
            return lines[:place] + before, [Line(asked + rest, starts_paragraph=True), *lines[place + 1 :]]
        if sentence.mood in ("fact", "remark"):
            break
    return lines, []


def _is_request(paragraph: list[_Sentence]) -> bool:
    moods = {sentence.mood for sentence in paragraph}
    is_short = len(_joined(paragraph)) <= _LONGEST_QUESTION
    return is_short and (paragraph[-1].mood == "question" or moods <= {"question", "direction"})


def _take_instructions(lines: list[Line], reading: Reading) -> None:
    """Rules have facts among them: "Refunds take 14 days"."""
    said = _sentences([line for line in lines if not line.is_fenced and line.depth == LABEL_DEPTH])
    reading.instructions += [sentence.text for sentence in said if sentence.mood in _ORDERS]
    facts = [sentence for sentence in said if sentence.mood == "fact" and _is_full_statement(sentence.text)]
    if facts:
        reading.stated.append(_joined(facts))


def _is_full_statement(text: str) -> bool:
    """A name alone does not show it, as in "Guide for Acme's shop"."""
    return any(map(str.isdigit, text)) or text.endswith((".", "。")) or mood_of(text.lower()) == "remark"


def _take_question(
    paragraphs: list[list[_Sentence]], reading: Reading, expects_material: bool
) -> list[list[_Sentence]]:
    """A question stands before or after the material. Returns the paragraphs without it."""
    if not paragraphs:
        return []
    for moods in (("question",), ("direction",), _ASKS):
        for place in (len(paragraphs) - 1, 0, *range(len(paragraphs) - 2, 0, -1)):
            asked, rest = _split_off(paragraphs[place], moods, expects_material)
            if asked:
                # Where nothing is put as a question, the task may be spread over several directions.
                is_spread = moods != ("question",)
                others = [other for other in paragraphs[:place] if is_spread and _is_request(other)]
                reading.question = "\n".join(map(_joined, [*others, asked]))
                return [*paragraphs[:place], *([rest] if rest else []), *paragraphs[place + 1 :]]
    # Nothing is put as a question, so the shorter end is, as with a few words for a search.
    place = min((len(paragraphs) - 1, 0), key=lambda place: _size(paragraphs[place]))
    is_material = _size(paragraphs[place]) >= (_SHORTEST_PASSAGE if expects_material else _LONGEST_QUESTION)
    if is_material:
        return paragraphs
    reading.question = _joined(paragraphs[place])
    return paragraphs[:place] + paragraphs[place + 1 :]


def _split_off(
    paragraph: list[_Sentence], moods: tuple[Mood, ...], expects_material: bool
) -> tuple[list[_Sentence], list[_Sentence]]:
    """The request at either end of a paragraph, if it has a sentence in one of these moods, and the rest."""
    statements = [place for place, sentence in enumerate(paragraph) if sentence.mood not in _ASKS]
    if not statements:
        return (paragraph, []) if any(sentence.mood in moods for sentence in paragraph) else ([], paragraph)
    after, before = statements[-1] + 1, statements[0]
    for asked, rest in ((paragraph[after:], paragraph[:after]), (paragraph[:before], paragraph[before:])):
        if any(sentence.mood in moods for sentence in asked):
            is_announced = any(mentions_material(sentence.text) for sentence in asked)
            has_own_lines = not {sentence.line for sentence in asked} & {sentence.line for sentence in rest}
            is_passage = is_announced or (has_own_lines and expects_material) or _size(rest) >= _SHORTEST_PASSAGE
            is_passage = is_passage or (has_own_lines and any(sentence.mood == "fact" for sentence in rest))
            return (asked, rest) if is_passage else (paragraph, [])
    return [], paragraph


def _sort(paragraph: list[_Sentence], reading: Reading) -> None:
    """A sentence that could be either goes with its neighbours."""
    orders = [sentence for sentence in paragraph if sentence.mood in _ORDERS]
    statements = [sentence for sentence in paragraph if sentence.mood in ("fact", "remark")]
    directs = any(sentence.mood == "direction" for sentence in paragraph)
    if not directs and (statements or orders):
        (reading.stated if statements else reading.steps).append(_joined(paragraph))
        if not statements:
            reading.instructions += [sentence.text for sentence in orders]
        return
    if not directs:
        is_list = len(paragraph) > 1
        (reading.steps if is_list else reading.doubtful).append(_joined(paragraph))
        return

    reading.instructions += [sentence.text for sentence in orders]
    # An item in a list of directions is one too, in whatever language, unless it plainly states something.
    are_items = all(sentence.text.startswith(_BULLETS) and not has_auxiliary(sentence.text) for sentence in statements)
    is_mostly_orders = len(orders) > 2 * len(statements) and not _ends_in_a_passage(paragraph)
    if is_mostly_orders or (are_items and all(item.mood == "remark" for item in statements)):
        facts = [sentence for sentence in statements if sentence.mood == "fact"]
        if statements:
            (reading.stated if facts else reading.doubtful).append(_joined(statements))
    else:
        start = next(place for place, sentence in enumerate(paragraph) if sentence.mood not in _ORDERS)
        reading.stated.append(_joined([item for item in paragraph[start:] if not is_about_answering(item.text)]))


def _ends_in_a_passage(paragraph: list[_Sentence]) -> bool:
    """Templates often put their passages on the line just after their directions."""
    last_directing_line = max(sentence.line for sentence in paragraph if sentence.mood == "direction")
    rest = [sentence for sentence in paragraph if sentence.line > last_directing_line]
    return any(sentence.mood in ("fact", "remark") and not sentence.text.startswith(_BULLETS) for sentence in rest)


def _only_directs(text: str) -> bool:
    if len(text) > _LONGEST_QUESTION:
        return False
    said = sentences(text)
    return any(map(is_about_answering, said)) and all(mood_of(sentence) in _ORDERS for sentence in said)


def _paragraphs(lines: list[Line]) -> list[list[Line]]:
    """A heading, or a line that ends in a colon, stays with what it introduces."""
    paragraphs: list[list[Line]] = []
    for line in lines:
        if not paragraphs or line.depth < LABEL_DEPTH or (line.starts_paragraph and not _is_title(paragraphs[-1])):
            paragraphs.append([])
        paragraphs[-1].append(line)
    return paragraphs


def _is_title(paragraph: list[Line]) -> bool:
    return len(paragraph) == 1 and paragraph[0].depth < LABEL_DEPTH


def _sentences(lines: list[Line]) -> list[_Sentence]:
    found = []
    for number, line in enumerate(lines):
        is_title = bool(line.label) and not line.after_label
        for text in sentences(line.text) or [line.text]:
            mood = mood_of(text)
            # A title states nothing, though it may have a name or a number in it.
            found.append(_Sentence(text, "fragment" if is_title and mood not in _ASKS else mood, number))
    return found


def _joined(said: list[_Sentence]) -> str:
    lines = [[sentence.text for sentence in line] for _, line in groupby(said, key=lambda sentence: sentence.line)]
    return "\n".join(("" if line[0].endswith(("。", "！", "？")) else " ").join(line) for line in lines)


def _size(said: list[_Sentence]) -> int:
    text = _joined(said)
    return len(text) + (_LETTERS_PER_HAN_CHARACTER - 1) * len(HAN.findall(text))
