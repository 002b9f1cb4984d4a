"""Finds the question, and the context that the model was really given, in a transcript."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tallygate.accounting.transcript import Document, Message, Transcript
from tallygate.evaluators.interface import EvaluationRequest
from tallygate.evaluators.settings import ContextPattern
from tallygate.evaluators.text import sentences

_RULE = re.compile(r"^[ \t]*-{5,}[ \t]*\r?$", re.MULTILINE)
_LABEL = re.compile(
    r"(?:^[ \t]*(?:Human: )?|(?<=[.。] ))"
    r"(?:(?P<context>Context|上下文|已知信息|参考资料)|(?P<question>Question|Query|问题)"
    r"|(?P<answer>(?:Helpful )?Answer|回答))"
    r"[ \t]*[:：]",
    re.MULTILINE | re.IGNORECASE,
)
# The lines that Spring AI's question-first template puts between the question and the passages.
_LEAD_IN = re.compile(r"\n[ \t]*(?:Context information|(?:The )?context is below)[^\n]*\s*$", re.IGNORECASE)
_PASSAGE_LABEL = re.compile(r"^[ \t]*\[((?:[^\[\]\n#]{1,200}#)?\d{1,6})\]", re.MULTILINE)
_INSTRUCTION = re.compile(
    r"(?:(?:you(?:'re| are| must| should| will)|be|answer|respond|reply|do|don't|never|always|use|keep|act|please|only"
    r"|cite|say|write|speak|help|think|follow|avoid|if you|your (?:job|task|role))\b"
    r"|你是|请|不要|只|用|回答)[^:：]{0,160}$"
    r"|[^:：]{0,80}[:：]$",
    re.IGNORECASE,
)
_TAGGED = re.compile(r"<context>(.*)</context>", re.DOTALL | re.IGNORECASE)


class Material(NamedTuple):
    request: EvaluationRequest
    context_source: str
    """`request`, `none`, or the parts of the prompt that held it, joined by `+`."""


class _Split(NamedTuple):
    question: str
    context: str
    is_users_own: bool = False


def material_of(transcript: Transcript, patterns: Sequence[ContextPattern] = ()) -> Material | None:
    """None if a pattern says that such calls are not to be judged."""
    if any(rule.skip and rule.pattern.search(message.text) for rule in patterns for message in transcript.messages):
        return None
    question, found = "", []
    for message in transcript.messages:
        split = _split(message, patterns)
        if message.role == "user" and message.text.strip():
            question = split.question if split else message.text
        elif split and split.question:
            question = split.question
        if passage := _passage(message, split):
            found.append(passage)
    source = "+".join(sorted({where for where, _ in found})) or "none"
    documents = [document for _, text in found for document in _itemised(text)]
    if transcript.documents is not None:
        source, documents = "request", list(transcript.documents)
    request = EvaluationRequest(
        user_text=(transcript.question or question).strip(),
        documents=documents,
        response=transcript.answer,
        tool_calls=transcript.tool_calls,
        expectations=transcript.expectations,
        refused=transcript.refused,
    )
    return Material(request, source)


def _passage(message: Message, split: _Split | None) -> tuple[str, str] | None:
    where = "system" if message.role == "developer" else message.role
    text = split.context if split else message.text if where in ("system", "tool") else ""
    if where == "system" and not (split and split.is_users_own):
        # The model was given all of it, so facts beside a marked passage count too.
        text = message.text if _holds_facts(message.text.replace(text, "") if split else text) else text * bool(split)
    return (where, text.strip()) if text.strip() else None


def _itemised(text: str) -> list[Document]:
    """Passages that a prompt labels `[1]` or `[name#1]` get those labels as their ids."""
    opening, *parts = _PASSAGE_LABEL.split(text)
    labelled = [
        Document(id=label, text=passage.strip()) for label, passage in zip(parts[::2], parts[1::2], strict=True)
    ]
    return labelled + [Document(text=opening.strip())] * bool(opening.strip())


def _holds_facts(system_text: str) -> bool:
    """Whether there is more than instructions on how to behave, which support no fact."""
    return not all(_INSTRUCTION.match(sentence) for sentence in sentences(system_text))


def _split(message: Message, patterns: Sequence[ContextPattern]) -> _Split | None:
    if message.role not in ("user", "system", "developer"):
        return None
    text = message.text
    for rule in patterns:
        if found := rule.pattern.search(text):
            groups = found.groupdict()
            rest = text[: found.start()] + text[found.end() :] if message.role == "user" else ""
            return _Split(groups.get("question") or rest, groups.get("context") or "", is_users_own=True)
    split = _between_tags(text) or _between_rules(text) or _by_labels(text)
    if split and message.role != "user" and not _labelled(text).get("question"):
        return _Split("", split.context)
    return split


def _between_tags(text: str) -> _Split | None:
    if (opening := text.find("<context>")) < 0 or not (found := _TAGGED.match(text, opening)):
        return None
    rest = text[: found.start()] + text[found.end() :]
    return _Split(_labelled(rest).get("question") or rest, found[1])


def _between_rules(text: str) -> _Split | None:
    rules = list(_RULE.finditer(text))
    if len(rules) < 2:
        return None
    before, after = text[: rules[0].start()], text[rules[-1].end() :]
    question = _labelled(after).get("question") or _LEAD_IN.sub("", "\n" + before.rstrip()).strip() or after
    return _Split(question, text[rules[0].end() : rules[-1].start()])


def _by_labels(text: str) -> _Split | None:
    parts = _labelled(text)
    if "context" in parts:
        return _Split(parts.get("question") or text, parts["context"])
    # LangChain's other prompts: a line of instructions that speaks of the context, the passages, then the question.
    opening, _, rest = text.lstrip().partition("\n")
    questions = [label for label in _LABEL.finditer(rest) if label["question"]]
    if questions and "context" in opening.lower() and parts.get("question"):
        return _Split(parts["question"], rest[: questions[-1].start()])
    return None


def _labelled(text: str) -> dict[str, str]:
    """Passages may hold these labels too (a FAQ does), so only the outermost ones divide the text."""
    labels = list(_LABEL.finditer(text))
    contexts = [label for label in labels if label["context"]]
    questions = [label for label in labels if label["question"]]
    chosen = contexts[:1]
    if questions:
        comes_first = bool(contexts) and questions[0].start() < contexts[0].start()
        chosen.append(questions[0] if comes_first else questions[-1])
    if chosen and labels[-1]["answer"] and "\n" not in text[labels[-1].end() :].strip() and labels[-1] not in chosen:
        is_prompt_for_answer = not text[labels[-1].end() :].strip() or chosen[-1]["question"]
        chosen += [labels[-1]] if is_prompt_for_answer else []
    chosen.sort(key=lambda label: label.start())
    ends = [label.start() for label in chosen[1:]] + [len(text)]
    return {label.lastgroup or "": text[label.end() : end].strip() for label, end in zip(chosen, ends, strict=False)}
