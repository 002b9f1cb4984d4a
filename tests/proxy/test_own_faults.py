"""A fault of the proxy's own is never blamed on the client or the provider."""

import pytest

from tests.support.process import eventually

CAPS = [{"amount": 100, "per": "user"}]


@pytest.fixture(scope="module")
def proxy(launch_shared):
    return launch_shared({"caps": CAPS, "cap_check": {"wait": 5}}, serve="later").start(module="tests.support.faulty")


def test_a_fault_in_the_cap_check_is_an_unchecked_cap(proxy, provider):
    reply = proxy.chat(user="cap check")
    call = proxy.booked(reply)
    assert (reply.status_code, call.outcome, call.cost) == (200, "ok", "0.0075")
    assert call.flags == ("cap_check_failed", "cap_unchecked")
    assert "ZeroDivisionError" in proxy.log and "confidential" not in proxy.log


def test_it_is_refused_where_the_config_refuses_unchecked_calls(launch, provider):
    config = {"caps": CAPS, "cap_check": {"on_outage": "refuse"}}
    proxy = launch(config, serve="later").start(module="tests.support.faulty")
    reply = proxy.chat(user="cap check")
    call = proxy.booked(reply)
    assert (reply.status_code, call.outcome, call.error_code, provider.requests) == (
        503,
        "rejected",
        "caps_unavailable",
        [],
    )


def test_the_caps_thread_is_started_again_and_its_death_is_shown(proxy, provider):
    assert proxy.booked(proxy.chat(user="cap thread")).flags == ("cap_unchecked",)
    health = eventually(lambda: (found := proxy.http.get("/healthz").json())["status"] == "degraded" and found)
    assert health["jobs"]["caps"] == {"status": "failing", "deaths": 1, "fault": "ZeroDivisionError"}
    assert proxy.booked(proxy.chat(user="next")).flags == ()


def test_any_other_fault_is_a_500_in_the_callers_dialect(proxy, provider):
    headers = {"x-tallygate-user": "relay", "anthropic-version": "2023-06-01"}
    reply = proxy.post("/v1/messages", {"model": "gpt-4o", "messages": []}, headers)
    call = proxy.booked(reply)
    assert (reply.status_code, reply.json()["type"]) == (500, "error")
    assert (call.outcome, call.error_code, call.cost) == ("interrupted", "proxy_error", "0")
