"""Real clients, with only the base URL changed."""

import openai
import pytest

from tests.support import replies
from tests.support.process import HELLO

CONFIG = {"models": {"tiny": {"context_window": 50}}}


@pytest.fixture
def client(proxy, provider):
    return openai.OpenAI(base_url=proxy.url, api_key="sk-caller", max_retries=0)


@pytest.fixture
def claude(proxy, provider, anthropic):
    return anthropic.Anthropic(base_url=proxy.origin, api_key="sk-caller", max_retries=0)


def openai_chat(client, **options):
    reply = client.chat.completions.create(model="gpt-4o", messages=HELLO, **options)
    return "".join(c.choices[0].delta.content or "" for c in reply) if options else reply.choices[0].message.content


def openai_completions(client, **options):
    reply = client.completions.create(model="gpt-4o", prompt="Hello", **options)
    return "".join(c.choices[0].text for c in reply) if options else reply.choices[0].text


def openai_responses(client, stream=False):
    if not stream:
        return client.responses.create(model="gpt-4o", input="Hello").output_text
    with client.responses.stream(model="gpt-4o", input="Hello") as events:
        return events.get_final_response().output_text


def booked_by(proxy, act):
    before = len(proxy.calls())
    assert act() == "Hello there"
    call = proxy.calls(before + 1)[-1]
    assert (call.outcome, call.prompt_tokens, call.completion_tokens, call.cost) == ("ok", 1000, 500, "0.0075")
    return call


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("options", [{}, {"stream": True}])
@pytest.mark.parametrize("ask", [openai_chat, openai_completions, openai_responses])
def test_openai(proxy, provider, client, ask, options):
    call = booked_by(proxy, lambda: ask(client, **options))
    assert (f"openai_{call.api}", call.stream) == (ask.__name__, bool(options))
    assert provider.last.headers["authorization"] == "Bearer sk-caller"


@pytest.mark.parametrize("options", [{}, {"stream": True}])
def test_azure(proxy, provider, options):
    azure = openai.AzureOpenAI(azure_endpoint=proxy.origin, api_key="az-key", api_version="2024-10-21")
    booked_by(proxy, lambda: openai_chat(azure, **options))
    assert provider.last.target == "/v1/deployments/gpt-4o/chat/completions?api-version=2024-10-21"
    assert provider.last.headers["api-key"] == "az-key"


def test_anthropic(proxy, claude):
    request = {"model": "gpt-4o", "max_tokens": 600, "messages": HELLO}

    def streamed():
        with claude.messages.stream(**request) as events:
            return events.get_final_text()

    assert booked_by(proxy, lambda: claude.messages.create(**request).content[0].text).ttft_ms is None
    assert booked_by(proxy, streamed).ttft_ms is not None


def test_langchain(proxy, provider, langchain_openai):
    model = langchain_openai.ChatOpenAI(model="gpt-4o", base_url=proxy.url, api_key="sk-caller")
    booked_by(proxy, lambda: model.invoke("Hello").content)
    booked_by(proxy, lambda: "".join(piece.content for piece in model.stream("Hello")))


def test_embeddings_models_and_audio(proxy, provider, client):
    raw = client.embeddings.with_raw_response.create(model="text-embedding-3-small", input="Hello")
    assert raw.parse().data[0].embedding == [0.5, 0.25]
    assert (proxy.booked(raw).cost, raw.headers["x-tallygate-cost"]) == ("0.00000016", "0.00000016 USD")

    call = proxy.booked(client.models.with_raw_response.list())
    assert (call.api, call.cost, call.usage_source) == ("other", "0", "none")

    provider.script = replies.whole({"text": "heard", "usage": {"type": "duration", "seconds": 90}})
    sound = bytes(range(256)) * 8000
    raw = client.audio.transcriptions.with_raw_response.create(model="whisper-1", file=("a.wav", sound))
    assert raw.parse().text == "heard" and sound in provider.last.body
    assert (proxy.booked(raw).model, proxy.booked(raw).cost) == ("whisper-1", "0.009")


@pytest.mark.parametrize(("status", "name"), [(401, "Authentication"), (429, "RateLimit"), (500, "InternalServer")])
def test_the_providers_errors_are_raised_as_usual(
    proxy, provider, client, anthropic, claude, langchain_openai, status, name
):
    provider.script = replies.error(status, code="their_code", retry_after="7")
    with pytest.raises(getattr(openai, f"{name}Error")) as raised:
        openai_chat(client, stream=True)
    assert (raised.value.code, raised.value.response.headers["retry-after"]) == ("their_code", "7")
    call = proxy.booked(raised.value.response)
    assert (call.status, call.outcome, call.error_code, call.cost) == (status, "upstream_error", "their_code", "0")
    with pytest.raises(getattr(anthropic, f"{name}Error")):
        claude.messages.create(model="m", max_tokens=5, messages=HELLO)
    with pytest.raises(getattr(openai, f"{name}Error")):
        langchain_openai.ChatOpenAI(model="m", base_url=proxy.url, api_key="k", max_retries=0).invoke("Hello")


def test_the_proxys_own_errors_are_raised_as_usual(client, anthropic, claude):
    with pytest.raises(openai.BadRequestError) as raised:
        client.chat.completions.create(model="tiny", messages=HELLO, max_tokens=100)
    assert raised.value.code == "context_length_exceeded"
    with pytest.raises(anthropic.BadRequestError) as raised:
        claude.messages.create(model="tiny", messages=HELLO, max_tokens=100)
    assert (raised.value.body["type"], raised.value.body["error"]["type"]) == ("error", "invalid_request_error")
