import json
import signal
from contextlib import closing, contextmanager

import openai
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.support.process import eventually
from tests.support.socket_provider import (
    VOICE_USAGE,
    SocketProvider,
    begun,
    completed,
    session,
    sound,
    spoken,
    transcribed,
    words,
)

VOICE = "/v1/realtime?model=gpt-realtime"
CREATE = {"type": "response.create", "model": "gpt-4o", "input": "Hello"}


@pytest.fixture
def sockets():
    with closing(SocketProvider()) as provider:
        yield provider


@pytest.fixture
def start(launch, sockets):
    def start(config=None, env=None, **upstream):
        main = {"base_url": sockets.url, "provider": "openai"} | upstream
        return launch({"upstreams": {"main": main}} | (config or {}), env)

    return start


@contextmanager
def dial(proxy, path, key=None, **options):
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    with connect(f"ws://127.0.0.1:{proxy.port}{path}", additional_headers=headers, proxy=None, **options) as app:
        yield app


def refusal(proxy, path, key=None, **options):
    with pytest.raises(InvalidStatus) as caught, dial(proxy, path, key, **options):
        pass
    return caught.value.response.status_code, json.loads(caught.value.response.body)["error"]["code"]


def hear(app, kind):
    while (event := json.loads(app.recv(15)))["type"] != kind:
        pass
    return event


def close_of(socket):
    with pytest.raises(ConnectionClosed) as caught:
        while True:
            socket.recv(15)
    return caught.value.rcvd and (caught.value.rcvd.code, caught.value.rcvd.reason)


def new_key(proxy, *options):
    key = proxy.run("keys", "create", "app", *options).stdout.strip()
    eventually(lambda: proxy.http.get("/v1/models").status_code == 401)
    return key


def test_a_voice_session_with_the_sdk_books_each_response_and_transcription(start, sockets):
    proxy = start()
    client = openai.OpenAI(base_url=proxy.url, api_key="sk-mine")
    with client.realtime.connect(model="gpt-realtime", extra_headers={"x-tallygate-user": "ann"}) as app:
        far = sockets.next()
        assert (far.request.path, far.request.headers["authorization"]) == (VOICE, "Bearer sk-mine")
        assert "x-tallygate-user" not in far.request.headers
        app.response.create()
        assert far.hear() == {"type": "response.create"}
        by_tokens = {"type": "tokens", "input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
        unknown = VOICE_USAGE | {"hologram_frames": 3}
        tool = {"type": "function_call", "name": "look", "call_id": "c", "arguments": "{}"}
        failure = {"error": {"type": "server_error", "message": "Sorry."}}
        events = [
            *(session(transcriber="gpt-4o-transcribe"), begun("a"), sound("a"), spoken("a", output=[tool])),
            *({"type": "input_audio_buffer.committed", "item_id": "i"}, begun("b"), transcribed("i", by_tokens)),
            *(spoken("b", unknown, "cancelled"), spoken("b", unknown, "cancelled")),
            *(session(transcriber="whisper-1"), transcribed("j", {"type": "duration", "seconds": 9.5})),
            *(begun("c"), spoken("c", status="failed", status_details=failure)),
        ]
        far.say(*events)
        assert [app.recv().type for _ in events] == [event["type"] for event in events]
    calls = {call.response_id: call for call in proxy.calls(5)}
    assert {name: (call.model, call.outcome, call.cost, call.left_out) for name, call in calls.items()} == {
        "a": ("gpt-realtime", "ok", "0.04132", None),
        "b": ("gpt-realtime", "ok", "0.04132", {"hologram_frames": 3}),
        "c": ("gpt-realtime", "upstream_error", "0.04132", None),
        "i": ("gpt-4o-transcribe", "ok", "0.0007", None),  # 100 at 6 and 10 at 10, a million
        "j": ("whisper-1", "ok", "0.001", None),  # 10 seconds at 0.36 an hour
    }
    assert {(call.api, call.user, call.usage_source) for call in calls.values()} == {("realtime", "ann", "reported")}
    assert calls["i"].session == calls["b"].session == "sess_1"
    assert calls["a"].ttft_ms > 0 and calls["a"].tool_names == ("look",) and calls["a"].flags == ()
    proxy.stop()
    assert len(proxy.calls()) == 5


def test_messages_pings_and_closes_pass_unchanged(start, sockets):
    proxy = start({"limits": {"body_bytes": 2_000_000}})
    messages = ['{ "type" : "x", "é": 1.50 }', "not JSON", b"\x00\xff", "", json.dumps({"audio": "A" * 1_500_000})]
    with dial(proxy, VOICE, max_size=None) as app:
        far = sockets.next().socket
        for sender, receiver in ((app, far), (far, app)):
            for message in messages:
                sender.send(message)
                assert receiver.recv(15) == message
            sender.send(["in ", "pieces"])
            assert receiver.recv(15) == "in pieces" and sender.ping().wait(15)
        far.close(4001, "enough")
        assert close_of(app) == (4001, "enough")
    with dial(proxy, VOICE) as app:
        far = sockets.next().socket
        app.close(4002, "bye")
        assert close_of(far) == (4002, "bye")
    with dial(proxy, VOICE) as app:
        far = sockets.next().socket
        with pytest.raises(ConnectionClosed):
            app.send("A" * 2_000_001)
            app.recv(15)
        assert close_of(far)[0] == 1009
    eventually(lambda: proxy.health()["open_calls"] == 0)
    assert proxy.calls() == []


def test_responses_with_the_sdk_interleave_and_are_checked_as_over_http(start, sockets):
    proxy = start({"evaluation": {"capture_rate": 1}, "models": {"small": {"context_window": 20}}})
    with openai.OpenAI(base_url=proxy.url, api_key="sk-mine").responses.connect() as app:
        far = sockets.next()
        app.send(CREATE | {"stream_id": "x", "instructions": "Be brief.", "tallygate": {"user": "ann"}})
        app.send(CREATE | {"stream_id": "y", "user": "bob"})
        app.send(CREATE | {"stream_id": "y", "user": "cy"})
        assert far.hear() == CREATE | {"stream_id": "x", "instructions": "Be brief."}
        assert [far.hear()["user"], far.hear()["user"]] == ["bob", "cy"]
        error = {"type": "invalid_request_error", "code": "previous_response_not_found", "message": "Gone."}
        events = [
            *(begun("r2", stream_id="y"), begun("r1", stream_id="x"), words("Hello", stream_id="x")),
            {"type": "error", "status": 400, "stream_id": "y", "error": error},
            completed("r2", {"input_tokens": 2000, "output_tokens": 0}, stream_id="y"),
            completed("r1", stream_id="x"),
        ]
        far.say(*events)
        assert [app.recv().type for _ in events] == [event["type"] for event in events]
        app.send(CREATE | {"model": "small", "input": "many words " * 200, "stream_id": "z"})
        refused = app.recv()
        assert (refused.status, refused.stream_id, refused.error.code) == (400, "z", "context_length_exceeded")
    calls = proxy.calls(4)
    assert [(call.user, call.response_id, call.outcome, call.cost) for call in calls] == [
        ("ann", "r1", "ok", "0.0075"),
        ("bob", "r2", "ok", "0.005"),
        ("cy", None, "upstream_error", "0"),
        (None, None, "rejected", "0"),
    ]
    assert (calls[0].api, calls[0].stream, calls[0].flags) == ("responses", True, ())
    assert calls[0].prompt_hash and calls[0].ttft_ms > 0
    kept = proxy.transcript(calls[0].id)
    assert (kept.answer, kept.request) == (
        "Hello there",
        {"model": "gpt-4o", "input": "Hello", "instructions": "Be brief."},
    )


def test_a_response_that_is_cut_short_is_still_booked(start, sockets):
    proxy = start(timeouts={"idle": 1})
    with dial(proxy, VOICE) as app:
        far = sockets.next()
        far.say(begun("left"), sound("left"))
        hear(app, "response.output_audio.delta")
        app.close_socket()
    assert far.hear() == {"type": "response.cancel", "response_id": "left"}
    far.say(spoken("left", status="cancelled"))
    with dial(proxy, "/v1/responses") as app:
        far = sockets.next()
        app.send(json.dumps(CREATE))
        far.hear()
        far.say(begun("cut"), words("Hello there"))
        hear(app, "response.output_text.delta")
        far.socket.close_socket()
        assert close_of(app) is None
    with dial(proxy, VOICE) as app:
        sockets.next().say(begun("silent"), sound("silent"))
        assert close_of(app) == (1011, "the upstream went silent")
    left, cut, silent = proxy.calls(3)
    assert (left.outcome, left.usage_source, left.cost) == ("client_abort", "reported", "0.04132")
    assert (cut.outcome, cut.usage_source, cut.completion_tokens) == ("upstream_error", "estimated", 2)
    assert (silent.outcome, silent.billable, silent.cost) == ("timeout", True, None)


def test_a_failed_handshake_is_an_http_error_and_a_row(start, sockets):
    proxy = start()
    sockets.refusal = (401, {"error": {"code": "invalid_api_key", "message": "No."}})
    assert refusal(proxy, VOICE) == (401, "invalid_api_key")
    assert refusal(proxy, "/v1/live/sessions") == (400, "websocket_not_supported")
    sockets.close()
    assert refusal(proxy, VOICE) == (502, "upstream_unreachable")
    assert [(call.outcome, call.cost) for call in proxy.calls(3)] == [
        ("upstream_error", "0"),
        ("rejected", "0"),
        ("upstream_error", "0"),
    ]


def test_a_browsers_own_key_goes_on_as_it_came(start, sockets):
    offered = ["realtime", "openai-insecure-api-key.ek_123", "openai-beta.realtime-v1"]
    with dial(start(), VOICE, subprotocols=offered) as app:
        headers = sockets.next().request.headers
        assert (app.subprotocol, headers["sec-websocket-protocol"]) == ("realtime", ", ".join(offered))
        assert "authorization" not in headers


@pytest.mark.sql
def test_keys_and_their_models_hold_for_the_whole_connection(start, sockets):
    proxy = start(env={"HELD": "sk-held"}, api_key_env="HELD")
    assert refusal(proxy, VOICE, origin="https://elsewhere.example") == (403, "foreign_origin")
    key = new_key(proxy, "--models", "gpt-realtime")
    assert refusal(proxy, VOICE) == (401, "invalid_api_key")
    assert refusal(proxy, "/v1/realtime?model=gpt-realtime-2", key) == (403, "model_not_allowed")
    with dial(proxy, "/v1/responses", key) as app:
        sockets.next()
        app.send(json.dumps(CREATE))
        assert hear(app, "error")["error"]["code"] == "model_not_allowed"
    with dial(proxy, VOICE, subprotocols=["realtime", f"openai-insecure-api-key.{key}"]) as app:
        far = sockets.next()
        assert far.request.headers["authorization"] == "Bearer sk-held" and key not in str(far.request.headers)
        app.send(json.dumps(session(transcriber="whisper-1") | {"type": "session.update", "event_id": "mine"}))
        error = hear(app, "error")["error"]
        assert (error["code"], error["event_id"]) == ("model_not_allowed", "mine")
        proxy.run("keys", "revoke", "app")
        eventually(lambda: proxy.chat(headers={"Authorization": f"Bearer {key}"}).status_code == 401)
        far.say(begun("late"))
        assert far.hear()["type"] == "response.cancel"  # and so the update never came
        far.say(spoken("late", status="cancelled"))
        assert close_of(app) == (1008, "invalid_api_key")
    [late] = eventually(lambda: [call for call in proxy.calls() if call.response_id == "late"])
    assert (late.key, late.cost, late.flags) == ("app", "0.04132", ("not_allowed",))
    assert key not in proxy.log


@pytest.mark.sql
def test_a_cap_refuses_requests_stops_the_providers_own_responses_and_then_the_handshake(start, sockets):
    proxy = start(
        {"caps": [{"amount": "0.06", "period": "day"}], "assumed_output_tokens": 10, "cap_check": {"wait": 5}}
    )
    with dial(proxy, VOICE) as app:
        far = sockets.next()
        far.say(begun("a"), spoken("a"))
        proxy.calls(1)
        app.send(json.dumps({"type": "response.create"}))
        assert hear(app, "error")["error"]["code"] == "insufficient_quota"
        far.say(begun("b"))
        assert far.hear() == {"type": "response.cancel", "response_id": "b"}
        far.say(spoken("b", status="cancelled"))
        assert hear(app, "error")["error"]["code"] == "insufficient_quota"
        assert hear(app, "response.done") and close_of(app) == (1008, "insufficient_quota")
    assert [call.cost for call in proxy.calls(3)] == ["0.04132", "0", "0.04132"]
    assert refusal(proxy, VOICE) == (429, "insufficient_quota")
    assert proxy.database.query("SELECT * FROM _cap_holds") == []


def test_a_reload_reaches_open_connections_and_a_stop_lets_a_response_finish(start, sockets):
    proxy = start()
    with dial(proxy, "/v1/responses") as app, dial(proxy, VOICE) as idle:
        far = sockets.next()
        proxy.reload(rate_limits=[{"requests": 1}], models={"gpt-4o": {"price": {"input": 1000, "output": 0}}})
        app.send(json.dumps(CREATE))
        app.send(json.dumps(CREATE))
        refused = hear(app, "error")
        assert (refused["status"], refused["error"]["code"]) == (429, "rate_limit_exceeded")
        assert int(refused["error"]["headers"]["retry-after"]) > 0
        far.say(begun("r"))
        proxy.process.send_signal(signal.SIGTERM)
        assert close_of(idle)[0] == 1001
        far.say(completed("r"))
        assert hear(app, "response.completed") and close_of(app)[0] == 1001
    assert proxy.process.wait(15) == 0
    assert [(call.outcome, call.cost) for call in proxy.calls()] == [("ok", "1"), ("rejected", "0")]


def test_a_response_that_outlasts_the_grace_is_cancelled_and_booked_exactly(start, sockets):
    proxy = start({"listen": {"port": 0, "shutdown_grace": 0.1}})
    with dial(proxy, VOICE) as app:
        far = sockets.next()
        far.say(begun("a"))
        hear(app, "response.created")
        proxy.process.send_signal(signal.SIGTERM)
        assert far.hear()["type"] == "response.cancel"
        far.say(spoken("a", status="cancelled"))
        assert close_of(app)[0] == 1001
    proxy.process.wait(15)
    assert [(call.outcome, call.cost) for call in proxy.calls()] == [("interrupted", "0.04132")]


def test_with_several_upstreams_the_first_request_chooses(launch, sockets, provider):
    local = {"base_url": provider.url, "provider": "local", "models": ["llama*"]}
    proxy = launch({"upstreams": {"local": local, "main": {"base_url": sockets.url, "provider": "openai"}}})
    with dial(proxy, "/v1/responses") as app:
        assert app.ping().wait(15)
        sockets.refusal = (429, {"error": {"code": "busy", "message": "Later."}})
        app.send(json.dumps(CREATE))
        assert hear(app, "error")["error"]["message"] == "Later."
        sockets.refusal = None
        app.send(json.dumps(CREATE))
        assert sockets.next().hear() == CREATE
        app.send(json.dumps(CREATE | {"model": "llama3"}))
        assert hear(app, "error")["error"]["code"] == "wrong_upstream"
    assert provider.requests == []
