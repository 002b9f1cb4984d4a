import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

LATIN_1 = b"caf\xe9 \xff\xc3\xa9"


@pytest.fixture(scope="module")
def upstream():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(15)
        yield server


@pytest.fixture(scope="module")
def proxy(launch_shared, upstream):
    base_url = f"http://127.0.0.1:{upstream.getsockname()[1]}/v1"
    return launch_shared({"upstreams": {"main": {"base_url": base_url, "read_model_list": False}}})


def answer_once(server, content_type):
    with server.accept()[0] as connection:
        request = connection.recv(65536)
        head = b"HTTP/1.1 200 OK\r\nX-Note: %b\r\nContent-Type: %b\r\nContent-Length: 2\r\nConnection: close\r\n\r\n{}"
        connection.sendall(head % (LATIN_1, content_type))
        return request


@pytest.mark.parametrize("content_type", [b"application/json", b"text/event-stream", b"audio/mpeg"])
def test_bytes_that_are_not_utf8_cross_in_both_directions(proxy, upstream, content_type):
    with ThreadPoolExecutor() as pool:
        request = pool.submit(answer_once, upstream, content_type)
        reply = proxy.post("/v1/audio/speech", {}, {"X-Note": LATIN_1, "x-tallygate-user": LATIN_1})
    assert b"\r\nX-Note: %b\r\n" % LATIN_1 in request.result()
    assert dict(reply.headers.raw)[b"X-Note"] == LATIN_1
    assert proxy.booked(reply).user == "caf\ufffd \ufffd\xe9"
