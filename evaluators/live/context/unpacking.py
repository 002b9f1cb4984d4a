"""Undoes the packing that frameworks put around a prompt, so that it can be read as plain messages."""

import re

from msgspec.structs import replace

from tallygate.accounting.transcript import Message
from tallygate.evaluators.live.context.markup import lines_of

# DSPy opens its system prompt with a description of the fields, and marks each field as `[[ ## context ## ]]`.
_FIELDS_DESCRIBED = re.compile(r"\A\s*Your input fields are:.*?your objective is:", re.DOTALL)
_FIELD_MARK = re.compile(r"^\[\[ ## (\w+) ## \]\]", re.MULTILINE)

# The marks of ChatML, Llama 3 and Gemma, which an app that calls `/completions` writes itself.
_TURN_OPENS = re.compile(
    r"(?:<\|im_start\|>|<\|start_header_id\|>|<start_of_turn>)(system|user|assistant|model|tool)(?:<\|end_header_id\|>)?"
)
_TURN_CLOSES = re.compile(r"<\|im_end\|>|<\|eot_id\|>|<end_of_turn>")
_TEXT_BEGINS = ("", "<|begin_of_text|>", "<bos>")

_HISTORY = (
    r"(?:(?:chat|conversation|message)[ _]?)?history|(?:current|previous) conversation|对话历史|历史对话|历史消息"
)
_HISTORY_TITLE = re.compile(rf"[#*【]*\s?(?:{_HISTORY})[*:：】]*|<(?:{_HISTORY})>", re.IGNORECASE)
_SPEAKER = re.compile(r"\s*(?:(?P<user>human|user|用户)|ai|assistant|bot|助手)[:：]", re.IGNORECASE)


def unpacked(message: Message) -> list[Message]:
    """One message, or the several that it holds. Only then can the model's earlier answers be told from evidence."""
    if message.role not in ("user", "system", "developer") or message.documents:
        return [message]
    text = _FIELD_MARK.sub(r"## \1", _FIELDS_DESCRIBED.sub("", message.text))
    return _turns_of_chat_template(text) or _with_history_apart(replace(message, text=text))


def _turns_of_chat_template(text: str) -> list[Message]:
    opening, *parts = _TURN_OPENS.split(text)
    if opening.strip() not in _TEXT_BEGINS:  # It only speaks of such marks.
        return []
    return [
        Message("assistant" if role == "model" else role, _TURN_CLOSES.sub("", said).strip())
        for role, said in zip(parts[::2], parts[1::2], strict=True)
    ]


def _with_history_apart(message: Message) -> list[Message]:
    """Turns that are pasted in under a title such as "Chat history:" come first, as messages of their own."""
    lines = message.text.splitlines()
    start = next((place for place, line in enumerate(lines) if _HISTORY_TITLE.fullmatch(line.strip())), None)
    if start is None:
        return [message]
    is_tag = lines[start].strip().startswith("<")
    end = _end_of_history(lines, start, is_tag)
    turns = _spoken_turns(lines[start + 1 : end])
    if not turns:
        return [message]
    if is_tag:
        end += 1
    rest = lines[:start] + lines[end:]
    # A history that ends in the cue "AI:" has the question as its last turn.
    if len(turns) > 1 and turns[-2].role == "user" and not turns[-1].text:
        rest += ["", f"Question: {turns[-2].text}"]
        del turns[-2:]
    return [*turns, replace(message, text="\n".join(rest))]


def _end_of_history(lines: list[str], start: int, is_tag: bool) -> int:
    """At its closing tag. Without one, at the first new paragraph, label or tag that is not a speaker's."""
    closing_tag = lines[start].strip().replace("<", "</")
    for place in range(start + 1, len(lines)):
        line = lines[place].strip()
        if is_tag:
            has_ended = line == closing_tag
        else:
            is_new_part = not lines[place - 1].strip() or _is_marked(line)
            has_ended = bool(line) and is_new_part and not _SPEAKER.match(line)
        if has_ended:
            return place
    return start if is_tag else len(lines)


def _is_marked(line: str) -> bool:
    return line.startswith(("<", "```")) or any(read.label or read.topic or read.is_rule for read in lines_of(line))


def _spoken_turns(lines: list[str]) -> list[Message]:
    """None of them, unless the text begins with a speaker: "History" may as well head a passage about the past."""
    turns: list[tuple[str, list[str]]] = []
    for line in lines:
        speaker = _SPEAKER.match(line)
        if speaker:
            turns.append(("user" if speaker["user"] else "assistant", [line[speaker.end() :]]))
        elif turns:
            turns[-1][1].append(line)
        elif line.strip():
            return []
    return [Message(role, "\n".join(said).strip()) for role, said in turns]
