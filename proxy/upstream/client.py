"""HTTP requests to one upstream, on aiohttp's connector and parser.

ClientSession is left out. Its cookies, redirects, retries and automatic headers would all have to be turned off, and
it would still be a fifth of a call's CPU. The layer below it is not all public, hence the narrow version range.
"""

import asyncio
import re
import socket
from functools import partial
from typing import NamedTuple, cast

import aiohttp
from aiohttp import hdrs
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, RawResponseMessage
from msgspec import Struct
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from tallygate.proxy.dialects.paths import PathFacts
from tallygate.proxy.keep_alive import keep_alive
from tallygate.proxy.outbox import Outbox
from tallygate.proxy.settings import UpstreamSettings
from tallygate.proxy.upstream.providers import openai_path_at
from tallygate.proxy.upstream.reply_reader import ReplyReader
from tallygate.proxy.wire_head import encode_head

# Such as /v1, /v1beta, Google's /v1beta/openai, or Bedrock's /openai/v1.
_VERSION_AT_END = re.compile(r"(/openai)?/v\d+[a-z0-9]*(/openai)?$")
# A body up to this size is joined to its head, and waits for the outbox.
_COPIED_BYTES = 128 << 10


class Outgoing(NamedTuple):
    """A request as it leaves for the upstream."""

    method: str
    path: PathFacts
    query: str
    headers: CIMultiDict[str]
    body: bytes


class Response(Struct):
    status: int
    headers: CIMultiDictProxy[str]
    content: aiohttp.StreamReader
    connection: Connection
    reader: ReplyReader


def hang_up(connection: Connection) -> None:
    """Drops the connection, unless its reply was read to the end and it has gone back to the pool."""
    if transport := connection.transport:
        transport.abort()
    connection.close()


def _is_last_reply(message: RawResponseMessage) -> bool:
    """Whether the connection is unfit for another call, though the upstream did not say that it would close it."""
    # A 408 may have been meant for the idle connection, with our answer still to come.
    # llama.cpp closes just after each stream, which would cut off a call that followed at once.
    return message.code == 408 or (bool(message.chunked) and message.headers.get(hdrs.SERVER) == "llama.cpp")


def _new_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    family, kind, protocol, _, _ = address
    return keep_alive(socket.socket(family, kind, protocol))


def why_unreachable(error: Exception) -> str:
    """The cause and the mend."""
    if isinstance(error, aiohttp.ClientHttpProxyError | aiohttp.ClientProxyConnectionError):
        return f"its forward proxy answered {getattr(error, 'status', 'nothing')}; check http_proxy"
    if isinstance(error, aiohttp.ClientSSLError):
        return "its certificate was refused; for a private authority, set SSL_CERT_FILE"
    return "it does not answer; check its base_url, and that it is running"


class UpstreamClient:
    def __init__(self, settings: UpstreamSettings) -> None:
        url = URL(settings.base_url)
        proxy = URL(settings.http_proxy) if settings.http_proxy else None
        self._loop = asyncio.get_running_loop()
        self._connector = aiohttp.TCPConnector(
            limit=0, keepalive_timeout=settings.timeouts.keep_alive, socket_factory=_new_socket
        )
        self._connector._factory = partial(ReplyReader, loop=self._loop)  # type: ignore[assignment]
        self._outbox = Outbox(self._loop)
        self._timeout = aiohttp.ClientTimeout(connect=settings.timeouts.connect)
        self._destination = aiohttp.ClientRequest("GET", url.origin(), loop=self._loop, proxy=proxy)
        # A forward proxy is told the whole URL, unless TLS goes through it in a tunnel.
        self._names_origin = proxy is not None and url.scheme == "http"
        self._prefix = (str(url.origin()) if self._names_origin else "") + openai_path_at(url)
        self._prefix_without_version = _VERSION_AT_END.sub("", self._prefix)
        self._scheme = url.scheme
        self._query = url.raw_query_string
        self._host = self._destination.headers[hdrs.HOST]

    async def request(self, connection: Connection, outgoing: Outgoing) -> Response:
        """Raises aiohttp.ClientError. The caller must `hang_up` the response's connection when it is done."""
        try:
            protocol = cast(ReplyReader, connection.protocol)
            protocol.expect_reply(has_body=outgoing.method != "HEAD")
            transport = protocol.transport
            if transport is None or transport.is_closing():
                raise aiohttp.ServerDisconnectedError
            head = encode_head(self._request_line(outgoing), self._headers(outgoing))
            # Not drained: an upstream may answer, and stop reading, before it has the whole body.
            if len(outgoing.body) <= _COPIED_BYTES:
                self._outbox.put(transport, head + outgoing.body)
            else:
                transport.writelines((head, outgoing.body))
            message, content = await protocol.read()
            while 100 <= message.code < 200:
                if message.code == 101 and hdrs.UPGRADE in outgoing.headers:  # the connection is a WebSocket now
                    return Response(message.code, message.headers, content, connection, protocol)
                message, content = await protocol.read()
            if _is_last_reply(message) or (not transport.is_closing() and transport.get_write_buffer_size()):
                protocol.force_close()
            content.on_eof(connection.release)
        except BaseException as error:
            hang_up(connection)
            if isinstance(error, HttpProcessingError | aiohttp.EofStream):
                raise aiohttp.ServerDisconnectedError from error
            raise
        return Response(message.code, message.headers, content, connection, protocol)

    async def close(self) -> None:
        await self._connector.close()

    async def connect(self) -> Connection:
        while True:
            try:
                connection = await self._connector.connect(self._destination, [], self._timeout)
            except TimeoutError as error:
                raise aiohttp.ConnectionTimeoutError from error
            # Bytes that came while it was idle would be read as this call's reply, and that reply as the next call's.
            if connection.protocol is not None and not connection.protocol.should_close:
                return connection
            hang_up(connection)

    def url_of(self, outgoing: Outgoing) -> str:
        return (
            self._target(outgoing) if self._names_origin else f"{self._scheme}://{self._host}{self._target(outgoing)}"
        )

    def _request_line(self, outgoing: Outgoing) -> str:
        return f"{outgoing.method} {self._target(outgoing)} HTTP/1.1"

    def _target(self, outgoing: Outgoing) -> str:
        prefix = self._prefix_without_version if outgoing.path.has_own_version else self._prefix
        if self._query or outgoing.query:
            return f"{prefix}{outgoing.path.rest}?{'&'.join(filter(None, (self._query, outgoing.query)))}"
        return prefix + outgoing.path.rest

    def _headers(self, outgoing: Outgoing) -> CIMultiDict[str]:
        headers = CIMultiDict(((hdrs.HOST, self._host),))
        headers.extend(outgoing.headers)
        if outgoing.body or outgoing.method in ("POST", "PUT", "PATCH"):
            headers[hdrs.CONTENT_LENGTH] = str(len(outgoing.body))
        if self._names_origin and (credentials := self._destination.headers.get(hdrs.PROXY_AUTHORIZATION)):
            headers[hdrs.PROXY_AUTHORIZATION] = credentials
        return headers
