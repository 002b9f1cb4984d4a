"""What the proxy and the process that draws its pages say to each other."""

import pickle
import struct
from collections.abc import Mapping
from typing import NamedTuple

# Each message is a pickle, with its length in front.
LENGTH = struct.Struct("!I")


class Viewer(NamedTuple):
    """Who is looking."""

    name: str | None = None
    """Of the key that they signed in with. None where the dashboard needs none."""
    tags: Mapping[str, str] = {}
    """If there are any, they may see only the calls that have them all, and nothing about the whole proxy."""
    can_sign_out: bool = False
    """False for a key that comes in a header with every request."""


class Ask(NamedTuple):
    """A browser's request, once it has passed the guards in `front`."""

    path: str
    query: str
    form: bytes | None = None
    """The body of a POST."""
    cookies: Mapping[str, str] = {}
    viewer: Viewer = Viewer()


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes = b""


def framed(message: object) -> bytes:
    # Pickle is safe here: both ends of the pipe are this program.
    data = pickle.dumps(message)
    return LENGTH.pack(len(data)) + data


def plain(status: int, text: str) -> Reply:
    return Reply(status, {"Content-Type": "text/plain; charset=utf-8"}, f"{text}\n".encode())
