"""The app's end of a WebSocket. Until it is accepted, it is an HTTP request like any other."""

import asyncio

from aiohttp import hdrs, web
from multidict import CIMultiDict

from tallygate.proxy.exchange import ClientGone
from tallygate.proxy.front_door.http_client import HttpClient
from tallygate.proxy.front_door.in_flight import InFlight
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.websocket import Socket, answer_to
from tallygate.proxy.wire_head import encode_head

_VERSION = "13"


def asks_for_socket(request: web.BaseRequest) -> bool:
    return request.headers.get(hdrs.UPGRADE, "").lower() == "websocket"


class SocketClient(HttpClient):
    def __init__(self, request: web.BaseRequest, in_flight: InFlight, stopping: asyncio.Event) -> None:
        super().__init__(request, in_flight)
        self.stopping = stopping
        """Set when the server begins to shut down."""
        self.is_last = True

    def check_handshake(self) -> None:
        """Raises Refusal."""
        headers = self._request.headers
        is_whole = self._request._message.upgrade and hdrs.SEC_WEBSOCKET_KEY in headers
        if not is_whole or headers.get(hdrs.SEC_WEBSOCKET_VERSION) != _VERSION:
            message = f"A WebSocket needs `Connection: Upgrade`, a Sec-WebSocket-Key and version {_VERSION}."
            raise Refusal(400, "invalid_handshake", message, headers={hdrs.SEC_WEBSOCKET_VERSION: _VERSION})

    def accept(self, headers: CIMultiDict[str], largest_message: int) -> Socket:
        headers[hdrs.UPGRADE] = "websocket"
        headers[hdrs.CONNECTION] = "Upgrade"
        headers[hdrs.SEC_WEBSOCKET_ACCEPT] = answer_to(self._request.headers[hdrs.SEC_WEBSOCKET_KEY])
        self._put(encode_head("HTTP/1.1 101 Switching Protocols", headers))
        if self._protocol.transport is None:
            raise ClientGone
        socket = Socket(self._protocol, largest_message, is_client=False)
        self._protocol.set_parser(socket.parser)
        return socket
