"""A mock provider that costs far less than any proxy in front of it. It also swallows OTLP, and stalls as a judge."""

import asyncio
import json
import re
import sys
from functools import cache
from itertools import count

import uvloop

CHUNKS = 100
PACE = 0.01
_USAGE = {
    "prompt_tokens": 250,
    "completion_tokens": 100,
    "total_tokens": 350,
    "prompt_tokens_details": {"cached_tokens": 0, "audio_tokens": 0},
    "completion_tokens_details": {"reasoning_tokens": 0, "audio_tokens": 0},
}
_NAMES = {
    "id": "chatcmpl-0123456789abcdefghijklmnopqrs",
    "created": 1,
    "model": "gpt-4o-2024-08-06",
    "service_tier": "default",
}
# No two answers are the same, as the ledger indexes a hash of each.
_ANSWERS = count()
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


def _whole() -> bytes:
    choice = {"index": 0, "message": {"role": "assistant", "content": "An answer. " * 50}, "finish_reason": "stop"}
    body = json.dumps(_NAMES | {"object": "chat.completion", "choices": [choice], "usage": _USAGE}).encode()
    return b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)


@cache
def _embeddings() -> bytes:
    """50 MB."""
    vector = json.dumps([(n * 0.6180339887 % 1 - 0.5) / 7 for n in range(1536)])
    items = ",".join(f'{{"object":"embedding","index":{n},"embedding":{vector}}}' for n in range(1500))
    body = (
        f'{{"object":"list","data":[{items}],"model":"text-embedding-3-small","usage":{{"prompt_tokens":9}}}}'.encode()
    )
    return b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)


def _framed(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def _event(delta: dict[str, str] | None, finish: str | None = None) -> bytes:
    choices = [] if delta is None else [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}]
    body = _NAMES | {"object": "chat.completion.chunk", "choices": choices, "usage": _USAGE if delta is None else None}
    return _framed(b"data: %b\n\n" % json.dumps(body, separators=(",", ":")).encode())


WHOLE, WORD = _whole(), _event({"content": " word"})
STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
STREAM_END = _event({}, "stop") + _event(None) + _framed(b"data: [DONE]\n\n") + b"0\r\n\r\n"


class Connection(asyncio.Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport, self.head, self.missing = transport, b"", None

    def data_received(self, data: bytes) -> None:
        if self.missing is None:
            self.head += data
            if (end := self.head.find(b"\r\n\r\n")) < 0:
                return
            length = _LENGTH.search(self.head, 0, end)
            self.missing = (int(length[1]) if length else 0) + end + 4 - len(self.head)
        else:
            self.missing -= len(data)
            self.head += data[:200] if len(self.head) < 2000 else b""
        if self.missing <= 0:
            request, self.head, self.missing = self.head[:2000], b"", None
            self.answer(request)

    def answer(self, request: bytes) -> None:
        if b"/stalled/" in request:
            return
        if b"/embeddings" in request:
            self.transport.write(_embeddings())
        elif b"/chat/completions" not in request:
            self.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        elif b'"huge_event"' in request:
            self.transport.write(STREAM_HEAD + _event({"content": "x" * 2_000_000}) + STREAM_END)
        elif b'"stream":true' in request.replace(b" ", b""):
            self.transport.write(STREAM_HEAD)
            self.tick(CHUNKS)
        else:
            self.transport.write(WHOLE.replace(b"An answer.", b"%010d" % next(_ANSWERS), 1))

    def tick(self, left: int) -> None:
        if not self.transport.is_closing():
            self.transport.write(WORD if left else STREAM_END)
            if left:
                asyncio.get_running_loop().call_later(PACE, self.tick, left - 1)


async def main(port: int) -> None:
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1])))
