import gzip
import json
import socket
import ssl
import time
from contextlib import ExitStack, closing, suppress

import httpx2
import openai
import pytest
import trustme

from tests.support import replies
from tests.support.process import HELLO, eventually
from tests.support.provider import Provider
from tests.support.replies import CUT, DONE, Reply, chunk, stream

LIMIT = 1_000_000


@pytest.fixture(scope="module")
def deaf_port():
    """Its queue of connections is full, so the next one hangs."""
    with socket.create_server(("127.0.0.1", 0), backlog=0) as server, socket.create_connection(server.getsockname()):
        yield server.getsockname()[1]


@pytest.fixture(scope="module")
def impatient():
    with closing(Provider(keep_alive=5)) as provider:
        yield provider


@pytest.fixture(scope="module")
def proxy(launch_shared, module_provider, deaf_port, impatient):
    upstreams = {
        "deaf": {"base_url": f"http://127.0.0.1:{deaf_port}", "models": "deaf", "timeouts": {"connect": 0.3}},
        "hasty": {"base_url": module_provider.url, "models": "hasty", "timeouts": {"first_byte": 0.5, "idle": 0.5}},
        "impatient": {"base_url": impatient.url, "models": "impatient"},
        "main": {"base_url": module_provider.url, "provider": "openai"},
    }
    return launch_shared({"upstreams": upstreams, "limits": {"body_bytes": LIMIT, "event_bytes": LIMIT}})


def raw_call(proxy, body, length=None, headers=""):
    connection = socket.create_connection(("127.0.0.1", proxy.port), timeout=10)
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\n{headers}"
    head += f"Content-Length: {length or len(body)}\r\n\r\n"
    connection.sendall(head.encode() + body)
    return connection


def request(**fields):
    return json.dumps({"model": "gpt-4o", "messages": HELLO} | fields).encode()


def test_a_client_that_hangs_up_before_the_first_byte(proxy, provider):
    provider.script = replies.chat(delay=60)
    with raw_call(proxy, request(user="early")):
        eventually(lambda: provider.requests)
    eventually(lambda: provider.last.was_abandoned)
    [call] = proxy.calls(1, user="early")
    assert (call.outcome, call.status, call.usage_source, call.prompt_tokens) == ("client_abort", None, "estimated", 8)


def test_a_client_that_hangs_up_while_sending_costs_nothing(proxy, provider):
    with raw_call(proxy, b'{"model":', length=500, headers="x-tallygate-user: partial\r\n"):
        eventually(lambda: proxy.http.get("/healthz").json()["open_calls"])
    [call] = proxy.calls(1, user="partial")
    assert (call.outcome, call.cost, provider.requests) == ("client_abort", "0", [])


def test_a_slow_reader_holds_the_upstream_back(proxy, provider):
    provider.script = stream(*[chunk("x" * 50_000)] * 4000)
    with raw_call(proxy, request(model="hasty", stream=True, user="slow")):
        eventually(lambda: provider.requests and provider.last.sent)
        sizes = [-1]
        while sizes[-1] != provider.last.sent:
            sizes.append(provider.last.sent)
            time.sleep(1)
        assert sizes[-1] < 50_000_000
    # Waiting on the client is not the upstream's silence.
    assert proxy.calls(1, user="slow")[0].outcome == "client_abort"


@pytest.mark.parametrize(
    ("model", "script", "status", "outcome", "usage_source"),
    [
        ("deaf", None, 504, "timeout", "none"),
        ("hasty", replies.chat(delay=60), 504, "timeout", "estimated"),
        ("hasty", Reply([b'{"id":', 60]), 504, "timeout", "estimated"),
        ("gpt-4o", Reply(CUT), 502, "upstream_error", "estimated"),
        ("gpt-4o", Reply([b'{"id":', 0.05, CUT]), 502, "upstream_error", "estimated"),
    ],
)
def test_an_upstream_that_stalls_or_drops_a_whole_reply(proxy, provider, model, script, status, outcome, usage_source):
    provider.script = script
    client = openai.OpenAI(base_url=proxy.url, api_key="k", max_retries=0)
    with pytest.raises(openai.InternalServerError) as raised:
        client.chat.completions.create(model=model, messages=HELLO)
    call = proxy.booked(raised.value.response)
    assert (raised.value.status_code, call.status, call.outcome, call.usage_source) == (
        status,
        status,
        outcome,
        usage_source,
    )
    assert len(provider.requests) == (model != "deaf")


def test_a_stream_that_goes_silent_is_broken_off(proxy, provider):
    provider.script, got = stream(chunk("one"), 60), []
    with proxy.open_stream(model="hasty") as reply, pytest.raises(httpx2.RemoteProtocolError):
        got.extend(reply.iter_bytes())
    assert got == [chunk("one")]
    assert (proxy.booked(reply).outcome, proxy.booked(reply).completion_tokens) == ("timeout", 1)
    eventually(lambda: provider.last.was_abandoned)


def test_an_error_inside_a_whole_200_is_named(proxy, provider):
    provider.script = replies.error(200, code="overloaded")
    reply = proxy.chat()
    assert reply.content == provider.script.body
    assert (proxy.booked(reply).outcome, proxy.booked(reply).error_code) == ("upstream_error", "overloaded")


@pytest.mark.slow
def test_an_idle_connection_is_dropped_before_the_upstream_would_drop_it(proxy, impatient):
    for pause in (0, 4.5, 0):
        assert proxy.chat("impatient").status_code == 200
        time.sleep(pause)
    first, second, third = (seen.peer for seen in impatient.requests)
    assert first == second != third


@pytest.mark.parametrize(("server", "is_reused"), [("llama.cpp", False), ("uvicorn", True)])
def test_a_connection_that_llama_cpp_is_about_to_close_is_not_used_again(proxy, provider, server, is_reused):
    provider.script = replies.chat_stream()
    provider.script.headers["Server"] = server
    for _ in range(2):
        assert proxy.chat(stream=True).content.endswith(DONE)
    first, second = (seen.peer for seen in provider.requests)
    assert (first == second) == is_reused


def test_requests_over_a_limit_are_refused_clearly(proxy, provider):
    with raw_call(proxy, b"", length=10**12) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    path = "/v1/chat/completions"
    for reply, status, code in (
        (proxy.chat(messages="x" * LIMIT), 413, "request_too_large"),
        (proxy.post(path, gzip.compress(b" " * 50 * LIMIT), {"content-encoding": "gzip"}), 413, "request_too_large"),
        (proxy.post(path, b"not gzip", {"content-encoding": "gzip"}), 400, "invalid_body"),
        (proxy.post(path, b'{"a":' * 201 + b"1" + b"}" * 201), 400, "json_too_deep"),
        (proxy.post(path, b"[" * 100_000), 400, "json_too_deep"),
        (proxy.chat(headers={"x-tallygate-tags": ",".join(f"t{n}=v" for n in range(33))}), 400, "invalid_tags"),
        (proxy.chat(tallygate={"tags": {"t": "v" * 257}}), 400, "invalid_tags"),
    ):
        assert (reply.status_code, reply.json()["error"]["code"], proxy.booked(reply).outcome) == (
            status,
            code,
            "rejected",
        )
    assert provider.requests == []
    assert proxy.post("/to/main" + path, b'{"a":' * 200 + b"1" + b"}" * 200).status_code == 200


@pytest.mark.parametrize(
    ("script", "flag"),
    [
        (replies.chat("x" * 2 * LIMIT), "reply_too_large"),
        (stream(chunk("x" * 2 * LIMIT), chunk(finish="stop"), DONE), "reply_too_large"),
        (Reply(b'{"a":' * 50_000), "reply_unreadable"),
        (Reply(b"<html>Welcome</html>", headers={"Content-Type": "text/html"}), "reply_unreadable"),
    ],
)
def test_a_reply_that_cannot_be_metered_passes_through_flagged(proxy, provider, script, flag):
    provider.script = script
    reply = proxy.chat()
    assert reply.content == (script.body if isinstance(script.body, bytes) else b"".join(script.body))
    assert (proxy.booked(reply).flags, proxy.booked(reply).cost, proxy.booked(reply).usage_source) == (
        (flag,),
        None,
        "none",
    )


def test_no_callers_key_or_text_reaches_the_log(proxy, provider):
    with raw_call(proxy, b"", headers="Authorization Bearer confidential\r\n") as connection:
        assert b" 400 " in connection.recv(100)
    provider.script = [Reply(CUT), replies.error(401, "Wrong key: confidential")]
    for _ in range(2):
        with suppress(httpx2.TransportError):
            proxy.booked(
                proxy.post(
                    "/v1/messages?key=confidential", request(system="confidential"), {"x-api-key": "confidential"}
                )
            )
    assert "confidential" not in proxy.log + repr(proxy.calls()) + proxy.http.get("/metrics").text


def test_a_reply_that_nobody_asked_for_never_reaches_the_next_caller(proxy, provider):
    stray = b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nstray"
    provider.script = [replies.chat("first"), replies.chat("second")]
    proxy.chat()
    provider.write_raw(stray)
    time.sleep(0.2)
    assert "second" in proxy.chat().text


def test_a_malformed_chunk_breaks_the_stream_off_at_once(proxy, provider):
    provider.script = stream(chunk("one"), 60)
    with proxy.open_stream() as reply, pytest.raises(httpx2.RemoteProtocolError):
        for _ in reply.iter_bytes():
            provider.write_raw(b"ZZZ\r\n")
    assert proxy.booked(reply).outcome == "upstream_error"


def test_a_json_error_with_a_200_makes_a_streaming_sdk_raise(proxy, provider):
    provider.script = replies.error(200, code="overloaded")
    client = openai.OpenAI(base_url=proxy.url, api_key="k")
    with pytest.raises((openai.APIError, httpx2.RemoteProtocolError)):
        list(client.chat.completions.create(model="gpt-4o", messages=HELLO, stream=True))


def test_a_forward_proxy_is_sent_the_whole_url(launch, provider, closed_port):
    behind = f"http://127.0.0.1:{closed_port}/v1"
    proxy = launch(
        {"upstreams": {"main": {"base_url": f"{behind}?v=1", "http_proxy": provider.origin.replace("//", "//a:b@")}}}
    )
    assert proxy.chat().status_code == 200
    assert (provider.last.line, provider.last.headers["proxy-authorization"]) == (
        f"{behind}/chat/completions?v=1",
        "Basic YTpi",
    )


def test_an_upstream_over_tls_needs_a_certificate_that_is_trusted_and_its_own(launch, tmp_path):
    trusted = trustme.CA()
    trusted.cert_pem.write_to_path(tmp_path / "authority.pem")
    certificates = {
        "good": trusted.issue_cert("127.0.0.1"),
        "misnamed": trusted.issue_cert("other.example"),
        "unknown": trustme.CA().issue_cert("127.0.0.1"),
    }
    with ExitStack() as stack:
        providers = {}
        for name, certificate in certificates.items():
            certificate.configure_cert(tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
            providers[name] = stack.enter_context(closing(Provider(tls=tls)))
        upstreams = {name: {"base_url": provider.url, "models": name} for name, provider in providers.items()}
        proxy = launch({"upstreams": upstreams}, {"SSL_CERT_FILE": str(tmp_path / "authority.pem")})
        for streamed in (False, True, False):
            call = proxy.booked(proxy.chat("good", stream=streamed))
            assert (call.outcome, call.usage_source) == ("ok", "reported")
        for name in ("misnamed", "unknown"):
            refused = proxy.chat(name)
            assert refused.status_code == 502 and "SSL_CERT_FILE" in refused.text and providers[name].requests == []


def test_a_refusal_that_is_cut_off_costs_nothing(proxy, provider):
    provider.script = Reply([b'{"error":', CUT], status=429)
    call = proxy.booked(proxy.chat())
    assert (call.outcome, call.cost) == ("upstream_error", "0")


def test_a_caller_who_leaves_before_the_upstream_is_reached_costs_nothing(launch, deaf_port):
    proxy = launch({"upstreams": {"deaf": {"base_url": f"http://127.0.0.1:{deaf_port}", "provider": "openai"}}})
    with raw_call(proxy, json.dumps({"model": "gpt-4o", "messages": HELLO}).encode()):
        eventually(lambda: proxy.http.get("/healthz").json()["open_calls"])
    [call] = proxy.calls(1)
    assert (call.outcome, call.cost) == ("client_abort", "0")


@pytest.mark.parametrize("streamed", [False, True])
def test_an_http_1_0_client_gets_no_chunks_and_a_closed_connection(proxy, provider, streamed):
    body = request(stream=streamed)
    with socket.create_connection(("127.0.0.1", proxy.port), timeout=10) as connection:
        connection.sendall(b"POST /v1/chat/completions HTTP/1.0\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
        head, _, got = connection.makefile("rb").read().partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.0 200 OK") and b"chunked" not in head
    assert got == (b"".join(replies.chat_stream(usage=None).body) if streamed else replies.chat().body)


def test_replies_without_a_body_leave_the_connection_fit_for_the_next_call(proxy, provider):
    provider.script = [replies.chat(), Reply(b"", 204), replies.error(404), replies.chat()]
    got = [proxy.http.request(method, "/to/main/v1/files/1") for method in ("HEAD", "DELETE", "HEAD", "GET")]
    assert [(reply.status_code, bool(reply.content)) for reply in got] == [
        (200, False),
        (204, False),
        (404, False),
        (200, True),
    ]
