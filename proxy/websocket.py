"""One end of a WebSocket whose handshake is done, on aiohttp's reader and writer.

aiohttp's own classes are left out: its client needs a ClientSession, and its server logs the subprotocols that it does
not know, among which a browser sends its key.
"""

import asyncio
import base64
import hashlib
from contextlib import suppress

from aiohttp import EofStream, WebSocketError, WSCloseCode, WSMsgType
from aiohttp._websocket.reader import WebSocketDataQueue
from aiohttp.base_protocol import BaseProtocol
from aiohttp.http import WS_KEY, WebSocketReader, WebSocketWriter
from msgspec import Struct

_QUEUED_BYTES = 64 << 10


class Message(Struct, frozen=True, gc=False):
    kind: WSMsgType
    data: bytes

    @property
    def is_control(self) -> bool:
        return self.kind not in (WSMsgType.TEXT, WSMsgType.BINARY)


def text(data: bytes) -> Message:
    return Message(WSMsgType.TEXT, data)


def close_message(code: int, reason: str = "") -> Message:
    """A code of 0 stands for none."""
    return Message(WSMsgType.CLOSE, code.to_bytes(2) + reason.encode() if code else b"")


def answer_to(challenge: str) -> str:
    """The `Sec-WebSocket-Accept` for a `Sec-WebSocket-Key`."""
    digest = hashlib.sha1(challenge.encode(errors="replace") + WS_KEY, usedforsecurity=False).digest()
    return base64.b64encode(digest).decode()


class Socket:
    """Whoever makes one hands its `parser` and `queue` to the connection."""

    def __init__(self, protocol: BaseProtocol, largest_message: int, *, is_client: bool) -> None:
        assert protocol.transport
        self._transport = protocol.transport
        self._writer = WebSocketWriter(protocol, protocol.transport, use_mask=is_client)
        self.queue = WebSocketDataQueue(protocol, _QUEUED_BYTES, loop=asyncio.get_running_loop())
        self.parser = WebSocketReader(self.queue, largest_message, compress=False, decode_text=False)

    async def receive(self) -> Message | None:
        """None if the connection is gone. A breach of the protocol reads as a close with the fitting code."""
        try:
            message = await self.queue.read()
        except WebSocketError as error:
            is_too_large = error.code == WSCloseCode.MESSAGE_TOO_BIG
            return close_message(error.code, "see Tallygate's limits.body_bytes" if is_too_large else "")
        except (EofStream, OSError):
            return None
        if message.type is WSMsgType.CLOSE:
            return close_message(message.data, message.extra or "")
        return Message(message.type, message.data)

    async def send(self, message: Message) -> None:
        """A lost connection is left for `receive` to find, which first gives what had arrived."""
        with suppress(ConnectionError):
            await self._writer.send_frame(message.data, message.kind)

    def close(self, message: Message | None) -> None:
        """Never waits. With no message, the other end sees the connection break."""
        if message and not self._transport.is_closing():
            self._writer._write_websocket_frame(message.data, message.kind, 0)
        self._transport.close()
