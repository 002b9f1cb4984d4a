import gzip
import http.client
import json

import brotli
import pytest

from tests.support import replies
from tests.support.process import HELLO, eventually
from tests.support.replies import Reply

BODY = {"model": "gpt-4o", "messages": HELLO}


@pytest.fixture(scope="module")
def proxy(launch_shared, module_provider, second_provider, closed_port):
    upstreams = {
        "main": {"base_url": f"http://localhost:{module_provider.port}/v1/", "provider": "openai", "models": ["gpt-*"]},
        "keyed": {"base_url": f"{second_provider.origin}/api/v4", "models": "claude-*", "api_key_env": "OUR_KEY"},
        "down": {"base_url": f"http://127.0.0.1:{closed_port}/v1", "models": ["down"]},
    }
    return launch_shared({"upstreams": upstreams}, {"OUR_KEY": "sk-ours\n"})


@pytest.mark.parametrize(
    "base", ["/v1", "", "/v1/", "/t/a=b//v1", "/v1/v1", "/openai", "/to/main/v1", "/t/a=b/v1", "/t/a=b/to/main/v1/v1"]
)
def test_each_form_of_base_url(proxy, provider, base):
    reply = proxy.post(f"{base}/chat/completions?q=%2F%3A%41&empty=", BODY)
    assert provider.last.target == "/v1/chat/completions?q=%2F%3A%41&empty="
    call = proxy.booked(reply)
    assert (call.api, call.cost, call.tags) == ("chat", "0.0075", {"a": "b"} if "/t/" in base else {})


def test_an_azure_deployment_stands_in_for_a_null_model(proxy, provider):
    reply = proxy.post("/openai/deployments/gpt-prod/chat/completions", BODY | {"model": None})
    assert (proxy.booked(reply).request_model, proxy.booked(reply).model) == ("gpt-prod", "gpt-4o")


def test_the_model_or_the_prefix_picks_the_upstream(proxy, provider, second_provider):
    assert proxy.booked(proxy.chat("claude-x")).upstream == "keyed"
    assert second_provider.last.target == "/api/v4/chat/completions"
    assert proxy.booked(proxy.post("/to/keyed/v1/chat/completions", BODY)).upstream == "keyed"
    assert proxy.booked(proxy.http.get("/v1/files")).upstream == "main"
    for reply, code in (
        (proxy.chat("other"), "model_not_found"),
        (proxy.http.get("/to/x/v1/models"), "unknown_upstream"),
    ):
        assert (reply.status_code, reply.json()["error"]["code"], proxy.booked(reply).outcome) == (
            404,
            code,
            "rejected",
        )


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/v1/chat/completions", {"authorization": "Bearer sk-ours"}),
        ("/v1/messages", {"x-api-key": "sk-ours"}),
        ("/openai/deployments/d/chat/completions", {"api-key": "sk-ours"}),
    ],
)
def test_our_key_replaces_the_callers_in_the_header_that_the_api_expects(proxy, second_provider, path, expected):
    theirs = {"authorization": "Bearer theirs", "x-api-key": "theirs", "api-key": "theirs"}
    proxy.post(path, BODY | {"model": "claude-x"}, theirs)
    assert {name: value for name, value in second_provider.last.headers.items() if name in theirs} == expected


def test_an_unknown_path_shows_a_working_base_url(proxy, provider):
    reply = proxy.http.get("/api/nothing")
    assert reply.status_code == 404 and proxy.url in reply.json()["error"]["message"]
    assert provider.requests == []


@pytest.mark.parametrize(
    "path", ["/v1/../admin", "/v1/%2e%2E/admin", "/v1/a/..%2f..%2fadmin", "/v1/%252e%252e/x", "/v1/..;/x"]
)
def test_a_path_cannot_climb_out_of_the_base_url(proxy, provider, path):
    connection = http.client.HTTPConnection("127.0.0.1", proxy.port)
    connection.request("GET", path)
    assert connection.getresponse().status == 400
    assert provider.requests == []


def test_headers_and_bytes_cross_unchanged(proxy, provider):
    body = b'{ "model":"gpt-4o",  "messages": [], "n": 1.50 }'
    provider.script = replies.whole(replies.chat_body(), 201, x_request_id="r1", x_tallygate_cost="forged")
    connection = http.client.HTTPConnection("127.0.0.1", proxy.port)
    sent = {"OpenAI-Beta": "x=1", "X-Tallygate-User": "u", "Connection": "x-hop", "X-Hop": "1"}
    connection.request("POST", "/v1/chat/completions", body, sent)
    reply = connection.getresponse()
    assert (reply.status, reply.read(), reply.headers["x-request-id"]) == (201, provider.script.body, "r1")
    assert reply.headers.get_all("x-tallygate-cost") == ["0.0075 USD"]
    assert provider.last.body == body
    assert set(provider.last.headers) == {"host", "accept-encoding", "content-length", "openai-beta"}


def test_redirects_are_not_followed_and_cookies_are_not_shared(proxy, provider):
    provider.script = Reply(b"", 307, {"Location": f"{provider.url}/elsewhere", "Set-Cookie": "who=first"})
    reply = proxy.chat()
    assert (reply.status_code, reply.headers["set-cookie"], proxy.booked(reply).cost) == (307, "who=first", "0")
    proxy.http.cookies.clear()
    proxy.chat()
    proxy.http.cookies.clear()
    assert len(provider.requests) == 2 and "cookie" not in provider.last.headers


@pytest.mark.parametrize("method", ["GET", "DELETE", "PUT", "HEAD"])
def test_other_paths_and_methods_pass_through(proxy, provider, method):
    content = bytes(range(256)) * 4000
    provider.script = Reply(content, headers={"Content-Type": "application/octet-stream"})
    reply = proxy.http.request(method, "/v1/files/f1/content")
    assert (reply.content, reply.headers["content-length"]) == (b"" if method == "HEAD" else content, str(len(content)))
    call = proxy.booked(reply)
    assert (call.api, call.endpoint, call.outcome, call.cost) == ("other", f"{method} /files/f1/content", "ok", "0")


@pytest.mark.parametrize("body", [b'{"model": "gpt-4o", ', b"\xff\xfe\x00", b"[1]", b""])
def test_a_body_that_cannot_be_parsed_is_forwarded_and_recorded(proxy, provider, body):
    call = proxy.booked(proxy.post("/v1/chat/completions", body))
    assert provider.last.body == body
    assert (call.flags, call.cost) == (("request_unreadable",), "0.0075")


@pytest.mark.parametrize(("coding", "compress"), [("gzip", gzip.compress), ("br", brotli.compress)])
def test_a_compressed_request_is_read(proxy, provider, coding, compress):
    reply = proxy.post("/v1/chat/completions", compress(json.dumps(BODY).encode()), {"content-encoding": coding})
    assert provider.last.json == BODY and "content-encoding" not in provider.last.headers
    assert proxy.booked(reply).request_model == "gpt-4o"


def test_an_unreachable_upstream_is_named(proxy, closed_port):
    reply = proxy.chat("down")
    assert reply.status_code == 502 and f"'down' at http://127.0.0.1:{closed_port}" in reply.json()["error"]["message"]
    call = proxy.booked(reply)
    assert (call.outcome, call.error_code, call.cost) == ("upstream_error", "upstream_unreachable", "0")


def test_who_a_call_is_for(proxy, provider):
    headers = {"x-tallygate-tags": "team=%E6%90%9C%E7%B4%A2, note=a%2Cb", "x-tallygate-session": "s%201"}
    call = proxy.booked(proxy.chat(headers=headers, user="old", safety_identifier="new"))
    assert (call.tags, call.user, call.session) == ({"team": "搜索", "note": "a,b"}, "new", "s 1")

    raw = b'{"n":1.50,"tallygate":{"tags":{"tier":2},"user":"\\ud83d\\ude00","session":7},"model":"gpt-4o"}'
    call = proxy.booked(proxy.post("/t/env=ci/v1/chat/completions", raw))
    assert (call.tags, call.user, call.session) == ({"env": "ci", "tier": "2"}, "😀", "7")
    assert provider.last.body == b'{"n":1.50,"model":"gpt-4o"}'

    reply = proxy.chat(tallygate={"context": [{"id": "no text"}]})
    assert reply.status_code == 400 and "context[0]" in reply.json()["error"]["message"]


def test_the_prompt_hash_follows_the_system_prompts_opening(proxy, provider):
    def hashed(system):
        return proxy.booked(proxy.chat(messages=[{"role": "system", "content": system}, *HELLO])).prompt_hash

    opening = "You answer questions about the staff handbook. " * 4
    assert hashed(opening + "Passage one") == hashed(opening + "Passage two") != hashed("You write poems.")
    assert proxy.booked(
        proxy.post("/v1/responses", {"model": "gpt-4o", "instructions": opening})
    ).prompt_hash == hashed(opening)


def test_a_background_response_is_charged_once_by_the_upstream_that_made_it(proxy, provider, second_provider):
    queued = replies.whole(replies.response_body("", "queued", None, id="resp_bg", background=True))
    done = replies.response_body(id="resp_bg", background=True, usage=replies.IO_USAGE | {"cost": 0.25})
    second_provider.script = [queued, queued, *[replies.whole(done)] * 2, replies.response_stream(id="resp_bg")]
    made = proxy.post("/v1/responses", {"model": "claude-x", "input": "Hello", "background": True})
    reads = [proxy.http.get("/v1/responses/resp_bg")]
    proxy.booked(reads[0])
    assert (proxy.booked(made).outcome, proxy.booked(made).cost, proxy.booked(made).prompt_tokens) == (
        "pending",
        None,
        None,
    )

    proxy.stop()
    proxy.start()
    reads += [proxy.http.get(f"/v1/responses/resp_bg{query}") for query in ("", "", "?stream=true")]
    assert [(proxy.booked(read).cost, proxy.booked(read).total_tokens) for read in reads] == [("0", None)] * 4
    eventually(lambda: proxy.booked(made).outcome == "ok")
    assert (proxy.booked(made).cost, proxy.booked(made).total_tokens) == ("0.25", 1500)
    assert provider.requests == []
    second_provider.reset()


def test_posts_are_never_merged_whatever_their_response_ids(proxy, provider):
    provider.script = [replies.chat(id="same"), replies.chat(id="same"), replies.chat(id=None), replies.chat(id=None)]
    calls = [proxy.booked(proxy.chat()) for _ in range(4)]
    assert len({call.id for call in calls}) == 4
    assert [(call.response_id, call.cost) for call in calls] == [("same", "0.0075")] * 2 + [(None, "0.0075")] * 2


@pytest.mark.parametrize("path", ["/v1/chat/completions/chatcmpl-1", "/v1/assistants", "/v1/messages/count_tokens"])
def test_a_post_that_runs_no_model_is_free(proxy, provider, path):
    provider.script = replies.chat()
    call = proxy.booked(proxy.post(path, {"model": "gpt-4o"}))
    assert (call.cost, call.total_tokens) == ("0", None)
