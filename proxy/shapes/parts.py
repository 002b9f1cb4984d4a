"""Says how many bytes of a prompt are instructions, history, tool results, retrieved context and the new turn."""

import re
from collections.abc import Sequence
from zlib import crc32

from tallygate.accounting.shape import BYTES_PER_TOKEN, PARTS
from tallygate.accounting.transcript import Document, Message
from tallygate.proxy.context.image_tokens import image_tokens
from tallygate.proxy.dialects.prompt import Image, Prompt, Turn
from tallygate.proxy.shapes.pieces import size_of

SYSTEM, TOOLS, HISTORY, TOOL_RESULTS, CONTEXT, NEW_TURN, UNKNOWN = range(len(PARTS))
_PART_OF_ROLE = {"system": SYSTEM, "developer": SYSTEM, "tool": TOOL_RESULTS}

_EVIDENCE = "context|documents?|sources|passages?|excerpts|search[ _]results?|knowledge"
# A tag or a heading at the start of a line.
_CONTEXT_BEGINS = re.compile(
    rf"\n[ #*]{{0,5}}(?:<(?P<tag>(?:retrieved_)?(?:{_EVIDENCE}))[ >]"
    rf"|(?:retrieved |relevant )?(?:{_EVIDENCE})(?: information is below|\**[:\n])"
    r"|[【\[]?(?:参考资料|已知信息|上下文|背景信息)[】\]:：\n])",
    re.IGNORECASE,
)
_CONTEXT_ENDS = ("\nQuestion:", "\nQuery:", "\n问题")
# Instructions come before the context, and a search of all of a long prompt would cost more than relaying it.
_SEARCHED_CHARACTERS = 12_000
_LONGEST_QUESTION = 2000
_ENOUGH_TO_RECOGNISE = 80
_MOST_DOCUMENTS_SOUGHT = 50
_SAMPLED_OF_A_PICTURE = 4096
_DIGITS_AS_LETTERS = str.maketrans("0123456789", "ghijklmnop")


def sizes_of(prompt: Prompt, turn_sizes: Sequence[int], documents: Sequence[Document] | None) -> list[int]:
    """In the order of `PARTS`, with 0 for the tools. `documents` are those that the app says it retrieved."""
    sizes = [0] * UNKNOWN
    for item in prompt.inputs:
        sizes[NEW_TURN] += item * BYTES_PER_TOKEN if isinstance(item, int) else size_of(item.encode(errors="replace"))
    is_new = True
    for turn, size in zip(reversed(prompt.turns), reversed(turn_sizes), strict=True):
        message = turn.message
        # A last message of the assistant's is the start of the answer, which the app wrote.
        if message.role == "assistant" and turn is not prompt.turns[-1]:
            is_new = False
        part = _PART_OF_ROLE.get(message.role, NEW_TURN if is_new else HISTORY)
        if message.text and (part in (SYSTEM, NEW_TURN) or message.documents):
            context = size * min(len(message.text), _context_characters(message, documents)) // len(message.text)
            sizes[CONTEXT] += context
            size -= context
        sizes[part] += size
    return sizes


def content_of(turn: Turn, model: str) -> bytes:
    """What the model reads of a turn. A picture is stood in for by as many bytes as text of its price would have."""
    message = turn.message
    text = f"{message.role}\n{message.text}"
    for call in message.tool_calls:
        text += call.name + call.arguments
    for image in turn.images:
        text += _stand_in(image, image_tokens(image, model) * BYTES_PER_TOKEN)
    return text.encode(errors="replace")


def _stand_in(image: Image, size: int) -> str:
    """Letters that differ all the way through for another picture, so that no piece of it seems to repeat."""
    sample = image.source[:: 1 + len(image.source) // _SAMPLED_OF_A_PICTURE] or image.address
    word = f"{crc32(sample.encode(errors='replace')):08x}".translate(_DIGITS_AS_LETTERS)
    return (word * (1 + size // len(word)))[:size]


def _context_characters(message: Message, declared: Sequence[Document] | None) -> int:
    if message.documents:
        return sum(len(document.text) for document in message.documents)
    text = message.text
    if declared is not None:
        sought = declared[:_MOST_DOCUMENTS_SOUGHT]
        return sum(len(document.text) for document in sought if document.text[:_ENOUGH_TO_RECOGNISE] in text)
    begins = _CONTEXT_BEGINS.search("\n" + text[:_SEARCHED_CHARACTERS])
    if begins is None:
        return 0
    start = begins.start()
    if begins["tag"]:
        return max(0, text.rfind(f"</{begins['tag']}>") - start)
    tail = max(start, len(text) - _LONGEST_QUESTION)
    end = max(text.rfind(label, tail) for label in _CONTEXT_ENDS)
    if end < 0 and message.role == "user":
        end = text.rfind("\n\n", max(tail, begins.end()))
    return (len(text) if end < 0 else end) - start
