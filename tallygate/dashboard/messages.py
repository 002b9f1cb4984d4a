"""What the proxy and the process that draws its pages say to each other."""

import pickle
import struct
from typing import NamedTuple

# Each message is a pickle, with its length in front.
LENGTH = struct.Struct("!I")


class Ask(NamedTuple):
    """A browser's request, once it has passed the guards in `front`."""

    path: str
    query: str
    form: bytes | None = None
    """The body of a POST."""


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
