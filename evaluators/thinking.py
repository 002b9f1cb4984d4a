"""Parts a model's answer from the thinking that some servers leave in the same text."""

import re

_NAME = "(?:seed:)?(?:think|thinking|thought|reasoning)"
_OPENING = rf"<{_NAME}>|\[THINK]|◁think▷|<\|channel\|>analysis<\|message\|>|<\|begin_of_thought\|>"
_CLOSING = rf"</{_NAME}>|\[/THINK]|◁/think▷|<\|channel\|>final<\|message\|>|<\|end_of_thought\|>"
_TAG = re.compile(f"(?P<opening>{_OPENING})|{_CLOSING}", re.IGNORECASE)
_CLOSING_TAG = re.compile(_CLOSING, re.IGNORECASE)
# As in "the </think> tag".
_SENTENCE_GOES_ON = re.compile(r" ?[a-z]|[`\"'”’.,]")


def answer_in(reply: str) -> str:
    """The reply without its thinking. A tag that the answer only speaks of hides nothing."""
    kept: list[str] = []
    kept_to = 0
    has_thought = False
    is_in_code = False
    read_to = 0
    for tag in _TAG.finditer(reply):
        if tag.start() < kept_to:
            continue
        is_in_code ^= reply.count("`", max(read_to, kept_to), tag.start()) % 2 == 1
        read_to = tag.end()
        if is_in_code:
            continue
        if tag["opening"]:
            closing = _CLOSING_TAG.search(reply, tag.end())
            before = reply[kept_to : tag.start()]
            if closing is None:
                # A reply that begins to think and never stops was cut off before its answer.
                return "".join([*kept, reply[kept_to:]]).strip() if before.strip() else "".join(kept).strip()
            kept.append(before)
            kept_to, has_thought = closing.end(), True
        elif not has_thought and not _SENTENCE_GOES_ON.match(reply, tag.end()):
            # Some chat templates put the opening tag in the prompt.
            kept_to, has_thought = tag.end(), True
    return "".join([*kept, reply[kept_to:]]).strip() if has_thought else reply
