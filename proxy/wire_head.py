"""Writes the head of an HTTP message.

aiohttp reads bytes that are not UTF-8 as lone surrogates, and its own writer drops those. This one gives them back.
"""

from multidict import CIMultiDict

HEADER_LINE_BYTES = 64 << 10


def encode_head(first_line: str, headers: CIMultiDict[str]) -> bytes:
    lines = [first_line, *map(": ".join, headers.items()), "\r\n"]
    head = "\r\n".join(lines).encode(errors="surrogateescape")
    if head.count(b"\n") != len(lines) or head.count(b"\r") != len(lines):
        raise ValueError("a header has a line break in it, by which another could be smuggled in")
    return head
