"""Cuts a message into sections, each with what its markup says that it is."""

import json
from dataclasses import dataclass, field, replace

from tallygate.accounting.transcript import Document
from tallygate.evaluators.live.context.headings import Topic, is_bare, is_sentence, topic_of
from tallygate.evaluators.live.context.markup import LABEL_DEPTH, Element, Line, lines_of, outermost_elements
from tallygate.evaluators.live.context.moods import ORDERS, mentions_material, mood_of
from tallygate.evaluators.text import sentences

_DEEPEST_NESTING = 4
# So many lines after a heading show what stands under it.
_LINES_SAMPLED = 12


@dataclass
class Section:
    """Its topic is None where nothing marks it. Enclosed evidence has `documents`, and all else has `lines`."""

    topic: Topic | None
    lines: list[Line] = field(default_factory=list)
    documents: list[Document] = field(default_factory=list)
    depth: int = LABEL_DEPTH


def sections_of(text: str, is_from_user: bool) -> list[Section]:
    found = _of_json(text) or _of_tags(text, None, is_from_user, nesting=0)
    return [section for section in found if section.lines or section.documents]


def _of_json(text: str) -> list[Section]:
    """A message that is one JSON object has its keys for headings."""
    try:
        fields = json.loads(text) if text.lstrip().startswith("{") else {}
    except (ValueError, RecursionError):
        return []
    sections, records = [], {}
    for name, value in fields.items():
        topic = topic_of(name)
        if topic in ("question", "task", "instruction") and isinstance(value, str):
            sections.append(Section(topic, lines_of(value)))
        elif topic not in ("instruction", "example"):
            records[name] = value
    if records:
        sections.append(Section("evidence", documents=[Document(text=json.dumps(records, ensure_ascii=False))]))
    return sections


def _of_tags(text: str, around: Topic | None, is_from_user: bool, nesting: int) -> list[Section]:
    sections, position = [], 0
    for element in outermost_elements(text, only_with_topic=True) if nesting < _DEEPEST_NESTING else []:
        sections += _of_lines(lines_of(text[position : element.start]), around, is_from_user)
        position = element.end
        topic = topic_of(element.name)
        if topic == "evidence":
            sections.append(Section(topic, documents=_items_of(element)))
        elif topic in ("instruction", "task"):
            sections += _of_tags(element.inside, topic, is_from_user, nesting + 1)
        else:
            sections.append(Section(topic, lines_of(element.inside)))
    return sections + _of_lines(lines_of(text[position:]), around, is_from_user)


def _items_of(element: Element) -> list[Document]:
    """An element that holds only a list of like elements gives a document for each."""
    children = outermost_elements(element.inside, only_with_topic=False)
    starts = [child.start for child in children] + [len(element.inside)]
    ends = [0] + [child.end for child in children]
    has_loose_text = any(element.inside[end:start].strip() for end, start in zip(ends, starts, strict=True))
    is_list = len({child.name for child in children}) == 1 and not has_loose_text
    items = children if is_list else [element]
    return [Document(id=item.id or (element.id if len(items) == 1 else None), text=item.inside) for item in items]


def _of_lines(lines: list[Line], around: Topic | None, is_from_user: bool) -> list[Section]:
    """`around` is the topic of the tags that enclose these lines. A "rule" is a line such as `-----`."""
    lines = _without_worked_examples(lines)
    question = _question_label(lines, is_from_user)
    last_rule = next((line for line in reversed(lines) if line.is_rule), None)
    sections = [Section(around)]
    is_between_rules = False
    for place, line in enumerate(lines):
        current = sections[-1]
        if line.is_rule:
            if is_between_rules and line is last_rule:
                sections.append(Section(around))
                is_between_rules = False
            elif not is_between_rules and _opens_evidence(lines[max(0, place - 2) : place], current):
                sections.append(Section("evidence"))
                is_between_rules = line is not last_rule
            elif current.topic != "evidence":
                sections.append(Section(around))
        elif line is question or (not is_between_rules and _begins_section(lines, place, current)):
            sections += _opened_by(line, around)
        elif _ends_section(line, current):
            sections.append(Section(around, [line]))
        else:
            current.lines.append(line)
    return sections


def _opens_evidence(before_rule: list[Line], current: Section) -> bool:
    is_announced = any(mentions_material(line.text) for line in before_rule)
    return is_announced or current.topic == "question" or (current.topic == "evidence" and not current.lines)


def _begins_section(lines: list[Line], place: int, current: Section) -> bool:
    line = lines[place]
    if line.topic == "answer":
        # Only the cue at the end of a prompt. Any other is part of a FAQ.
        return place == len(lines) - 1 and (current.topic == "question" or not line.after_label)
    if line.topic in (None, "question"):
        return False
    if current.topic == "example":
        return line.depth <= current.depth and (line.depth < LABEL_DEPTH or line.starts_paragraph)
    if current.topic != "evidence":
        return True
    # Documents have headings of their own, such as "Instructions" in a manual.
    return line.topic != "evidence" and _directs_the_model(lines[place : place + _LINES_SAMPLED])


def _directs_the_model(lines: list[Line]) -> bool:
    heading, *rest = lines
    texts = [heading.after_label]
    for line in rest:
        if line.depth < LABEL_DEPTH or line.topic:
            break
        texts.append(line.text)
    return any(mood_of(sentence) == "direction" for sentence in sentences("\n".join(texts)))


def _opened_by(line: Line, around: Topic | None) -> list[Section]:
    section = Section(line.topic, depth=line.depth)
    is_title = not is_bare(line.label) and mood_of(line.label) in ("fact", "fragment", "remark")
    if line.topic == "evidence" and (is_title or not line.label):
        section.lines.append(line)
        return [section]
    if line.after_label:
        section.lines.append(Line(line.after_label, starts_paragraph=True))
    # "Summarise this article:" is the task as well as a label.
    is_order = mood_of(line.label) in ORDERS and not is_bare(line.label)
    is_lead_in = is_sentence(line.label) or is_order
    if is_lead_in and line.topic in ("evidence", "instruction"):
        return [Section(around, [replace(line, text=line.label, label="")]), section]
    return [section]


def _ends_section(line: Line, current: Section) -> bool:
    """Evidence runs on until something else is announced. A label reaches to the end of its paragraph."""
    if current.topic in (None, "evidence"):
        return False
    # The question is one paragraph, whatever its heading: what follows it must be read for what it is.
    if current.depth < LABEL_DEPTH and current.topic != "question":
        return line.depth <= current.depth
    if current.topic == "example":
        return line.depth < LABEL_DEPTH or (line.starts_paragraph and not line.label and not line.is_fenced)
    if line.label and not line.after_label and current.topic == "instruction" and current.lines:
        return True
    # A fence after an instruction shows a format. After the question, it holds what is asked about.
    return line.starts_paragraph and bool(current.lines) and (current.topic == "question" or not line.is_fenced)


def _question_label(lines: list[Line], is_from_user: bool) -> Line | None:
    """The one that is put to the model. Those of a FAQ have their answers."""
    labelled = [line for line in lines if line.topic in ("question", "answer", "evidence")]
    following: list[Line | None] = [*labelled[1:], None]
    asked, unanswered = [], []
    for line, after in zip(labelled, following, strict=False):
        if line.topic == "question" and (line.after_label or not _also_announces_material(line)):
            asked.append(line)
            is_answered = (
                after is not None and after.topic == "answer" and (after.after_label or after is not lines[-1])
            )
            if not is_answered:
                unanswered.append(line)
    if not unanswered:
        return asked[-1] if asked and is_from_user and labelled[-1] is lines[-1] else None
    comes_before_evidence = unanswered[0] is labelled[0] and any(line.topic == "evidence" for line in labelled)
    return unanswered[0] if comes_before_evidence else unanswered[-1]


def _also_announces_material(line: Line) -> bool:
    """As in "Use the passages below to answer the question:", after which either may come."""
    return is_sentence(line.label) and mentions_material(line.label)


def _without_worked_examples(lines: list[Line]) -> list[Line]:
    """Drops rounds of question, passages and answer, where a last round of the same form has no answer yet."""
    marks = [
        (place, line.topic)
        for place, line in enumerate(lines)
        if line.topic in ("question", "evidence", "answer") and not is_sentence(line.label)
    ]
    answered = [place for place, topic in marks if topic == "answer" and lines[place].after_label]
    if not answered:
        return lines
    first_round = {topic for place, topic in marks if place < answered[0]}
    last_round = [(place, topic) for place, topic in marks if place > answered[-1]]
    if not {"question", "evidence"} <= first_round & {topic for _, topic in last_round}:
        return lines
    start, _ = marks[0]
    restarts = [place for place, _ in last_round if lines[place].label == lines[start].label]
    return lines[:start] + lines[restarts[0] :] if restarts else lines
