"""A message as the text of a chat, in which nothing that a caller wrote is a mention, markup or a line of its own."""

import re
from collections.abc import Callable

from tallygate.accounting.record import Record

# Every chat makes mentions of some of these, even in plain text. Their full-width twins read the same and do nothing.
_TWINS = str.maketrans("<>@", "＜＞＠")
_MARKDOWN = re.compile(r"[\\*_~`|\[\]#]")


def inert(text: str) -> str:
    one_line = "".join(each if each.isprintable() else " " for each in text)
    return one_line.translate(_TWINS).replace("://", "：//")


def without_markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", inert(text))


def with_entities(text: str) -> str:
    return inert(text).replace("&", "&amp;")


def chat_text(
    message: Record, most_bytes: int, escape: Callable[[str], str] = inert, link: Callable[[str], str] = str
) -> str:
    """It begins with a fixed word, which a bot can be set to require. The link is never cut in the middle."""
    heading = escape(f"Tallygate {message['state'].upper()}: {message['kind']}")
    url = link(message["url"])
    if len(url.encode()) > most_bytes // 2:
        url = link(message["url"].partition("?")[0])
    room = most_bytes - len(f"{heading}\n…\n{url}".encode())
    summary = escape(message["summary"])
    if len(summary.encode()) > room:
        summary = summary.encode()[:room].decode(errors="ignore") + "…"
    return f"{heading}\n{summary}\n{url}"
