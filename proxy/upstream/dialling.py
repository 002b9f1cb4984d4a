"""Opens a WebSocket to an upstream."""

import base64
import os
from typing import NamedTuple

import aiohttp
from aiohttp import hdrs
from multidict import CIMultiDict

from tallygate.proxy.upstream import headers
from tallygate.proxy.upstream.client import Outgoing, hang_up
from tallygate.proxy.upstream.upstreams import Upstream
from tallygate.proxy.upstream.watchdog import Watchdog
from tallygate.proxy.websocket import Socket, answer_to

_LONGEST_ERROR = 1 << 20


class Line(NamedTuple):
    """An open WebSocket. Its connection is closed when this is dropped."""

    upstream: Upstream
    socket: Socket
    headers: CIMultiDict[str]
    connection: aiohttp.connector.Connection


class Declined(NamedTuple):
    """The HTTP reply of an upstream that did not open one."""

    status: int
    headers: CIMultiDict[str]
    body: bytes


async def dial(upstream: Upstream, outgoing: Outgoing, largest_message: int) -> Line | Declined:
    """Raises one of UPSTREAM_FAILURES."""
    challenge = base64.b64encode(os.urandom(16)).decode()
    # As with HTTP, nothing is compressed.
    outgoing.headers.popall(hdrs.SEC_WEBSOCKET_EXTENSIONS, None)
    outgoing.headers.update({"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Key": challenge})
    timeouts = upstream.settings.timeouts
    with Watchdog(timeouts.first_byte, timeouts.idle):
        if upstream.signer:
            await upstream.signer.sign(outgoing, upstream.client.url_of(outgoing))
        connection = await upstream.client.connect()
        response = await upstream.client.request(connection, outgoing)
        reply_headers = headers.for_client(response.headers)
        protocol = connection.protocol
        is_open = response.status == 101 and reply_headers.get(hdrs.SEC_WEBSOCKET_ACCEPT) == answer_to(challenge)
        if is_open and protocol is not None and protocol.transport:
            socket = Socket(protocol, largest_message, is_client=True)
            protocol.set_parser(socket.parser, socket.queue)
            return Line(upstream, socket, reply_headers, connection)
        try:
            if response.status == 101:
                raise aiohttp.ServerDisconnectedError
            body = b""
            while len(body) < _LONGEST_ERROR and not response.content.at_eof():
                body += await response.content.readany()
            return Declined(response.status, reply_headers, body)
        finally:
            hang_up(connection)
