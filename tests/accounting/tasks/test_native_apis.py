"""A long run that loops, in each API that is not OpenAI's."""

import secrets

import pytest

from tests.support import replies

pytestmark = pytest.mark.no_sql
CLAUDE = "/model/anthropic.claude-3-haiku-20240307-v1:0"


def gemini(word):
    turn = {"role": "model", "parts": [{"functionCall": {"name": "look", "args": {"word": word}}}]}
    result = {"role": "user", "parts": [{"functionResponse": {"name": "look", "response": {"output": "none"}}}]}
    return {"candidates": [{"content": turn, "finishReason": "STOP"}]}, turn, result


def ollama(word):
    turn = {"role": "assistant", "tool_calls": [{"function": {"name": "look", "arguments": {"word": word}}}]}
    return {"message": turn, "done": True}, turn, {"role": "tool", "content": "none"}


def converse(word):
    use = {"toolUseId": f"tooluse_{secrets.token_hex(11)}", "name": "look", "input": {"word": word}}
    turn = {"role": "assistant", "content": [{"toolUse": use}]}
    result = {"toolResult": {"toolUseId": use["toolUseId"], "content": [{"text": "none"}]}}
    return {"output": {"message": turn}, "stopReason": "tool_use"}, turn, {"role": "user", "content": [result]}


def anthropic(word):
    use = {"type": "tool_use", "id": f"toolu_{secrets.token_hex(12)}", "name": "look", "input": {"word": word}}
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": use["id"], "content": "none"}]}
    return replies.message_body(content=[use]), {"role": "assistant", "content": [use]}, result


@pytest.fixture(scope="module")
def proxy(launch_shared, module_provider):
    names = ("google", "local", "aws")
    return launch_shared(
        {"upstreams": {name: {"base_url": module_provider.origin, "provider": name} for name in names}}
    )


@pytest.mark.parametrize(
    ("path", "step", "opening"),
    [
        ("/to/google/v1beta/models/gemini-2.5-flash:generateContent", gemini, {"parts": [{"text": "Go."}]}),
        ("/to/local/api/chat", ollama, {"content": "Go."}),
        (f"/to/aws{CLAUDE}/converse", converse, {"content": [{"text": "Go."}]}),
        (f"/to/aws{CLAUDE}/invoke", anthropic, {"content": "Go."}),
    ],
)
def test_a_run_is_one_task_and_its_loop_is_seen(proxy, provider, path, step, opening):
    turns, sent = [{"role": "user", **opening}], []
    body = {
        "model": "m",
        "stream": False,
        "anthropic_version": "1",
        "contents" if step is gemini else "messages": turns,
    }
    for word in "abcdefggg.":
        reply, *more = step(word)
        provider.script = replies.whole(reply)
        sent.append(proxy.post(path, body))
        turns += more
    calls = [proxy.booked(reply) for reply in sent]
    assert [(call.task, "loop" in call.flags) for call in calls] == [(calls[0].id, False)] * 9 + [(calls[0].id, True)]


def test_ollamas_context_is_followed(proxy, provider):
    def generate(given, returned):
        provider.script = replies.whole({"response": "Yes.", "done": True, "context": returned})
        body = {"model": "m", "stream": False, "prompt": "Go.", "context": given}
        return proxy.booked(proxy.post("/to/local/api/generate", body)).task

    assert generate([], [1, 2]) == generate([1, 2], [1, 2, 3]) != generate([9], [9, 9])
