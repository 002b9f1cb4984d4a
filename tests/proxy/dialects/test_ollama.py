"""Ollama's own API, through the real `ollama` package where it can send what is tested."""

import httpx2
import pytest

from tests.support import replies
from tests.support.native_replies import OLLAMA_USAGE, lines, ollama_body
from tests.support.process import HELLO


@pytest.fixture(scope="module")
def proxy(launch_shared, module_provider):
    return launch_shared(
        {
            "upstreams": {"ollama": {"base_url": module_provider.url, "provider": "local"}},
            "models": {"llama3": {"price": {"input": 2, "output": 4}}, "small": {"context_window": 200}},
            "evaluation": {"capture_rate": 1},
        }
    )


@pytest.fixture
def client(ollama, proxy, request):
    """Its calls are those of a session named after the test."""
    with ollama.Client(proxy.origin, headers={"x-tallygate-session": request.node.originalname}) as client:
        client.booked = lambda count=1: proxy.calls(count, session=request.node.originalname)
        yield client


def test_a_whole_chat_with_a_tool_call(proxy, provider, client):
    calls = [{"function": {"name": "look", "arguments": {"page": 1}}}]
    provider.script = replies.whole(ollama_body("", OLLAMA_USAGE | {"prompt_eval_cached_count": 9}, tool_calls=calls))
    answer = client.chat("llama3", [{"role": "system", "content": "Be kind"}, *HELLO])
    assert (answer.message.tool_calls[0].function.name, provider.last.path) == ("look", "/api/chat")
    [call] = client.booked()
    assert (call.api, call.stream, call.cost, call.cache_read_tokens, call.flags) == ("ollama", False, "0.004", 9, ())
    assert call.tool_names == ("look",) and call.prompt_hash


def test_a_chat_streams_unless_it_is_told_not_to(proxy, provider):
    thought, word = ollama_body("", done_reason=None, thinking="Hm."), ollama_body("Hi", done_reason=None)
    provider.script = lines(thought, 0.05, word, ollama_body(""))
    reply = proxy.post("/t/team=a/api/chat", {"model": "llama3", "messages": HELLO})
    assert reply.content == b"".join(step for step in provider.script.body if isinstance(step, bytes))
    call = proxy.booked(reply)
    assert (call.stream, call.outcome, call.cost, call.tags) == (True, "ok", "0.004", {"team": "a"})
    assert call.ttft_ms < call.duration_ms and proxy.transcript(reply).answer == "Hi"


def test_generate_and_embed(proxy, provider, client):
    last = {"model": "llama3", "response": "", "done": True, "context": [1, 2, 3], **OLLAMA_USAGE}
    provider.script = [
        lines({"model": "llama3", "response": "Hi", "done": False}, last),
        replies.whole({"model": "llama3", "embeddings": [[0.5]], "prompt_eval_count": 1000}),
        replies.whole({"embedding": [0.5]}),
    ]
    assert [piece.response for piece in client.generate("llama3", "Hello", stream=True)] == ["Hi", ""]
    client.embed("llama3", ["Hello"])
    client.embeddings("llama3", "Hello")
    generated, embedded, uncounted = client.booked(3)
    assert (generated.cost, generated.native_usage, generated.flags) == ("0.004", OLLAMA_USAGE, ())
    assert (embedded.cost, uncounted.usage_source, uncounted.prompt_tokens) == ("0.002", "estimated", 1)


def test_loading_and_managing_models_is_free_and_keeps_no_text(proxy, provider, client):
    provider.script = [
        replies.whole(ollama_body("", {}, "load")),
        replies.whole({"models": []}),
        lines({"status": "pulling", "total": 9}, {"status": "success"}),
    ]
    client.chat("llama3", [])
    assert client.list().models == [] and len(list(client.pull("llama3", stream=True))) == 2
    calls = client.booked(3)
    assert [(call.outcome, call.cost, call.total_tokens) for call in calls] == [("ok", "0", None)] * 3
    assert proxy.transcript(calls[0].id) is None


def test_an_error_in_a_stream_and_one_of_ours(ollama, provider, client):
    provider.script = lines(ollama_body("Hi", done_reason=None), {"error": "the runner stopped"})
    with pytest.raises(ollama.ResponseError, match="the runner stopped"):
        list(client.chat("llama3", HELLO, stream=True))
    with pytest.raises(ollama.ResponseError, match=r"^The maximum context length of small is 200"):
        client.generate("small", "word " * 500)
    failed, refused = client.booked(2)
    assert (failed.outcome, failed.usage_source) == ("upstream_error", "estimated")
    assert (failed.error_message, refused.error_code) == ("the runner stopped", "context_length_exceeded")


def test_a_stream_that_ends_early_is_broken_off(proxy, provider):
    provider.script = lines(ollama_body("Hi", done_reason=None))
    with proxy.open_stream("/api/chat", model="llama3") as reply, pytest.raises(httpx2.RemoteProtocolError):
        reply.read()
    assert proxy.booked(reply).error_code == "incomplete_stream"


def test_a_count_that_has_no_rule_is_flagged(proxy, provider):
    provider.script = replies.whole(ollama_body(usage=OLLAMA_USAGE | {"draft_count": 7}))
    call = proxy.booked(proxy.post("/api/chat", {"model": "llama3", "messages": HELLO, "stream": False}))
    assert (call.left_out, call.flags) == ({"draft_count": 7}, ("price_incomplete",))


@pytest.mark.parametrize(
    ("model", "words", "options", "counted", "flags"),
    [
        ("llama3", 400, {"num_ctx": 256}, 23, {"context_over", "prompt_truncated"}),  # messages were dropped
        ("llama3", 220, {"num_ctx": 256}, 256, {"prompt_truncated"}),  # tokens were cut
        ("llama3", 220, {"num_ctx": 256}, 255, set()),
        ("llama3", 6000, {}, 4096, {"prompt_truncated"}),
        ("llama3", 6000, {}, 4097, set()),
        ("llama3", 6000, {}, 50, {"prompt_truncated"}),
        ("small", 400, {"num_ctx": 8192}, 410, set()),  # the request's window outranks the config's
        ("small", 100, {"num_predict": 500}, 110, {"context_over"}),  # the answer just ends at the window
    ],
)
def test_a_prompt_that_was_cut_is_flagged(proxy, provider, model, words, options, counted, flags):
    provider.script = replies.whole(ollama_body(usage=OLLAMA_USAGE | {"prompt_eval_count": counted}))
    messages = [{"role": "user", "content": "word " * words}]
    reply = proxy.post("/api/chat", {"model": model, "messages": messages, "options": options, "stream": False})
    assert (reply.status_code, set(proxy.booked(reply).flags)) == (200, flags)
