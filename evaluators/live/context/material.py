"""Puts the readings of a transcript's messages together into what the evaluators are shown."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tallygate.accounting.transcript import Document, Message, Transcript
from tallygate.evaluators.interface import EvaluationRequest
from tallygate.evaluators.live.context.headings import is_bare, topic_of
from tallygate.evaluators.live.context.markup import PASSAGE_LABEL
from tallygate.evaluators.live.context.moods import is_about_answering, points_to_earlier_question
from tallygate.evaluators.live.context.reading import Reading, read_system, read_user
from tallygate.evaluators.live.context.unpacking import unpacked
from tallygate.evaluators.settings import ContextPattern
from tallygate.evaluators.text import sentences

_SAME_ROLES = {"developer": "system", "function": "tool"}
_OPENING_MARK = re.compile(r"[\s<#*【]*([\w ]{1,30})[>:：】\n]")


class Material(NamedTuple):
    """What the evaluators are shown of one call."""

    request: EvaluationRequest
    context_source: str
    """`request`, `none`, or the roles of the messages that held it, joined by `+`."""


class _Turn(NamedTuple):
    role: str
    reading: Reading
    calls_tools: bool


def material_of(transcript: Transcript, patterns: Sequence[ContextPattern] = ()) -> Material | None:
    """None if a pattern says that such calls are not to be judged."""
    if any(rule.skip and rule.pattern.search(message.text) for rule in patterns for message in transcript.messages):
        return None
    turns = _turns(transcript.messages, patterns)
    evidence = _evidence(turns)
    source = "+".join(sorted({role for role, _ in evidence})) or "none"
    documents = [item for _, document in evidence for item in _itemised(document)]
    if transcript.documents is not None:
        source, documents = "request", list(transcript.documents)
    request = EvaluationRequest(
        user_text=(transcript.question or _question(turns)).strip(),
        documents=documents,
        response=transcript.answer,
        tool_calls=transcript.tool_calls,
        expectations=transcript.expectations,
        refused=transcript.refused,
    )
    return Material(request, source)


def _turns(messages: Sequence[Message], patterns: Sequence[ContextPattern]) -> list[_Turn]:
    turns = []
    expects_material = False
    for sent in messages:
        # A pattern describes a message as the app sends it, packing and all.
        described = _by_pattern(sent, patterns)
        for message in [sent] if described else unpacked(sent):
            role = _SAME_ROLES.get(message.role, message.role)
            reading = described or _read(role, message, expects_material)
            turns.append(_Turn(role, reading, bool(message.tool_calls)))
            if role == "system":
                expects_material = reading.mentions_material and not (reading.marked or reading.stated)
    return turns


def _by_pattern(message: Message, patterns: Sequence[ContextPattern]) -> Reading | None:
    if message.role not in ("user", "system", "developer"):
        return None
    for rule in patterns:
        found = rule.pattern.search(message.text)
        if found:
            groups = found.groupdict()
            rest = message.text[: found.start()] + message.text[found.end() :] if message.role == "user" else ""
            passage = Document(text=(groups.get("context") or "").strip())
            return Reading(marked=[passage], question=groups.get("question") or rest)
    return None


def _read(role: str, message: Message, expects_material: bool) -> Reading:
    text = message.text
    for document in message.documents:
        text = text.replace(document.text, "", 1)
    if role == "user":
        reading = read_user(text, expects_material)
    elif role == "system":
        reading = read_system(text)
    elif role == "tool":
        reading = Reading(marked=[Document(text=text.strip())])
    else:
        # The model's earlier answers would let a made-up claim support itself. Passages that an app put there count.
        reading = Reading(marked=read_system(text).marked if _opens_as_context(text) else [])
    reading.marked[:0] = message.documents
    return reading


def _opens_as_context(text: str) -> bool:
    opening = _OPENING_MARK.match(text)
    return bool(opening and topic_of(opening[1]) == "evidence" and is_bare(opening[1]))


def _evidence(turns: list[_Turn]) -> list[tuple[str, Document]]:
    """Each document with its message's role. The marked ones come first, as a citation such as `[2]` counts those."""
    marked = [(role, document) for role, reading, _ in turns for document in reading.marked if document.text.strip()]
    is_announced = any(reading.mentions_material for _, reading, _ in turns)
    is_stated = any(reading.stated for _, reading, _ in turns)
    unmarked = []
    for role, reading, _ in turns:
        texts = list(reading.stated)
        # Where a prompt marks its evidence, commands outside the marks are for the model.
        if not marked and (is_stated or is_announced):
            texts += reading.steps
        if marked or is_stated:
            texts += reading.doubtful
        if any(texts):
            unmarked.append((role, Document(text="\n\n".join(texts).strip())))
    return marked + unmarked


def _question(turns: list[_Turn]) -> str:
    """The newest one. A note on the answer's form, sent while the model is still at work, does not replace it."""
    question = ""
    is_answered = True
    for role, reading, calls_tools in turns:
        asked = reading.question.strip()
        goes_on = not is_answered or (bool(question) and points_to_earlier_question(asked))
        is_note = goes_on and all(map(is_about_answering, sentences(asked)))
        if asked and not is_note:
            question = asked
            is_answered = role != "user"
        elif role == "assistant" and not calls_tools:
            is_answered = True
    if question or not any(role == "user" for role, _, _ in turns):
        return question
    # The user sent only material, as for a summary, so the instructions are the task.
    return " ".join(sentence for _, reading, _ in turns for sentence in reading.instructions)


def _itemised(document: Document) -> list[Document]:
    """Passages that a prompt labels `[1]` or `[name#1]` get those labels as their ids."""
    opening, *parts = PASSAGE_LABEL.split(document.text)
    if document.id or not parts:
        return [document]
    labelled = [Document(id=label, text=text.strip()) for label, text in zip(parts[::2], parts[1::2], strict=True)]
    return [*labelled, Document(text=opening.strip())] if opening.strip() else labelled
