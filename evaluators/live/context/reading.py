"""Sorts one message into evidence, the question, and instructions."""

import re
from dataclasses import dataclass, field
from itertools import groupby

from tallygate.accounting.transcript import Document
from tallygate.evaluators.live.context.markup import LABEL_DEPTH, Line, text_of
from tallygate.evaluators.live.context.moods import (
    ASKS,
    ORDERS,
    has_auxiliary,
    introduces_the_model,
    is_about_answering,
    is_personal,
    mentions_material,
    mood_of,
)
from tallygate.evaluators.live.context.paragraphs import Sentence, paragraphs_of, rejoined, sentences_of
from tallygate.evaluators.live.context.question import LONGEST_QUESTION, split_closing_request, split_question
from tallygate.evaluators.live.context.sections import Section, sections_of
from tallygate.evaluators.text import sentences

_LIST_ITEM = re.compile(r"[-*] |[•・]|\d{1,2}[.)、]")


@dataclass
class Reading:
    """What one message holds. Its evidence comes in four grades, and `material` decides which of them count."""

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


def read_system(text: str) -> Reading:
    reading = Reading()
    paragraphs = _unmarked_paragraphs(sections_of(text, is_from_user=False), reading, is_from_user=False)
    for paragraph in paragraphs:
        _take_paragraph(sentences_of(paragraph), reading)
        # Commands that open a system prompt are for the model.
        if paragraph is paragraphs[0] and text.lstrip().startswith(paragraph[0].text.strip()):
            reading.steps.clear()
    return reading


def read_user(text: str, expects_material: bool) -> Reading:
    """`expects_material` says that an earlier instruction speaks of text that is to come."""
    reading = Reading()
    sections = sections_of(text, is_from_user=True)
    paragraphs = [sentences_of(lines) for lines in _unmarked_paragraphs(sections, reading, is_from_user=True)]
    if not reading.question:
        reading.question, paragraphs = split_question(paragraphs, expects_material)
    for paragraph in paragraphs:
        opening = next((sentence for sentence in paragraph if sentence.mood not in ASKS), paragraph[0])
        if is_personal(opening.text) and not (expects_material or reading.mentions_material):
            reading.doubtful.append(rejoined(paragraph))
        else:
            _take_paragraph(paragraph, reading)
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
            task, *rest = paragraphs_of(section.lines)
            reading.question = text_of(task)
            unmarked += rest
        elif section.topic in ("instruction", "task"):
            _take_instructions(section.lines, reading)
        elif section.topic is None:
            for is_fenced, lines in groupby(section.lines, key=lambda line: line.is_fenced):
                if is_fenced:
                    reading.marked.append(Document(text=text_of(list(lines))))
                else:
                    unmarked += paragraphs_of(list(lines))
    return unmarked


def _take_evidence(lines: list[Line], reading: Reading, may_end_in_question: bool) -> list[list[Line]]:
    """A heading shows where evidence begins, but not where it ends. Returns what turns out to come after it."""
    end = len(lines)
    while end and not lines[end - 1].is_fenced and _only_directs(lines[end - 1].text):
        end -= 1
    evidence, after = lines[:end], lines[end:]
    if may_end_in_question and evidence and not evidence[-1].is_fenced:
        evidence, request = split_closing_request(evidence)
        after = request + after
    is_only_a_title = len(evidence) == 1 and evidence[0].label and not evidence[0].after_label
    if evidence and not is_only_a_title:
        reading.marked.append(Document(text=text_of(evidence)))
    return paragraphs_of(after)


def _take_instructions(lines: list[Line], reading: Reading) -> None:
    """Rules have facts among them: "Refunds take 14 days"."""
    said = sentences_of([line for line in lines if not line.is_fenced and line.depth == LABEL_DEPTH])
    reading.instructions += [sentence.text for sentence in said if sentence.mood in ORDERS]
    facts = [sentence for sentence in said if sentence.mood == "fact" and _is_full_statement(sentence.text)]
    if facts:
        reading.stated.append(rejoined(facts))


def _is_full_statement(text: str) -> bool:
    """A name alone does not show it, as in "Guide for Acme's shop"."""
    return any(map(str.isdigit, text)) or text.endswith((".", "。")) or mood_of(text.lower()) == "remark"


def _take_paragraph(paragraph: list[Sentence], reading: Reading) -> None:
    """A sentence that could be evidence or an instruction goes with its neighbours."""
    moods = {sentence.mood for sentence in paragraph}
    if introduces_the_model(paragraph[0].text) and not any(map(str.isdigit, rejoined(paragraph))):
        reading.doubtful.append(rejoined(paragraph))
    elif "direction" in moods:
        _take_paragraph_with_directions(paragraph, reading)
    elif moods & {"fact", "remark"}:
        reading.stated.append(rejoined(paragraph))
    elif "command" in moods:
        reading.steps.append(rejoined(paragraph))
        reading.instructions += [sentence.text for sentence in paragraph if sentence.mood == "command"]
    elif len(paragraph) > 1:  # A list of fragments or questions.
        reading.steps.append(rejoined(paragraph))
    else:
        reading.doubtful.append(rejoined(paragraph))


def _take_paragraph_with_directions(paragraph: list[Sentence], reading: Reading) -> None:
    orders = [sentence for sentence in paragraph if sentence.mood in ORDERS]
    statements = [sentence for sentence in paragraph if sentence.mood in ("fact", "remark")]
    reading.instructions += [sentence.text for sentence in orders]
    # An item in a list of directions is one too, in whatever language, unless it plainly states something.
    are_items = all(_LIST_ITEM.match(sentence.text) and not has_auxiliary(sentence.text) for sentence in statements)
    is_mostly_orders = len(orders) > 2 * len(statements) and not _ends_in_a_passage(paragraph)
    if is_mostly_orders or (are_items and all(item.mood == "remark" for item in statements)):
        facts = [sentence for sentence in statements if sentence.mood == "fact"]
        kept = [sentence for sentence in paragraph if sentence.mood not in ASKS]
        if facts:
            reading.stated.append(rejoined(statements))
        elif statements or any(map(str.isdigit, rejoined(kept))):
            reading.doubtful.append(rejoined(kept))
    else:
        start = next(place for place, sentence in enumerate(paragraph) if sentence.mood not in ORDERS)
        reading.stated.append(rejoined([item for item in paragraph[start:] if not is_about_answering(item.text)]))


def _ends_in_a_passage(paragraph: list[Sentence]) -> bool:
    """Templates often put their passages on the line just after their directions."""
    last_directing_line = max(sentence.line for sentence in paragraph if sentence.mood == "direction")
    rest = [sentence for sentence in paragraph if sentence.line > last_directing_line]
    return any(sentence.mood in ("fact", "remark") and not _LIST_ITEM.match(sentence.text) for sentence in rest)


def _only_directs(text: str) -> bool:
    if len(text) > LONGEST_QUESTION:
        return False
    said = sentences(text)
    return any(map(is_about_answering, said)) and all(mood_of(sentence) in ORDERS for sentence in said)
