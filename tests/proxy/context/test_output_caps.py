"""A prompt that fits, with an output cap that does not, is refused only where the provider would refuse it."""

import pytest

from tests.support.process import HELLO, eventually

WORDS = " word" * 100
MODELS = {"*": {"context_window": 500}}


@pytest.fixture(scope="module")
def proxy(launch_shared, module_provider, second_provider):
    second_provider.models = {"data": [{"id": "served", "owned_by": "llamacpp", "meta": {"n_ctx": 500}}]}
    upstreams = {
        "main": {"base_url": module_provider.url, "provider": "anthropic"},
        "router": {"base_url": module_provider.url, "provider": "openrouter"},
        "llama": {"base_url": second_provider.url, "provider": "local"},
    }
    return launch_shared({"upstreams": upstreams, "models": MODELS})


@pytest.mark.parametrize(
    ("model", "status"),
    [
        ("claude-sonnet-4-5-20250929", 200),
        ("us.anthropic.claude-opus-5", 200),
        ("gemini-2.5-pro", 200),
        ("claude-sonnet-4-20250514", 400),
        ("claude-3-7-sonnet-latest", 400),
        ("gpt-4o", 400),
    ],
)
@pytest.mark.parametrize("path", ["/v1/messages", "/v1/chat/completions"])
def test_by_model(proxy, provider, path, model, status):
    body = {"model": model, "messages": HELLO, "max_tokens": 4000}
    assert proxy.post(path, body).status_code == status
    assert [request.json for request in provider.requests] == ([body] if status == 200 else [])


def test_a_prompt_that_is_too_long_alone_is_still_refused(proxy, provider):
    message = proxy.chat("claude-opus-5", WORDS * 8, max_tokens=4000).json()["error"]["message"]
    assert "in the prompt. Tallygate did not forward it; shorten the prompt." in message


def test_llama_cpp_is_known_by_its_model_list(proxy):
    body = {"model": "served", "messages": HELLO, "max_tokens": 4000}
    assert eventually(lambda: proxy.post("/to/llama/v1/chat/completions", body).status_code == 200)


@pytest.mark.parametrize(("plugin", "status"), [(None, 200), ({}, 200), ({"enabled": False}, 400)])
def test_openrouter_shortens_prompts_itself(proxy, provider, plugin, status):
    body = {"model": "claude-opus-5", "messages": HELLO, "max_tokens": 4000}
    if plugin is not None:
        body["plugins"] = [{"id": "context-compression"} | plugin]
    assert proxy.post("/to/router/v1/chat/completions", body).status_code == status


def test_trimming_leaves_room_for_the_answer_where_it_can(launch, provider):
    proxy = launch({"models": MODELS, "context": {"on_overflow": "trim"}})
    messages = [{"role": role, "content": WORDS} for role in ["user", "assistant"] * 3 + ["user"]]
    for cap, kept in ((300, 1), (4000, 3)):
        assert proxy.chat("claude-opus-5", messages, max_tokens=cap).status_code == 200
        assert provider.last.json["messages"] == messages[-kept:]
