"""A lean HTTP client, so that the load itself takes little of the machine."""

import asyncio
import json
import re
import time
import urllib.request
from itertools import pairwise
from urllib.parse import urlsplit

import uvloop

from benchmarks.processes import Target

_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_SENTENCE = "The handbook says that leave is counted in working days, and that it lapses in March.\n"


def body_of(size: int, **fields: object) -> bytes:
    text = (_SENTENCE * (size // len(_SENTENCE) + 1))[: size - 150]
    messages = [{"role": "system", "content": "You answer from the handbook."}, {"role": "user", "content": text}]
    return json.dumps(fields | {"model": "gpt-4o", "messages": messages}).encode()


class Connection:
    def __init__(self, target: Target) -> None:
        self.target, self.address = target, urlsplit(target.url)

    async def __aenter__(self) -> "Connection":
        self.reader, self.writer = await asyncio.open_connection(self.address.hostname, self.address.port)
        return self

    async def __aexit__(self, *_: object) -> None:
        self.writer.close()

    async def call(
        self,
        body: bytes,
        arrivals: list[float] | None = None,
        status: int = 200,
        path: str = "/chat/completions",
        headers: str = "",
    ) -> None:
        head = (
            f"POST {self.address.path}{path} HTTP/1.1\r\nHost: {self.address.netloc}\r\n"
            f"Authorization: Bearer {self.target.key}\r\nContent-Type: application/json\r\nAccept: application/json\r\n"
            f"User-Agent: bench\r\n{headers}Content-Length: {len(body)}\r\n\r\n"
        )
        self.writer.writelines([head.encode(), body])
        reply = await self.reader.readuntil(b"\r\n\r\n")
        assert int(reply[9:12]) == status, reply
        if length := _LENGTH.search(reply):
            left = int(length[1])
            while left:
                left -= len(await self.reader.readexactly(min(left, 1 << 16)))
            return
        tail = b""
        while not tail.endswith(b"\r\n0\r\n\r\n"):
            piece = await self.reader.read(1 << 20)
            assert piece, "the stream was cut"
            tail = tail[-8:] + piece[-16:]
            if arrivals is not None:
                arrivals.append(time.perf_counter())


def drive(target: Target, body: bytes, connections: int, calls_each: int, spread: float = 0) -> list[float]:
    """Returns each call's seconds. The connections start evenly over `spread` seconds."""
    seconds = []

    async def one(number: int) -> None:
        await asyncio.sleep(spread * number / connections)
        async with Connection(target) as connection:
            for _ in range(calls_each):
                started = time.perf_counter()
                await connection.call(body)
                seconds.append(time.perf_counter() - started)

    async def every() -> None:
        async with asyncio.timeout(300):
            await asyncio.gather(*map(one, range(connections)))

    uvloop.run(every())
    return seconds


def longest_gap(target: Target, disturbance: bytes, status: int) -> float:
    """The longest wait between two chunks of a paced stream, while another call is made."""

    async def disturb() -> None:
        await asyncio.sleep(0.1)
        async with Connection(target) as connection:
            await connection.call(disturbance, status=status)

    async def measure() -> float:
        arrivals: list[float] = []
        other = asyncio.create_task(disturb())
        async with Connection(target) as listener:
            while not other.done():
                await listener.call(body_of(1000, stream=True), arrivals)
        await other
        return max(b - a for a, b in pairwise(arrivals))

    async def bounded() -> float:
        async with asyncio.timeout(120):
            return await measure()

    return uvloop.run(bounded())


def health(target: Target) -> dict:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return json.load(direct.open(target.url.removesuffix("/v1") + "/healthz", timeout=10))
