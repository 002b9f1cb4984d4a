import gzip
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tallygate.proxy import large_json
from tallygate.proxy.heavy_work import HUGE_BYTES
from tests.support import replies
from tests.support.process import eventually

MB = 1_000_000
CONFIG = {
    "limits": {"body_bytes": 8 * MB, "bytes_in_flight": 3 * MB},
    "models": {"gpt-4o": {"context_window": 128_000}, "text-embedding-3-small": {"context_window": 8191}},
}
CHAT = "/v1/chat/completions"
TEXT = st.text('\\"{}[]:,a', max_size=8)
JSON = st.recursive(
    TEXT | st.integers() | st.none(), lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=8
)


def begin(proxy, path, length, headers=""):
    connection = socket.create_connection(("127.0.0.1", proxy.port), timeout=20)
    connection.sendall(f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{headers}Content-Length: {length}\r\n\r\n".encode())
    return connection


def in_flight(proxy):
    return proxy.http.get("/healthz").json()["bytes_in_flight"]


@pytest.mark.parametrize(("path", "status"), [(CHAT, 413), ("/v1/../x", 400), ("/nowhere", 404), ("/healthz", 200)])
def test_a_compressed_body_is_not_inflated_once_it_has_its_answer(proxy, path, status):
    bomb = gzip.compress(b" " * 10 * MB) * 500
    process = psutil.Process(proxy.process.pid)
    before = process.cpu_times().user
    with begin(proxy, path, len(bomb), "Content-Encoding: gzip\r\n") as connection, connection.makefile("rb") as file:
        connection.sendall(bomb)
        answer = file.read()  # to the end, which comes only if the proxy closes
    assert answer.startswith(b"HTTP/1.1 %d" % status) and b"Connection: close" in answer
    assert proxy.chat().status_code == 200
    assert process.cpu_times().user - before < 1  # inflating its 5 GB takes several seconds


@pytest.mark.parametrize(
    ("path", "field", "count", "code"),
    [
        (CHAT, "messages", MB, "too_many_values"),
        (CHAT, "tools", MB, "too_many_values"),
        (CHAT, "messages", 100_001, "too_many_messages"),
        ("/v1/messages", "messages", 100_001, "too_many_messages"),
        ("/v1/responses", "input", 100_001, "too_many_messages"),
    ],
)
def test_too_many_things_in_a_request_are_refused(proxy, provider, path, field, count, code):
    reply = proxy.post(path, b'{"model":"m","%b":[%b]}' % (field.encode(), b",".join([b"{}"] * count)))
    assert (reply.status_code, proxy.booked(reply).error_code, provider.requests) == (413, code, [])


def test_brackets_in_text_and_lists_of_tokens_are_not_too_many(proxy):
    assert proxy.chat("m", '{"a":[]}\\' * 600_000).status_code == 200
    assert proxy.post("/v1/completions", {"model": "m", "prompt": [7] * 1_100_000}).status_code == 200


def values_in(value):
    if isinstance(value, dict | list):
        return 1 + sum(map(values_in, value.values() if isinstance(value, dict) else value))
    return int(isinstance(value, str))


@given(JSON, st.integers(1, 9))
def test_values_are_counted_exactly_wherever_the_slices_fall(value, slice_bytes):
    data, count = json.dumps(value).encode(), values_in(value)
    with patch.object(large_json, "_SLICE_BYTES", slice_bytes):
        assert large_json.has_more_values(data, count - 1) and not large_json.has_more_values(data, count)


@settings(max_examples=40)
@given(st.lists(JSON, max_size=3), st.dictionaries(TEXT, JSON, max_size=2), st.dictionaries(TEXT, JSON, max_size=2))
def test_an_object_is_read_from_around_its_list(items, before, after):
    body = before | {"data": items} | after
    assert large_json.around_list(json.dumps(body).encode(), "data") == body | {"data": []}


@pytest.mark.parametrize("order", [("data", "usage", "notes"), ("usage", "data"), ("notes", "data", "usage")])
def test_a_large_embeddings_reply_is_relayed_whole_and_metered_exactly(proxy, provider, order):
    fields = {"data": [{"embedding": [0.125] * 1000}] * 300, "usage": {"prompt_tokens": 1234}, "notes": [["]"]] * 2000}
    provider.script = replies.whole({"model": "text-embedding-3-small"} | {name: fields[name] for name in order})
    # Each input fits its window, so the batch needs no count.
    reply = proxy.post("/v1/embeddings", {"model": "text-embedding-3-small", "input": ["word " * 200] * 1100})
    call = proxy.booked(reply)
    assert reply.content == provider.script.body
    assert (call.prompt_tokens, call.usage_source, call.counted_prompt_tokens) == (1234, "reported", None)


def test_a_huge_request_and_a_huge_reply_are_read_and_relayed_whole(proxy, provider):
    text = 'A "line" in 中文 😀\n' * 40_000
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    provider.script = replies.whole({"choices": [choice], "usage": {"prompt_tokens": 12, "completion_tokens": 34}})
    body = json.dumps({"messages": [{"role": "user", "content": text}], "model": "named-last"}).encode()
    reply = proxy.http.post(CHAT, content=body)
    call = proxy.booked(reply)
    assert min(len(body), len(reply.content)) > HUGE_BYTES and reply.content == provider.script.body
    assert (call.model, call.prompt_tokens, call.completion_tokens) == ("named-last", 12, 34)


def test_a_count_stops_once_the_prompt_is_surely_over(proxy, provider):
    text = "word " * MB
    for reply, window in (
        (proxy.chat(messages=text), 128_000),
        (proxy.chat(messages=[{"role": "user", "content": text[:5000]}] * 1000), 128_000),
        (proxy.post("/v1/embeddings", {"model": "text-embedding-3-small", "input": ["short", text]}), 8191),
    ):
        call = proxy.booked(reply)
        assert (call.error_code, call.flags) == ("context_length_exceeded", ("count_stopped",))
        assert window < call.counted_prompt_tokens < 2 * window and "more than" in reply.text
    forwarded = proxy.post("/v1/responses", {"model": "gpt-4o", "input": text, "truncation": "auto"})
    assert forwarded.headers["x-tallygate-context"] == "over"
    assert proxy.booked(forwarded).counted_prompt_tokens is None


def test_past_the_bytes_in_flight_large_requests_are_refused_and_small_ones_pass(proxy, provider):
    with begin(proxy, CHAT, 7 * MB) as upload:
        assert proxy.chat("m", "x" * MB).status_code == 200  # what is only announced takes no room
        upload.sendall(b" " * 4 * MB)  # alone, it may pass the limit
        eventually(lambda: in_flight(proxy) == 4 * MB)
        packed = proxy.post(CHAT, gzip.compress(b" " * MB), {"Content-Encoding": "gzip"})
        for refused in (proxy.chat("m", "x" * MB), packed):
            assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
            assert proxy.booked(refused).error_code == "proxy_overloaded"
        assert proxy.chat().status_code == 200
    eventually(lambda: in_flight(proxy) == 0)
    assert proxy.chat("m", "x" * MB).status_code == 200


def test_past_the_bytes_in_flight_replies_take_turns_and_are_all_metered(proxy, provider):
    provider.script = replies.chat("x" * 4 * MB, delay=0.2)
    most = 0
    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(proxy.chat) for _ in range(8)]
        while not all(call.done() for call in calls):
            most = max(most, in_flight(proxy))
    assert 0 < most <= 3 * MB + len(provider.script.body)
    assert [proxy.booked(call.result()).cost for call in calls] == ["0.0075"] * 8
