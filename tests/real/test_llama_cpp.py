import re

import httpx2
import openai
import pytest

pytestmark = pytest.mark.real
QUESTION = "Name one river in Europe."
MESSAGES = [{"role": "user", "content": QUESTION}]


@pytest.fixture(scope="module")
def proxy(launch_shared, llama):
    return launch_shared({"upstreams": {"main": {"base_url": f"{llama}/v1", "provider": "local"}}})


def servers_own_counts(llama):
    """Prompt tokens that it had to evaluate, and tokens that it generated, from its own metrics."""
    text = httpx2.get(f"{llama}/metrics").text
    names = ("prompt_tokens_total", "tokens_predicted_total")
    return [int(re.search(rf"^llamacpp:{name} (\d+)", text, re.MULTILINE)[1]) for name in names]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_the_ledgers_tokens_equal_the_servers_own(proxy, llama, anthropic, api, stream):
    client = openai.OpenAI(base_url=proxy.url, api_key="none", max_retries=0)
    claude = anthropic.Anthropic(base_url=proxy.origin, api_key="none", max_retries=0)
    create, fields = {
        "chat": (client.chat.completions.with_raw_response.create, {"messages": MESSAGES, "max_tokens": 16}),
        "responses": (client.responses.with_raw_response.create, {"input": QUESTION, "max_output_tokens": 16}),
        "messages": (claude.messages.with_raw_response.create, {"messages": MESSAGES, "max_tokens": 16}),
    }[api]
    before = servers_own_counts(llama)
    raw = create(model="small", stream=stream, **fields)
    assert list(raw.parse())
    evaluated, generated = (now - then for now, then in zip(servers_own_counts(llama), before, strict=True))
    call = proxy.booked(raw)
    assert (call.api, call.outcome, call.usage_source, call.cost, call.flags) == (api, "ok", "reported", "0", ())
    assert (call.prompt_tokens - (call.cache_read_tokens or 0), call.completion_tokens) == (evaluated, generated)
    assert generated > 0 and (call.ttft_ms is not None) == stream


def test_calls_in_quick_succession_meet_no_dead_connection(proxy):
    replies = [proxy.chat("small", MESSAGES, max_tokens=1, stream=n % 3 == 0) for n in range(120)]
    assert {reply.status_code for reply in replies} == {200}
