"""The second yardstick: Tallygate's own server and client, with no books. What a call costs beyond this is theirs."""

import asyncio
import socket
import sys

import uvloop

from tallygate.proxy.exchange import Client, Incoming
from tallygate.proxy.front_door.server import Server
from tallygate.proxy.settings import Limits, UpstreamSettings
from tallygate.proxy.upstream import headers
from tallygate.proxy.upstream.client import Outgoing, Response, UpstreamClient, hang_up
from tallygate.service.serving.proxy_server import collect_garbage_rarely


async def main(port: int, origin: str) -> None:
    upstream, limits = UpstreamClient(UpstreamSettings(base_url=f"{origin}/v1")), Limits()

    async def forward(incoming: Incoming, client: Client) -> None:
        body = await client.read(limits.body_bytes)
        outgoing = Outgoing(incoming.method, incoming.route.path, "", headers.for_upstream(incoming.headers), body)
        response = await upstream.request(await upstream.connect(), outgoing)
        content, reply_headers = response.content, headers.for_client(response.headers)
        if "content-length" in response.headers:
            await client.send(response.status, reply_headers, await content.read())
        else:
            await client.start(response.status, reply_headers)
            await relay_stream(response, client)
        hang_up(response.connection)

    await Server(forward, lambda: limits).start(socket.create_server(("127.0.0.1", port), backlog=4096))
    collect_garbage_rarely()
    await asyncio.Event().wait()


async def relay_stream(response: Response, client: Client) -> None:
    unwritten: list[bytes] = []

    def pass_on(chunk: bytes) -> bool:
        if chunk and not client.write_at_once(chunk):
            unwritten.append(chunk)
        return not unwritten

    while chunk := await response.content.readany():
        await client.write(chunk)
        await response.reader.follow(response.content, pass_on)
        if unwritten:
            await client.write(unwritten.pop())
    await client.end()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1]), sys.argv[2]))
