import base64
import random
import struct
import threading
import time
from itertools import pairwise

import pytest

from tallygate.proxy.context.image_tokens import image_tokens
from tallygate.proxy.dialects.prompt import Image
from tests.support import replies
from tests.support.process import HELLO, eventually

CONFIG = {
    "models": {
        "gpt-4o": {"context_window": 128_000},
        "gpt-4o-small": {"context_window": 500},
        "prod": {"same_as": "gpt-4o-small"},
        "qwen*": {"context_window": 500},
        "text-embedding-3-small": {"context_window": 100},
    }
}


def png(width, height, size=100):
    header = b"\x89PNG\r\n\x1a\n" + struct.pack(">I4sII", 13, b"IHDR", width, height)
    return "data:image/png;base64," + base64.b64encode(header + random.Random(1).randbytes(size)).decode()


def user(*parts):
    return [{"role": "user", "content": list(parts)}]


def tool(**properties):
    return [{"type": "function", "function": {"name": "f", "parameters": {"type": "object", "properties": properties}}}]


def assert_rejected(proxy, provider, reply):
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "context_length_exceeded")
    assert provider.requests == []
    call = proxy.booked(reply)
    assert (call.outcome, call.cost, call.prompt_tokens) == ("rejected", "0", None)
    return reply.json()["error"]["message"]


def test_base64_is_never_counted_as_text(proxy, provider):
    picture = {"type": "image_url", "image_url": {"url": png(1024, 1024, 1_425_000)}}
    reply = proxy.chat(messages=user({"type": "text", "text": "Hello"}, picture))
    assert (reply.status_code, proxy.booked(reply).counted_prompt_tokens) == (200, 8 + 765)


def test_a_picture_counts_though_its_bytes_are_few(proxy, provider):
    picture = {"type": "image_url", "image_url": {"url": png(1024, 1024, 10)}}
    assert_rejected(proxy, provider, proxy.chat("gpt-4o-small", user(picture)))


def test_text_beside_a_part_that_cannot_be_counted_is_still_checked(proxy, provider):
    audio = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}
    assert_rejected(proxy, provider, proxy.chat(messages=user({"type": "text", "text": " word" * 300_000}, audio)))


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": tool(**{f"field_{n}": {"type": "string", "description": "what goes in here"} for n in range(500)})},
        {"tools": tool(outer={"type": "array", "items": {"properties": {"x": {"description": " word" * 5000}}}})},
        {"tools": [{"type": "custom", "custom": {"name": "f", "description": " word" * 5000}}]},
        {"max_tokens": 4000},
        {"max_completion_tokens": 4000, "user": "\ud800"},
    ],
)
def test_tools_and_the_output_cap_count(proxy, provider, fields):
    assert "500 tokens" in assert_rejected(proxy, provider, proxy.chat("gpt-4o-small", **fields))


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": tool(things={"type": "array"}, odd=[1], worse={"enum": 5, "type": ["string", "null"]})},
        {"messages": "<|endoftext|> " * 40},
        {"messages": [None, {"role": 5, "content": {"a": 1}}], "tools": "none"},
    ],
)
def test_odd_requests_that_fit_are_forwarded(proxy, provider, fields):
    reply = proxy.chat("gpt-4o-small", padding=" " * 600, **fields)
    assert (reply.status_code, proxy.booked(reply).flags) == (200, ())


@pytest.mark.parametrize("model", ["gpt-4o-small", "prod"])
def test_the_limit_is_exact_for_a_model_whose_tokenizer_is_known(proxy, provider, model):
    message = assert_rejected(proxy, provider, proxy.chat(model, " word" * 393, max_tokens=101))
    assert "needs 501: 400 in the prompt and 101 kept for the answer" in message
    assert proxy.chat(model, " word" * 393, max_tokens=100).status_code == 200


def test_another_tokenizer_gets_a_margin(proxy, provider):
    assert_rejected(proxy, provider, proxy.chat("qwen3", " word" * 700))
    reply = proxy.chat("qwen3", " word" * 550)
    assert (reply.status_code, reply.headers["x-tallygate-context"]) == (200, "over")


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("responses", {"input": " word" * 600}),
        ("responses", {"input": [{"type": "function_call_output", "call_id": "c", "output": " word" * 600}]}),
        ("messages", {"system": [{"type": "text", "text": " word" * 600}], "messages": HELLO, "max_tokens": 1}),
        ("completions", {"prompt": list(range(501))}),
    ],
)
def test_every_dialect_is_checked(proxy, provider, path, fields):
    assert_rejected(proxy, provider, proxy.post(f"/v1/{path}", {"model": "gpt-4o-small"} | fields))


def test_embeddings_are_checked_input_by_input(proxy, provider):
    body = {"model": "text-embedding-3-small", "input": [" word" * 100, " word" * 101]}
    assert "101 in input 1" in assert_rejected(proxy, provider, proxy.post("/v1/embeddings", body))
    assert proxy.post("/v1/embeddings", body | {"input": [" word" * 100] * 5}).status_code == 200


def test_text_whose_bytes_fit_is_not_counted(proxy, provider):
    call = proxy.booked(proxy.chat())
    assert (call.context_window, call.counted_prompt_tokens) == (128_000, None)


def test_a_stream_ticks_on_while_a_million_tokens_are_counted(proxy, provider):
    provider.script = replies.chat_stream(*[step for _ in range(3000) for step in ("tick", 0.005)])
    ticks, checked = [], threading.Event()

    def listen():
        with proxy.open_stream() as reply:
            for _ in reply.iter_bytes():
                ticks.append(time.monotonic())
                if checked.is_set():
                    return

    listener = threading.Thread(target=listen)
    listener.start()
    eventually(lambda: ticks)
    words = random.Random(1).choices([" alpha", " qzxv", " 17", " beta"], k=1_000_000)
    # A tool's description is counted to its end.
    tools = [{"type": "function", "function": {"name": "f", "description": "".join(words)}}]
    call = proxy.booked(proxy.chat(tools=tools))
    checked.set()
    listener.join()
    assert call.outcome == "rejected" and call.counted_prompt_tokens > 1_000_000
    # Counted on the event loop, the one gap would be nearly the whole check.
    assert max(b - a for a, b in pairwise(ticks)) * 1000 < call.duration_ms * 0.7


def test_a_million_spaces_are_counted(proxy, provider):
    reply = proxy.chat(messages=" " * 1_000_000)
    assert reply.status_code == 200 and 7000 < proxy.booked(reply).counted_prompt_tokens < 9000


def test_warn_forwards_and_the_reserve_stands_in_for_a_cap(launch):
    proxy = launch(CONFIG | {"context": {"on_overflow": "Warn", "reserve_output": 495}})
    reply = proxy.chat("gpt-4o-small")
    assert (reply.status_code, reply.headers["x-tallygate-context"]) == (200, "over")
    assert "x-tallygate-context" not in proxy.chat("gpt-4o-small", max_tokens=10).headers


def test_without_a_vocabulary_the_proxy_serves_and_says_that_it_estimates(launch, provider, second_provider, tmp_path):
    # tiktoken's download is sent to a server of ours, which refuses it.
    second_provider.script = replies.error(403)
    env = {
        "TIKTOKEN_CACHE_DIR": str(tmp_path),
        "HTTPS_PROXY": second_provider.origin,
        "https_proxy": second_provider.origin,
    }
    proxy = launch(CONFIG, env)
    assert_rejected(proxy, provider, proxy.chat("gpt-4o-small", " word" * 5000))
    assert proxy.chat("gpt-4o-small", " " * 5000).status_code == 200
    provider.script = replies.chat("twelve bytes", usage=None)
    call = proxy.booked(proxy.chat())
    assert (call.usage_source, call.completion_tokens, call.flags) == ("estimated", 3, ("no_vocabulary",))
    assert "estimating" in proxy.http.get("/healthz").json()["vocabulary"]
    eventually(lambda: "estimating" in proxy.log)


@pytest.mark.parametrize(
    ("model", "size", "detail", "tokens"),
    [
        ("gpt-4o", (1024, 1024), "high", 765),
        ("gpt-4o", (2048, 4096), "", 1105),
        ("gpt-4o", (2048, 4096), "low", 85),
        ("gpt-5.4", (1024, 1024), "high", 1229),
        ("gpt-5.4", (2048, 2048), "high", 3000),
        ("claude-haiku-4-5", (280, 281), "", 110),
    ],
)
def test_image_formulas(model, size, detail, tokens):
    assert image_tokens(Image(png(*size), detail), model) == tokens
