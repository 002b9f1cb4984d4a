import json
import socket
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import replies
from tests.support.ports import free_port
from tests.support.process import HELLO, Proxy, eventually
from tests.support.traffic import steady_calls

pytestmark = pytest.mark.no_sql


def slow_if_asked(seen):
    return replies.chat_stream("Hello", 2, " there") if seen.json["model"] == "slow" else replies.usual(seen)


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_no_call_fails_while_the_port_passes_through_three_processes(launch, provider, workers):
    first = launch({"listen": {"port": free_port(), "workers": workers}}, serve="later").start("serve", "--take-over")
    provider.script = slow_if_asked
    with closing(Proxy(first.folder, first.config)) as second, closing(Proxy(first.folder, first.config)) as third:
        with steady_calls(first.url) as sent:
            for old, new in ((first, second), (second, third)):
                with old.open_stream(model="slow") as stream:
                    new.start("serve", "--take-over")
                    eventually(lambda: "taken over" in old.log)  # noqa: B023
                    assert stream.read().endswith(replies.DONE)
                assert old.process.wait(20) == 0
                sent.append(stream)
        booked = third.calls(len(sent))
        assert sorted(call.id for call in booked) == sorted(reply.headers["x-tallygate-call-id"] for reply in sent)
        assert {call.outcome for call in booked} == {"ok"} and third.chat().status_code == 200
        third.stop()


def test_the_port_stays_with_its_proxy_unless_a_related_one_asks_and_starts(launch):
    listen = {"port": free_port()}
    proxy, unrelated = launch({"listen": listen}), launch({"listen": listen}, serve=False)
    assert "already in use" in proxy.mistake("serve") and "--take-over" in proxy.mistake("serve")
    assert "another config file and another ledger" in unrelated.mistake("serve", "--take-over")
    assert "cannot make the folder" in proxy.mistake("serve", "--take-over", "--db", "config.yaml/books.db")
    eventually(lambda: proxy.log.count("this one goes on") == 2)
    assert proxy.chat().status_code == 200


@pytest.mark.slow
def test_the_port_can_be_taken_over_after_the_temporary_folder_is_emptied(launch):
    first = launch({"listen": {"port": free_port()}})
    [offer] = Path(tempfile.gettempdir()).glob(f"tallygate-ports-*/{first.port}-*")
    offer.unlink()
    eventually(offer.exists)
    with closing(Proxy(first.folder, first.config)) as second:
        second.start("serve", "--take-over")
        assert first.process.wait(20) == 0 and second.chat().status_code == 200


def test_a_port_that_another_program_holds_is_not_taken(launch):
    with socket.create_server(("127.0.0.1", 0)) as other:
        project = launch({"listen": {"port": other.getsockname()[1]}}, serve=False)
        assert "already in use" in project.mistake("serve", "--take-over")


def test_a_call_that_is_still_being_sent_when_the_proxy_stops_is_answered(launch):
    proxy, body = launch(), json.dumps({"model": "gpt-4o", "messages": HELLO}).encode()
    with socket.create_connection(("127.0.0.1", proxy.port), timeout=10) as client:
        client.sendall(
            b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(body)
        )
        eventually(lambda: proxy.health()["open_calls"])
        proxy.process.terminate()
        eventually(lambda: "stopping" in proxy.log)
        client.sendall(body)
        head = client.recv(65536)
    assert head.startswith(b"HTTP/1.1 200") and b"Connection: close" in head
    assert proxy.process.wait(20) == 0
