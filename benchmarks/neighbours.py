"""How long a small call takes while the proxy also handles large ones."""

import asyncio
import base64
import gzip
import json
import multiprocessing
import os
import random
import time
from collections.abc import Iterator
from multiprocessing.synchronize import Event
from statistics import median, quantiles
from typing import NamedTuple

import uvloop

from benchmarks import load
from benchmarks.processes import Servers, Target
from benchmarks.slices import show

SECONDS = float(os.environ.get("BENCH_SECONDS", 10))
_SECONDS_BETWEEN_SMALL_CALLS = 0.002
_SMALL = load.body_of(1000)
# Just too long to be sure of without a count.
_COUNTED = load.body_of(12_000).replace(b'"gpt-4o"', b'"gpt-4"')


class Large(NamedTuple):
    name: str
    body: bytes
    status: int = 200
    path: str = "/chat/completions"
    headers: str = ""
    beside: bytes = _SMALL


def _chat(*contents: object) -> bytes:
    return json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": c} for c in contents]}).encode()


def _loads() -> Iterator[Large]:
    yield Large("50 MB embeddings replies", b'{"model":"text-embedding-3-small","input":"x"}', path="/embeddings")
    yield Large("10 MB prompts", load.body_of(10_000_000), 400)
    yield Large("the same, for a call that is counted", load.body_of(10_000_000), 400, beside=_COUNTED)
    yield Large("10 MB prompts in 44,000 messages", _chat(*["word " * 40] * 44_000), 400)
    picture = "data:image/png;base64," + base64.b64encode(random.Random(1).randbytes(7_500_000)).decode()
    body = _chat([{"type": "image_url", "image_url": {"url": picture}}])
    yield Large("10 MB pictures, sampled and redacted", body, headers="x-tallygate-evaluate: always\r\n")
    yield Large("a million empty messages", b'{"model":"gpt-4o","messages":[%b{}]}' % (b"{}," * 1_000_000), 413)
    bomb = gzip.compress(b" " * 100_000_000) * 20
    yield Large("2 GB in 2 MB of gzip", bomb, 413, headers="Content-Encoding: gzip\r\n")


def _repeat(target: Target, large: Large, has_begun: Event, stop: Event) -> None:
    """One after the other, in a process of its own, so that it does not hold up the one that measures."""

    async def repeat() -> None:
        while not stop.is_set():
            async with asyncio.timeout(60), load.Connection(target) as connection:
                await connection.call(large.body, None, large.status, large.path, large.headers)
            has_begun.set()

    uvloop.run(repeat())


def time_calls(target: Target, body: bytes, duration: float) -> list[float]:
    async def measure() -> list[float]:
        seconds, end = [], time.perf_counter() + duration
        async with asyncio.timeout(duration + 60), load.Connection(target) as connection:
            while time.perf_counter() < end or len(seconds) < 2:
                started = time.perf_counter()
                await connection.call(body)
                seconds.append(time.perf_counter() - started)
                await asyncio.sleep(_SECONDS_BETWEEN_SMALL_CALLS)
        return seconds

    return uvloop.run(measure())


def time_calls_beside(large: Large, target: Target, busy: Target) -> list[float]:
    processes = multiprocessing.get_context("fork")
    has_begun, stop = processes.Event(), processes.Event()
    sender = processes.Process(target=_repeat, args=(busy, large, has_begun, stop))
    sender.start()
    try:
        assert has_begun.wait(60), f"the first of the {large.name} failed"
        seconds = time_calls(target, large.beside, SECONDS)
    finally:
        stop.set()
        sender.join()
    assert sender.exitcode == 0
    return seconds


def show_beside_idle(name: str, seconds: list[float], idle: float) -> None:
    p99 = quantiles(seconds, n=100, method="inclusive")[98]
    times = f"idle {idle * 1e3:.2f} ms, p99 {p99 * 1e3:.1f} ms, longest {max(seconds) * 1e3:.0f} ms"
    show(name, p99 / idle, "x", f"{times}, {len(seconds)} calls")


def neighbours(servers: Servers, peers: list[Target]) -> None:
    models = {"gpt-4o": {"context_window": 128_000}, "gpt-4": {"context_window": 8192}}
    evaluation = {"sample_rate": 1e-9, "judge": "gpt-4o-mini", "concurrency": 0, "redact": ["email", r"\b\d{16}\b"]}
    config = {"models": models, "evaluation": evaluation, "context": {"preload_vocabulary": True}}
    target, another = (servers.tallygate(folder=servers.folder(config)) for _ in range(2))
    print("\nA small call's p99 over its idle median, beside")
    load.drive(target, _SMALL, 1, 100)
    alone = time_calls(target, _SMALL, SECONDS)
    show_beside_idle("nothing", alone, median(alone))
    for large in _loads():
        idle = median(time_calls(target, large.beside, SECONDS / 5))
        show_beside_idle(large.name, time_calls_beside(large, target, busy=target), idle)
        # The two share only the machine's cores, so no change to the proxy's threads can do better than this.
        show_beside_idle("  if they go to another proxy", time_calls_beside(large, target, busy=another), idle)
