import gzip
import time
import zlib

import httpx2
import openai
import pytest

from tests.support import replies
from tests.support.process import HELLO, eventually
from tests.support.replies import CUT, DONE, Reply, chunk, stream, usage_chunk


@pytest.fixture(scope="module")
def proxy(launch_shared, module_provider):
    upstream = {"base_url": module_provider.url, "provider": "openai"}
    upstreams = {"main": upstream, "hasty": upstream | {"timeouts": {"idle": 0.6, "first_byte": 0.6}}}
    evaluation = {"evaluators": ["tests.support.evaluators:Echo"], "sample_rate": 1}
    return launch_shared({"upstreams": upstreams, "evaluation": evaluation})


def sent(reply):
    return b"".join(step for step in reply.body if isinstance(step, bytes))


def test_running_usage_is_not_summed_and_its_chunks_are_not_withheld(proxy, provider):
    counts = [{"prompt_tokens": 100, "completion_tokens": n} for n in (1, 2, 3)]
    provider.script = stream(*(chunk("a", usage=usage) for usage in counts), DONE)
    reply = proxy.chat(stream=True)
    assert reply.content == sent(provider.script)
    call = proxy.booked(reply)
    assert (call.prompt_tokens, call.completion_tokens, call.usage_source) == (100, 3, "reported")


def test_a_client_that_leaves_closes_the_upstream_and_gets_an_estimate(proxy, provider):
    provider.script = replies.chat_stream(*[step for _ in range(100) for step in (" word", 0.1)])
    with proxy.open_stream() as reply:
        for _ in zip(range(10), reply.iter_lines(), strict=False):
            pass
    eventually(lambda: provider.last.was_abandoned)
    call = proxy.booked(reply)
    assert (call.outcome, call.usage_source, call.prompt_tokens) == ("client_abort", "estimated", 8)
    assert 4 <= call.completion_tokens < 50 and call.ttft_ms is not None and call.cost is not None
    assert proxy.transcript(reply) is None


def test_a_client_that_leaves_at_the_finish_reason_still_gets_exact_books(proxy, provider):
    provider.script = stream(chunk("Hi"), chunk(finish="stop"), 0.3, usage_chunk(), DONE)
    with proxy.open_stream() as reply:
        assert any('"stop"' in line for line in reply.iter_lines())
    assert (proxy.booked(reply).outcome, proxy.booked(reply).cost) == ("ok", "0.0075")


def test_an_abandoned_anthropic_stream_keeps_its_reported_prompt(proxy, provider):
    provider.script = stream(*replies.message_stream().body[:4], 10)
    with proxy.open_stream("/v1/messages") as reply:
        assert any("there" in line for line in reply.iter_lines())
    call = proxy.booked(reply)
    assert (call.prompt_tokens, call.completion_tokens, call.usage_source) == (1000, 2, "estimated")


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ([0.05, CUT], "upstream_disconnected"),
        ([], "incomplete_stream"),
        ([replies.event({"error": {"message": "overloaded", "code": "busy"}})], "busy"),
        ([b'event: error\ndata: {"error": {"message": "no", "code": 503}}\n\n'], "503"),
        ([b'error: {"code": "oom"}\n'], "oom"),
    ],
)
def test_a_broken_stream_makes_the_sdk_raise_and_is_not_judged(proxy, provider, ending, code):
    provider.script = stream(chunk("one"), chunk(" two"), *ending)
    client = openai.OpenAI(base_url=proxy.url, api_key="k")
    events, got = client.chat.completions.create(model="gpt-4o", messages=HELLO, stream=True), []
    with pytest.raises((openai.APIError, httpx2.RemoteProtocolError)):
        got.extend(event.choices[0].delta.content for event in events)
    call = proxy.booked(events.response)
    assert got == ["one", " two"] and len(provider.requests) == 1
    assert (call.outcome, call.error_code, call.completion_tokens) == ("upstream_error", code, 2)
    assert proxy.transcript(call.id) is None


def test_a_finish_reason_is_ending_enough(proxy, provider):
    provider.script = stream(chunk("one"), chunk(finish="stop"))
    reply = proxy.chat(stream=True)
    assert reply.content == sent(provider.script)
    assert (proxy.booked(reply).outcome, proxy.booked(reply).usage_source) == ("ok", "estimated")


@pytest.mark.parametrize(("closing", "outcome"), [("incomplete", "ok"), ("failed", "upstream_error")])
def test_each_closing_event_of_responses(proxy, provider, closing, outcome):
    provider.script = replies.response_stream(closing)
    reply = proxy.post("/v1/responses", {"model": "gpt-4o", "input": "Hello", "stream": True})
    assert reply.content == sent(provider.script) and "stream_options" not in provider.last.json
    assert (proxy.booked(reply).outcome, proxy.booked(reply).cost) == (outcome, "0.0075")


@pytest.mark.parametrize(
    "options", [None, {"include_usage": False}, {"include_obfuscation": False}, {"include_usage": True}]
)
def test_the_usage_chunk_reaches_only_a_client_that_asked(proxy, provider, options):
    reply = proxy.chat(stream=True, **({"stream_options": options} if options else {}))
    assert provider.last.json["stream_options"] == (options or {}) | {"include_usage": True}
    asked = options == {"include_usage": True}
    assert reply.content == sent(replies.chat_stream(usage=replies.USAGE if asked else None))
    assert proxy.booked(reply).total_tokens == 1500


@pytest.mark.parametrize("status", [400, 422])
def test_a_refused_usage_option_is_dropped_and_remembered(proxy, provider, status):
    refusal = replies.error(status, "Extra inputs are not permitted")
    provider.script = lambda seen: refusal if "stream_options" in seen.json else replies.usual(seen)
    first, second = (proxy.chat(f"strict-{status}", stream=True) for _ in range(2))
    assert (first.status_code, second.status_code) == (200, 200)
    assert ["stream_options" in seen.json for seen in provider.requests] == [True, False, False]
    assert (proxy.booked(first).status, proxy.booked(first).usage_source) == (200, "estimated")


def test_any_other_refusal_is_not_sent_again(proxy, provider):
    provider.script = replies.error(400, "temperature is too high")
    assert proxy.chat(stream=True).content == provider.script.body
    assert len(provider.requests) == 1


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_text_cut_at_every_byte_reaches_the_client_and_the_judge(proxy, provider, line_end):
    data = (chunk("你好🌍", finish="stop") + DONE).replace(b"\n", line_end)
    provider.script = stream(*(step for byte in data for step in (bytes([byte]), 0.001)))
    reply = proxy.chat(stream=True)
    assert reply.content == data
    assert proxy.scores(reply)["echo"].feedback == "你好🌍"


def test_comments_are_passed_on_reset_the_idle_timer_and_are_no_first_token(proxy, provider):
    provider.script = stream(*[b": keep-alive\n\n", 0.15] * 8, chunk("Hi", finish="stop"), DONE)
    reply = proxy.post("/to/hasty/v1/chat/completions", {"model": "gpt-4o", "messages": HELLO, "stream": True})
    assert reply.content == sent(provider.script)
    assert proxy.booked(reply).ttft_ms >= 1200


@pytest.mark.parametrize("reply", [replies.chat(), replies.error(429)])
def test_a_gzipped_reply(proxy, provider, reply):
    provider.script = Reply(gzip.compress(reply.body), reply.status, reply.headers | {"Content-Encoding": "gzip"})
    got = proxy.chat()
    assert (got.status_code, got.content) == (reply.status, reply.body)
    assert proxy.booked(got).cost == ("0.0075" if reply.status == 200 else "0")


def test_a_gzip_stream_comes_event_by_event(proxy, provider):
    packer, events = zlib.compressobj(wbits=31), [chunk("Hi", finish="stop"), usage_chunk(), DONE]
    first, *rest = [packer.compress(event) + packer.flush(zlib.Z_SYNC_FLUSH) for event in events]
    headers = {"Content-Type": "text/event-stream", "Content-Encoding": "gzip"}
    provider.script = Reply([first, 1, *rest, packer.flush()], headers=headers)
    with proxy.open_stream() as reply:
        pieces = reply.iter_bytes()
        assert (next(pieces), provider.last.sent) == (events[0], len(first))
        assert b"".join(pieces) == DONE
    assert proxy.booked(reply).total_tokens == 1500


def test_a_two_megabyte_line_in_small_pieces(proxy, provider):
    data = chunk("x" * 2_000_000, finish="stop", usage=replies.USAGE) + DONE
    provider.script = stream(*(step for at in range(0, len(data), 4096) for step in (data[at : at + 4096], 0)))
    reply = proxy.chat(stream=True)
    assert reply.content == data and proxy.booked(reply).total_tokens == 1500


def test_first_token_is_the_first_real_output(proxy, provider):
    role, reasoning = chunk(delta={"role": "assistant", "content": ""}), chunk(delta={"reasoning_content": "Hm"})
    provider.script = stream(0.05, role, 0.25, reasoning, 0.5, chunk("Hi"), 0.2, chunk(finish="stop"), DONE)
    started = time.monotonic()
    with proxy.open_stream() as reply:
        arrivals = [(time.monotonic() - started) * 1000 for line in reply.iter_lines() if line]
    call = proxy.booked(reply)
    assert 300 <= call.ttft_ms <= arrivals[1] and 1000 <= call.duration_ms <= arrivals[-1]
    assert call.started_at < call.first_token_at < call.completed_at


def test_streamed_tool_calls_are_counted_and_joined(proxy, provider):
    def piece(index, **function):
        return chunk(delta={"tool_calls": [{"index": index, "id": function.get("name"), "function": function}]})

    pieces = [
        piece(0, name="find", arguments='{"q'),
        piece(0, arguments='":1}'),
        piece(1, name="open"),
        piece(1, name="shut"),
    ]
    provider.script = stream(*pieces, chunk(finish="tool_calls"), DONE)
    reply = proxy.chat(stream=True)
    assert (proxy.booked(reply).tool_calls, proxy.booked(reply).tool_names) == (3, ("find", "open", "shut"))
    assert proxy.transcript(reply).tool_calls[0].arguments == '{"q":1}'


@pytest.mark.parametrize("content_type", ["text/plain", "application/json"])
def test_the_first_bytes_outrank_a_wrong_content_type(proxy, provider, content_type):
    headers = {"Content-Type": content_type}
    provider.script = [Reply(replies.chat().body, headers=headers), Reply(replies.chat_stream().body, headers=headers)]
    for expected in (replies.chat().body, sent(replies.chat_stream(usage=None))):
        reply = proxy.chat(stream=True)
        assert (reply.content, proxy.booked(reply).outcome, proxy.booked(reply).cost) == (expected, "ok", "0.0075")


def test_half_a_character_loses_no_usage(proxy, provider):
    provider.script = stream(chunk("你", finish="stop", usage=replies.USAGE).replace("你".encode(), b"\xe4\xbd"))
    reply = proxy.chat(stream=True)
    assert (reply.content, proxy.booked(reply).cost) == (sent(provider.script), "0.0075")


def test_late_zeros_do_not_replace_real_counts(proxy, provider):
    zeros = usage_chunk({"prompt_tokens": 0, "completion_tokens": 0})
    anthropic = [step.replace(b'"input_tokens": null', b'"input_tokens": 0') for step in replies.message_stream().body]
    provider.script = [stream(chunk("Hi", finish="stop", usage=replies.USAGE), zeros, DONE), stream(*anthropic)]
    for path in ("/v1/chat/completions", "/v1/messages"):
        assert proxy.booked(proxy.post(path, {"model": "gpt-4o", "stream": True})).cost == "0.0075"


@pytest.mark.parametrize(
    ("error", "is_sent_again"),
    [
        ({"error": {"message": "Unknown parameter: 'foo'.", "param": "foo"}}, False),
        ({"error": {"message": "Unknown parameter: 'bar'"}}, False),
        ({"error": {"message": "Unrecognized request argument supplied: bar"}}, False),
        ({"error": {"message": "unknown field foo in the request"}}, False),
        ({"error": {"message": "Unknown parameter: 'stream_options.pace'."}}, False),
        ({"detail": [{"type": "extra_forbidden", "loc": ["body", "bar"], "msg": "Extra inputs"}]}, False),
        ({"detail": [{"type": "missing", "loc": ["body", "x"], "input": {"stream_options": {}}}]}, False),
        ({"message": "[{'type': 'missing', 'input': {'stream_options': {'include_usage': True}}}]"}, False),
        ({"error": {"message": "Unknown parameter: 'stream_options'.", "param": "stream_options"}}, True),
        ({"detail": [{"type": "extra_forbidden", "loc": ["body", "stream_options"], "input": {}}]}, True),
        ({"error": "Extra parameters ['stream_options'] are not allowed"}, True),
        ({"message": "Additional properties are not allowed"}, True),
    ],
)
def test_a_stream_is_sent_again_only_if_our_option_was_refused(proxy, provider, error, is_sent_again):
    provider.script = replies.whole(error, 400)
    reply = proxy.chat(stream=True, foo=1, stream_options={"pace": 1})
    assert (reply.content, len(provider.requests)) == (provider.script.body, 1 + is_sent_again)


def choice(index, finish=None, **fields):
    return chunk(
        choices=[{"index": index, "delta": {"content": "Hi"}, "text": "Hi", "finish_reason": finish}], **fields
    )


@pytest.mark.parametrize(
    ("path", "fields", "steps"),
    [
        ("chat/completions", {"n": 2}, [choice(0), choice(1), choice(0, "stop")]),
        ("chat/completions", {"n": 2}, [choice(0), choice(0, "stop", usage=replies.USAGE)]),
        ("chat/completions", {}, [choice(0), choice(1, "stop")]),
        ("completions", {"prompt": ["a", "b"]}, [choice(0, "stop")]),
    ],
)
def test_a_stream_is_not_whole_until_every_choice_has_finished(proxy, provider, path, fields, steps):
    provider.script = stream(*steps)
    with proxy.open_stream(f"/v1/{path}", **fields) as reply, pytest.raises(httpx2.RemoteProtocolError):
        reply.read()
    call = proxy.booked(reply)
    assert (call.outcome, call.error_code, call.usage_source) == ("upstream_error", "incomplete_stream", "estimated")


def test_a_client_that_leaves_after_one_choice_of_two_has_aborted(proxy, provider):
    provider.script = stream(choice(0, "stop", usage=replies.USAGE), 10)
    with proxy.open_stream(n=2) as reply:
        assert any('"stop"' in line for line in reply.iter_lines())
    assert proxy.booked(reply).outcome == "client_abort"
    provider.script = stream(choice(0, "stop"), choice(1, "stop"))
    assert proxy.booked(proxy.chat(stream=True, n=2)).outcome == "ok"
