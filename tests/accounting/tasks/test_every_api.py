"""Agents on the APIs that have forms of their own. Each history is written by the API's real client."""

import json
import secrets
from contextlib import closing

import pytest
from websockets.sync.client import connect

from tests.support import bedrock_replies, native_replies, replies, socket_provider

CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
OPENING = "See to the build."


class Gemini:
    """Newer models give each tool call an id, which apps that rebuild the call leave out."""

    gives_ids = keeps_ids = False

    def __init__(self, request, proxy):
        options = {"base_url": proxy.origin}
        self._client = request.getfixturevalue("genai").Client(api_key="unused", http_options=options)
        self._history = [native_replies.said(OPENING)]

    def reply(self, arguments):
        call = {"name": "look", "args": arguments} | ({"id": secrets.token_hex(8)} if self.gives_ids else {})
        part = {"functionCall": call, "thoughtSignature": "c2ln"} if arguments else "Done."
        return replies.whole(native_replies.gemini_body({"text": "Hm.", "thought": True}, part))

    def step(self, result):
        answer = self._client.models.generate_content(model="gemini-2.5-flash", contents=self._history)
        for call in answer.function_calls or ():
            call.id = call.id if self.keeps_ids else None
            response = {"function_response": {"id": call.id, "name": call.name, "response": {"output": result}}}
            self._history += [answer.candidates[0].content, {"role": "user", "parts": [response]}]


class GeminiWithIds(Gemini):
    gives_ids = keeps_ids = True


class GeminiWithIdsDropped(Gemini):
    gives_ids = True


class Ollama:
    """The server gives each tool call an id, and its Python client drops it."""

    def __init__(self, request, proxy):
        self._client = request.getfixturevalue("ollama").Client(proxy.origin)
        self._history = [{"role": "user", "content": OPENING}]

    def reply(self, arguments):
        call = {"id": f"call_7{secrets.token_hex(4)}", "function": {"name": "look", "arguments": arguments}}
        said = native_replies.ollama_body("", done_reason=None, tool_calls=[call] if arguments else [])
        return native_replies.lines(said, native_replies.ollama_body("" if arguments else "Done."))

    def step(self, result):
        first, _ = self._client.chat("llama3", self._history, stream=True)
        self._history += [first.message, {"role": "tool", "tool_name": "look", "content": result}]


class Converse:
    def __init__(self, request, proxy):
        keys = {"aws_access_key_id": "AKIDCALLER", "aws_secret_access_key": "unused"}
        boto3 = request.getfixturevalue("boto3")
        self._client = boto3.client("bedrock-runtime", "us-east-1", endpoint_url=proxy.origin, **keys)
        self._history = [bedrock_replies.said(OPENING)]

    def reply(self, arguments):
        use = {"toolUseId": f"tooluse_{secrets.token_hex(11)}", "name": "look", "input": arguments}
        return replies.whole(bedrock_replies.converse_body({"toolUse": use} if arguments else {"text": "Done."}))

    def step(self, result):
        said = self._client.converse(modelId=CLAUDE, messages=self._history)["output"]["message"]
        if use := said["content"][0].get("toolUse"):
            block = {"toolResult": {"toolUseId": use["toolUseId"], "content": [{"json": {"state": result}}]}}
            self._history += [said, {"role": "user", "content": [block]}]


class InvokedClaude(Converse):
    def __init__(self, request, proxy):
        super().__init__(request, proxy)
        self._history = [{"role": "user", "content": OPENING}]

    def reply(self, arguments):
        use = {"type": "tool_use", "id": f"toolu_{secrets.token_hex(11)}", "name": "look", "input": arguments}
        return replies.whole(replies.message_body(content=[use]) if arguments else replies.message_body("Done."))

    def step(self, result):
        body = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 99, "messages": self._history}
        [block] = json.load(self._client.invoke_model(modelId=CLAUDE, body=json.dumps(body))["body"])["content"]
        answer = {"type": "tool_result", "tool_use_id": block.get("id"), "content": result}
        self._history += [{"role": "assistant", "content": [block]}, {"role": "user", "content": [answer]}]


@pytest.fixture(scope="module")
def proxy(launch_shared, module_provider):
    held = {"AWS_ACCESS_KEY_ID": "AKIDHELD", "AWS_SECRET_ACCESS_KEY": "held-secret"}
    upstreams = {name: {"base_url": module_provider.origin, "provider": name} for name in ("google", "aws", "local")}
    upstreams["google"]["models"], upstreams["aws"]["models"] = "gemini-*", "us.*"
    return launch_shared({"upstreams": upstreams}, held)


def places_of_loops(calls):
    return [place for place, call in enumerate(calls) if "loop" in call.flags]


@pytest.mark.parametrize("agent", [Gemini, GeminiWithIds, GeminiWithIdsDropped, Ollama, Converse, InvokedClaude])
def test_two_long_runs_with_one_opening_are_two_tasks_and_only_the_stuck_one_loops(agent, request, proxy, provider):
    before = len(proxy.calls())
    stuck, polling = agent(request, proxy), agent(request, proxy)
    for step in range(10):
        is_last = step == 9
        provider.script = stuck.reply(None if is_last else {"at": agent.__name__, "page": min(step, 5)})
        stuck.step("nothing")
        provider.script = polling.reply(None if is_last else {"job": agent.__name__})
        polling.step(f"{step}0%")
    calls = proxy.calls(before + 20)[before:]
    assert [call.task for call in calls] == [calls[0].id, calls[1].id] * 10
    assert (places_of_loops(calls[::2]), places_of_loops(calls[1::2])) == ([8, 9], [])


def test_ollamas_context_carries_a_task_on(proxy, provider, ollama):
    before = len(proxy.calls())
    client, contexts = ollama.Client(proxy.origin), [None, None]
    for step in range(6):
        longer = [*(contexts[step % 2] or [step]), *range(300)]
        provider.script = replies.whole(
            native_replies.ollama_body("", response="Yes.", message=None) | {"context": longer}
        )
        contexts[step % 2] = client.generate("llama3", "Go on.", context=contexts[step % 2]).context
    calls = proxy.calls(before + 6)[before:]
    assert [call.task for call in calls] == [calls[0].id, calls[1].id] * 3


@pytest.fixture
def sockets(launch):
    with closing(socket_provider.SocketProvider()) as far:
        yield launch({"upstreams": {"main": {"base_url": far.url, "provider": "openai"}}}), far


def look(call_id):
    return {"type": "function_call", "call_id": call_id, "name": "look", "arguments": "{}"}


def found(call_id, result):
    return {"type": "function_call_output", "call_id": call_id, "output": result}


def test_responses_on_one_websocket_are_a_task_for_each_chain(sockets):
    proxy, provider = sockets
    with connect(f"ws://127.0.0.1:{proxy.port}/v1/responses", proxy=None) as app:
        far = provider.next()
        for step in range(5):
            for run, result in (("stuck", "nothing"), ("polling", f"{step}0%")):
                request = {"type": "response.create", "model": "gpt-4o", "store": False, "input": OPENING}
                if step:
                    last = f"{run}_{step - 1}"
                    request |= {"previous_response_id": f"resp_{last}", "input": [found(f"call_{last}", result)]}
                app.send(json.dumps(request))
                far.hear()
                response = replies.response_body(id=f"resp_{run}_{step}", output=[look(f"call_{run}_{step}")])
                far.say(socket_provider.begun(response["id"]), {"type": "response.completed", "response": response})
                app.recv(15), app.recv(15)
    calls = proxy.calls(10)
    assert [call.task for call in calls] == [calls[0].id, calls[1].id] * 5
    assert (places_of_loops(calls[::2]), places_of_loops(calls[1::2])) == ([3, 4], [])


def test_a_voice_session_is_one_task(sockets):
    proxy, provider = sockets
    with connect(f"ws://127.0.0.1:{proxy.port}/v1/realtime?model=gpt-realtime", proxy=None) as app:
        far = provider.next()
        far.say(socket_provider.session())
        app.recv(15)
        for step in range(3):
            far.say(socket_provider.begun(f"r{step}"), socket_provider.spoken(f"r{step}"))
            app.recv(15), app.recv(15)
    proxy.calls(3)
    assert [(task["task"], task["calls"]) for task in proxy.json("tasks")] == [("sess_1", 3)]
