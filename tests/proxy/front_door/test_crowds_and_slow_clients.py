import asyncio
import json
import resource
import socket
import time
from collections import Counter
from contextlib import ExitStack, suppress

import aiohttp
import psutil
import pytest

from tests.support import replies
from tests.support.process import HELLO, eventually

TIMEOUT = 0.4
CONFIG = {"limits": dict.fromkeys(("header_seconds", "body_seconds", "reading_seconds"), TIMEOUT)}
BODY = json.dumps({"model": "gpt-4o", "messages": HELLO}).encode()
HEAD = b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(BODY)


def connect(proxy, data=b""):
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 << 10)
    connection.settimeout(10)
    connection.connect(("127.0.0.1", proxy.port))
    connection.sendall(data)
    return connection


def until_closed(connection):
    with connection, connection.makefile("rb") as file:
        return file.read()


def health(proxy):
    return proxy.http.get("/healthz").json()


def test_clients_that_stall_in_their_headers_or_body_are_dropped(proxy, provider):
    silent, in_head, in_body = connect(proxy), connect(proxy, HEAD[:30]), connect(proxy, HEAD + BODY[:5])
    in_second_head = connect(proxy, HEAD + BODY)
    assert in_second_head.recv(10_000).startswith(b"HTTP/1.1 200")
    in_second_head.sendall(HEAD[:30])
    in_form = connect(proxy, HEAD.replace(b"/v1/chat/completions", b"/ui/review"))
    assert [until_closed(each) for each in (silent, in_head, in_second_head)] == [b""] * 3
    assert until_closed(in_body).startswith(b"HTTP/1.1 408") and until_closed(in_form).startswith(b"HTTP/1.1 4")
    assert [call.error_code for call in proxy.calls(1, outcome="rejected")] == ["request_timeout"]


def test_headers_that_drip_are_dropped(proxy):
    with connect(proxy, HEAD[:-2] + b"X-Drip: ") as connection, pytest.raises(ConnectionError):
        for _ in range(200):
            connection.sendall(b"x")
            time.sleep(0.05)


@pytest.mark.parametrize("script", [replies.chat("x" * 12_000_000), replies.chat_stream(*["x" * 100_000] * 200)])
def test_a_client_that_stops_reading_is_dropped_and_its_call_booked(proxy, provider, script):
    provider.script = script
    with connect(proxy, HEAD + BODY) as connection:
        call_id = connection.recv(1000).partition(b"x-tallygate-call-id: ")[2].split()[0].decode()
        assert proxy.booked(call_id).completion_tokens > 0
        eventually(lambda: health(proxy)["open_calls"] == 0)
        port, process = connection.getsockname()[1], psutil.Process(proxy.process.pid)
        eventually(lambda: not any(each.raddr and each.raddr.port == port for each in process.net_connections()))
    assert health(proxy)["bytes_in_flight"] == 0


@pytest.mark.slow
def test_a_slow_upload_provider_and_stream_are_not_cut_and_nor_is_an_idle_connection(proxy, provider):
    provider.script = [replies.chat_stream("Hello", 2 * TIMEOUT, " there"), replies.chat()]
    provider.script[0].delay = 2 * TIMEOUT
    with connect(proxy, HEAD) as connection:
        for start in range(0, len(BODY), 8):
            connection.sendall(BODY[start : start + 8])
            time.sleep(TIMEOUT / 5)
        got = b""
        while not got.endswith(b"\r\n0\r\n\r\n"):
            piece = connection.recv(10_000)
            assert piece
            got += piece
        time.sleep(2 * TIMEOUT)
        connection.sendall(HEAD + BODY)
        assert replies.DONE in got and connection.recv(100).startswith(b"HTTP/1.1 200")


def test_a_request_with_no_body_may_wait_for_a_slow_provider(proxy, provider):
    provider.script = replies.whole({"data": []}, delay=2 * TIMEOUT)
    assert proxy.http.get("/v1/files").status_code == 200


def test_a_slow_reader_is_not_cut(proxy, provider):
    provider.script = replies.chat("x" * 12_000_000)
    with connect(proxy, HEAD.replace(b"Host", b"Connection: close\r\nHost") + BODY) as connection:
        got = connection.recv(16 << 10)
        for _ in range(40):
            got += connection.recv(16 << 10)
            time.sleep(TIMEOUT / 10)
        assert (got + until_closed(connection)).endswith(provider.script.body)


async def burst(url, count):
    async def one(session):
        with suppress(aiohttp.ClientConnectionError):
            body = {"model": "gpt-4o", "messages": HELLO, "stream": True}
            async with session.post(f"{url}/chat/completions", json=body) as reply:
                return reply.status, await reply.text()
        return None, ""

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        return await asyncio.gather(*(one(session) for _ in range(count)))


@pytest.mark.sql
def test_a_burst_past_the_limit_on_files_is_turned_away_and_the_books_go_on(launch, provider):
    proxy = launch({"caps": [{"amount": 40, "period": "total"}]}, serve="later").start(module="tests.support.few_files")
    provider.script = replies.chat_stream("Hello", 0.5, " there")
    answers = asyncio.run(burst(proxy.url, 120)) + asyncio.run(burst(proxy.url, 300))
    statuses = Counter(status for status, _ in answers)
    assert statuses.keys() <= {200, 503, None} and statuses[200] > 10 and statuses[503] > 10
    assert all("proxy_overloaded" in text and "ulimit" in text for status, text in answers if status == 503)
    outcomes = Counter(call.outcome for call in proxy.calls(statuses[200] + statuses[503]))
    assert outcomes == {"ok": statuses[200], "rejected": statuses[503]}
    assert proxy.database.query("SELECT COUNT(*) FROM _cap_holds") == [(0,)]
    assert health(proxy)["status"] == "ok" and "cannot write" not in proxy.log and proxy.chat().status_code == 200


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="needs Linux to limit another process's files")
def test_with_no_file_left_at_all_the_provider_is_not_blamed_and_nothing_is_lost(launch, provider):
    by_name = {"base_url": provider.url.replace("127.0.0.1", "localhost"), "models": "named", "read_model_list": False}
    proxy = launch({"upstreams": {"named": by_name, "main": {"base_url": provider.url, "read_model_list": False}}})
    health(proxy)
    process = psutil.Process(proxy.process.pid)
    with ExitStack() as stack:
        usual = process.rlimit(resource.RLIMIT_NOFILE)
        connections = [stack.enter_context(connect(proxy, b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n")) for _ in "ab"]
        assert all(connection.recv(10_000) for connection in connections)
        process.rlimit(resource.RLIMIT_NOFILE, (3, usual[1]))
        for connection, model in zip(connections, (b'"gpt-4o"', b'"named" '), strict=True):
            connection.sendall(HEAD + BODY.replace(b'"gpt-4o"', model))
            assert until_closed(connection).startswith(b"HTTP/1.1 503")
        eventually(lambda: health(proxy)["status"] == "degraded")
        process.rlimit(resource.RLIMIT_NOFILE, usual)
    assert [(call.outcome, call.error_code) for call in proxy.calls(2)] == [("rejected", "proxy_overloaded")] * 2
    assert proxy.booked(proxy.chat()).outcome == "ok"
