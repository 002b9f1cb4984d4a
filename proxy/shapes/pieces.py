"""Hashes a prompt in pieces, so that two prompts can be compared without their text."""

import string
from collections.abc import Sequence
from zlib import crc32

# Pieces grow with their distance from a message's start, so a long one has few, and each is a small share of it.
_FIRST_PIECE = 128
_SHORTEST_STEP = 384
_GROWTH = 0.15
_LOOK_AHEAD = 240
_LINE_AND_SENTENCE_ENDS = (b"\n", b". ", "。".encode())
_MOST_OPENING_MESSAGES = 8
_EARLIER_REQUESTS_MARKED = 2
_PUNCTUATION = string.punctuation.encode()
_OF_WORDS = bytes(byte for byte in range(256) if chr(byte) not in string.digits + string.punctuation)


def size_of(content: bytes) -> int:
    """In bytes of prose that have as many tokens. JSON and figures have twice as many to the byte, or more."""
    dense = content.translate(None, _OF_WORDS)
    digits = dense.translate(None, _PUNCTUATION)
    return len(content) + len(dense) + len(digits)


def opening_length(roles: Sequence[str]) -> int:
    """How many messages come before the model's first."""
    first = roles[:_MOST_OPENING_MESSAGES]
    return first.index("assistant") if "assistant" in first else len(first)


def pieces_of(content: bytes) -> list[tuple[int, int]]:
    """Each one's size and hash. They end where a line does, so a word that grows near the start spoils only its own."""
    pieces = []
    start, aim = 0, _FIRST_PIECE
    while start < len(content):
        end = _end_near(content, aim)
        piece = content[start:end]
        pieces.append((size_of(piece), crc32(piece)))
        start = end
        aim += max(_SHORTEST_STEP, int(aim * _GROWTH))
    return pieces


def marks_of(roles: Sequence[str], contents: Sequence[bytes], sizes: Sequence[int]) -> list[tuple[int, int]]:
    """For the messages after the opening: the size and hash of all up to each place where another request may end.

    Those are where the last answers began, before the last message (after examples, say), and the end.
    """
    answers = [place for place in range(1, len(roles)) if roles[place] == "assistant" != roles[place - 1]]
    marked = {*answers[-_EARLIER_REQUESTS_MARKED:], len(roles) - 1, len(roles)}
    marks = []
    size = digest = 0
    for count, content in enumerate(contents, start=1):
        size += sizes[count - 1]
        digest = crc32(content, digest)
        if count in marked:
            marks.append((size, digest))
    return marks


def _end_near(content: bytes, aim: int) -> int:
    for ending in _LINE_AND_SENTENCE_ENDS:
        found = content.find(ending, aim, aim + _LOOK_AHEAD)
        if found >= 0:
            return found
    return min(aim, len(content))
