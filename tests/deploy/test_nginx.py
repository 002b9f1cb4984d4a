"""The manual's nginx block, on real nginx, with TLS."""

import shutil
import socket
import ssl
import subprocess

import httpx2
import pytest
import trustme

from tests.support import replies
from tests.support.ports import free_port
from tests.support.process import HELLO, eventually
from tests.tallygate.test_docs import blocks

NGINX = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
pytestmark = [pytest.mark.no_sql, pytest.mark.skipif(NGINX is None, reason="nginx is not installed")]
CHAT = "/v1/chat/completions"
BODY = {"model": "gpt-4o", "messages": HELLO}
AROUND_THE_BLOCK = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    server {
        listen 127.0.0.1:%d ssl;
        ssl_certificate server.pem;
        ssl_certificate_key server.pem;
        %s
    }
}
"""


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def front(proxy, tmp_path_factory):
    folder, port, authority = tmp_path_factory.mktemp("nginx"), free_port(), trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    trust = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
    [block] = blocks("nginx")
    assert "http://127.0.0.1:8400;" in block
    (folder / "nginx.conf").write_text(AROUND_THE_BLOCK % (port, block.replace("http://127.0.0.1:8400", proxy.origin)))
    with subprocess.Popen([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            eventually(lambda: is_open(port) or nginx.poll() is not None)
            assert nginx.poll() is None
            with httpx2.Client(base_url=f"https://127.0.0.1:{port}", verify=trust, trust_env=False) as client:
                yield client
        finally:
            nginx.terminate()


def test_a_large_call_with_many_reply_headers_passes_and_is_booked(front, proxy, provider):
    provider.script = replies.whole(replies.chat_body(), **{f"x_limit_{n}": "9" * 100 for n in range(60)})
    reply = front.post(CHAT, json=BODY | {"padding": "x" * (2 << 20)}, headers={"x-tallygate-user": "ada"})
    assert reply.json() == replies.chat_body() and len(provider.last.body) > 2 << 20
    assert (proxy.booked(reply).cost, proxy.booked(reply).user) == ("0.0075", "ada")


def test_a_chunk_arrives_before_the_stream_ends_and_leaving_stops_the_provider(front, provider):
    provider.script = replies.chat_stream("Hello", 60, " there")
    with front.stream("POST", CHAT, json=BODY | {"stream": True}) as stream:
        assert any("Hello" in line for line in stream.iter_lines())
    eventually(lambda: provider.last.was_abandoned)


def test_a_broken_stream_does_not_look_complete(front, provider):
    provider.script = replies.stream(replies.chunk("Hello"), 0.1, replies.CUT)
    with pytest.raises(httpx2.TransportError, match="incomplete chunked read"):
        front.post(CHAT, json=BODY | {"stream": True})


def test_a_visitor_needs_an_admin_key_for_the_books(front, proxy):
    for path in ("/ui/static/style.css", "/metrics"):
        assert proxy.http.get(path).status_code == 200
        assert front.get(path, headers={"host": "localhost"}).status_code == 401


def test_the_dashboards_own_form_is_not_taken_for_another_sites(front, proxy):
    # From here on calls need a key too.
    key = proxy.run("keys", "create", "admin", "--admin").stdout.strip()
    own = {"origin": str(front.base_url).rstrip("/")}
    assert front.post("/ui/review", content="x" * 5000, headers=own, auth=("", key)).status_code == 413


def test_a_browser_signs_in_with_a_cookie_that_needs_tls(front, proxy):
    key = proxy.run("keys", "create", "reader", "--admin").stdout.strip()
    asked = front.get("/ui/static/icon.svg", headers={"accept": "text/html"})
    reply = front.post(asked.headers["location"], data={"key": key})
    assert reply.headers["location"] == "/ui/static/icon.svg" and "Secure" in reply.headers["set-cookie"]
    assert front.get("/ui/static/icon.svg").status_code == 200
    assert front.post("/ui/sign-out", headers={"origin": str(front.base_url).rstrip("/")}).status_code == 303
    assert front.get("/ui/static/icon.svg").status_code == 401
