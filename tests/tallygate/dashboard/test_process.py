"""The dashboard in the real `tallygate` process."""

import csv
import os
import signal

import psutil
import pytest

from tests.support.process import eventually


def drawers(server):
    children = psutil.Process(server.process.pid).children(recursive=True)
    return [child for child in children if "tallygate.dashboard.worker" in child.cmdline()]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
def test_the_proxy_shows_its_calls_and_caps_from_a_process_that_it_restarts(launch):
    proxy = launch({"caps": [{"amount": 5, "period": "total", "per": "user"}]})
    call = proxy.booked(proxy.chat(user="user-1"))
    assert drawers(proxy) == []
    assert call.id in proxy.http.get("/ui/calls").text
    [first] = drawers(proxy)
    assert first.nice() == min(19, psutil.Process(proxy.process.pid).nice() + 10)

    first.kill()
    eventually(lambda: is_gone(first))
    assert "5 USD in total per user" in proxy.http.get("/ui").text
    [cap] = csv.DictReader(proxy.http.get("/ui?csv=caps").content.decode("utf-8-sig").splitlines())
    assert (cap["who"], cap["spent"]) == ("user-1", call.cost)

    [second] = drawers(proxy)
    second.suspend()
    try:
        assert proxy.chat().status_code == 200
    finally:
        second.resume()
    proxy.stop(signal.SIGKILL)
    assert eventually(lambda: is_gone(second))


@pytest.mark.no_sql
def test_ctrl_c_ends_the_dashboard_quietly(launch):
    server = launch(serve="later")
    assert server.calls() == []
    server.start("ui", "--port", "0", start_new_session=True)
    assert "No calls yet" in server.http.get("/ui").text
    [drawer], said = drawers(server), server.log
    os.killpg(server.process.pid, signal.SIGINT)
    server.process.wait(20)
    assert eventually(lambda: is_gone(drawer))
    assert server.log == said
