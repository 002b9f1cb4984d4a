import asyncio

import aiohttp
import psutil
import pytest

from tests.support import replies
from tests.support.process import HELLO, eventually

FINISHED, ENDLESS = replies.chat_stream(), replies.chat_stream("Hello", 60)


async def streams(url, count):
    async def caller(session):
        for number in range(count // 20):
            body = {"model": "gpt-4o", "messages": HELLO, "stream": True, "n": number % 5}
            async with session.post(f"{url}/chat/completions", json=body) as reply:
                await (reply.read() if body["n"] else reply.content.readany())

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(caller(session) for _ in range(20)))


@pytest.mark.slow
def test_memory_levels_off_and_nothing_leaks_with_judge_and_collector_stalled(launch, provider, second_provider):
    provider.script = lambda seen: FINISHED if seen.json["n"] else ENDLESS
    second_provider.script = replies.chat(delay=600)
    upstreams = {
        "main": {"base_url": provider.url, "timeouts": {"keep_alive": 0.5}},
        "judge": {"base_url": second_provider.url},
    }
    evaluation = {"sample_rate": 0.2, "judge": {"upstream": "judge", "model": "j"}, "max_pending": 100}
    env = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": second_provider.origin, "OTEL_BSP_MAX_QUEUE_SIZE": "512"}
    proxy = launch({"upstreams": upstreams, "evaluation": evaluation}, env)
    process = psutil.Process(proxy.process.pid)

    def after(count):
        asyncio.run(streams(proxy.url, count))
        eventually(
            lambda: len([c for c in process.net_connections() if c.raddr and c.raddr.port == provider.port]) == 0
        )
        state = eventually(lambda: (state := proxy.http.get("/healthz").json())["open_calls"] == 0 and state)
        return process.memory_info().rss, len(process.net_connections()), state["tasks"]

    (memory, sockets, tasks), (memory_later, sockets_later, tasks_later) = after(4000), after(6000)
    assert memory_later - memory < 15e6 and sockets_later <= sockets + 1 and tasks_later <= tasks + 1
    eventually(lambda: sum(total["calls"] for total in proxy.json("report", "--where", "kind=app")["totals"]) == 10_000)
    assert {
        row["outcome"]: row["calls"] for row in proxy.json("report", "--by", "outcome", "--where", "kind=app")["rows"]
    } == {"ok": 8000, "client_abort": 2000}
    assert proxy.metric("tallygate_spans_dropped_total") > 8000
    eventually(lambda: proxy.metric("tallygate_scores_total", reason="skipped_queue_full") > 1000)
    eventually(lambda: proxy.metric("tallygate_judge_pending") <= 100)
