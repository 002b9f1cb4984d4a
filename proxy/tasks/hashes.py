"""Hashes of turns and tool calls that stay the same when a framework reads them in and writes them out again."""

import re
from collections.abc import Sequence
from hashlib import blake2b
from zlib import crc32

import msgspec

from tallygate.accounting.transcript import ToolCall
from tallygate.proxy.dialects.prompt import Turn

# Of a long text only so much is read from each place, so that the cost does not grow with the prompt.
_SAMPLE = 256
_END_OF_REPLY = 96
_ENOUGH_FOR_AN_END = 128
_END_OF_THINKING = "</think>"
_RUN_OF_CHARACTERS = re.compile(r"[A-Za-z0-9]{8,}")
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def digest(*parts: str) -> int:
    """It fits a database's integer."""
    return int.from_bytes(blake2b("\0".join(parts).encode(errors="replace"), digest_size=8).digest(), signed=True)


def checksum(text: str) -> int:
    """Quicker than a digest, and enough to tell apart a few things that are already known to be related."""
    return crc32(text.encode(errors="replace"))


def sample(text: str) -> str:
    text = text.strip()
    if len(text) <= 4 * _SAMPLE:
        return text
    return f"{len(text)}{text[:_SAMPLE]}{text[:: len(text) // _SAMPLE]}{text[-_SAMPLE:]}"


def of_context(opening: str, latest: Sequence[str]) -> int:
    return checksum("\0".join([opening, *latest]))


def squeezed(text: str) -> str:
    # Taking the plain spaces out first spares a string for each word.
    return "".join(text.replace(" ", "").split())


def gist(answer: str) -> str:
    """Its two ends, without the thinking and the white space, which apps drop or change."""
    answer = answer.rpartition(_END_OF_THINKING)[2]
    if len(answer) > 2 * _ENOUGH_FOR_AN_END:  # a short cut, which spares the middle
        head, tail = squeezed(answer[:_ENOUGH_FOR_AN_END]), squeezed(answer[-_ENOUGH_FOR_AN_END:])
        if len(head) >= _END_OF_REPLY <= len(tail):
            return head[:_END_OF_REPLY] + tail[-_END_OF_REPLY:]
    if len(answer) <= 4 * _SAMPLE:
        ends = squeezed(answer)
    else:
        answer = answer.strip()
        ends = squeezed(answer[: 2 * _SAMPLE] + answer[-2 * _SAMPLE :])
    return ends if len(ends) <= 2 * _END_OF_REPLY else ends[:_END_OF_REPLY] + ends[-_END_OF_REPLY:]


def looks_random(call_id: str) -> bool:
    """Some servers number their tool calls, or name them after the tool."""
    return any(not (run.isalpha() and run.islower()) for run in _RUN_OF_CHARACTERS.findall(call_id))


def of_call(call: ToolCall) -> int:
    arguments = call.arguments.encode(errors="replace") or b"{}"
    try:
        arguments = _encode_sorted(msgspec.json.decode(arguments))
    except (ValueError, RecursionError):
        arguments = arguments.strip()
    return crc32(arguments, checksum(call.name))


def of_calls(calls: Sequence[ToolCall]) -> tuple[int, ...]:
    """In the order of their ids, as results may come back in any order."""
    return tuple(of_call(call) for call in sorted(calls, key=lambda call: call.id))


def of_results(turns: Sequence[Turn]) -> tuple[int, ...]:
    """Of the whole of each, in the order of their calls' ids. Nothing if a part of one is out of sight."""
    results = sorted(
        (turn for turn in turns if turn.message.role == "tool"), key=lambda turn: turn.message.tool_call_id
    )
    if any(not image.source for turn in results for image in turn.images):
        return ()
    return tuple(checksum("".join([turn.message.text, *(image.source for image in turn.images)])) for turn in results)


def of_users_words(turns: Sequence[Turn]) -> int | None:
    words = "".join([turn.message.text for turn in turns if turn.message.role == "user"])
    return checksum(words) if words else None
