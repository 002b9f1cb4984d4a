import resource
import time

import psutil
import pytest

from tests.support import replies
from tests.support.process import FAST_CLOCK, eventually

UNSTORABLE = "a\0b\ud800c"


def health(proxy):
    return proxy.http.get("/healthz").json()


def test_text_that_databases_refuse_is_cleaned(launch, provider):
    proxy = launch()
    provider.script = replies.chat(UNSTORABLE, usage=replies.USAGE | {UNSTORABLE: UNSTORABLE})
    got = [proxy.chat(), proxy.chat(user=UNSTORABLE, tallygate={"tags": {"k": UNSTORABLE}}), proxy.chat()]
    assert [reply.content for reply in got] == [provider.script.body] * 3
    assert provider.requests[1].json["user"] == UNSTORABLE
    assert [(call.user, call.cost) for call in proxy.calls(3)] == [
        (user, "0.0075") for user in (None, "a\ufffdb\ufffdc", None)
    ]


@pytest.mark.slow
def test_a_database_locked_for_30_seconds_holds_up_no_call_and_loses_none(launch):
    proxy, ids = launch(env=FAST_CLOCK), []
    with proxy.database.transaction():
        deadline = time.monotonic() + 3  # 30 seconds on the proxy's clock
        while time.monotonic() < deadline:
            # A call that waited for the database would never return from here.
            ids.append(proxy.chat(user=UNSTORABLE).headers["x-tallygate-call-id"])
            time.sleep(0.01)
        assert health(proxy)["status"] == "degraded" and proxy.calls() == []
    assert [call.id for call in proxy.calls(len(ids))] == ids
    eventually(lambda: health(proxy)["status"] == "ok")
    assert proxy.log.count("cannot write the ledger") == 1


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="needs Linux to limit another process's files")
def test_on_a_full_disk_calls_flow_the_shortfall_is_counted_and_it_recovers(launch, provider):
    proxy = launch({"database": "tallygate.db"})
    process = psutil.Process(proxy.process.pid)
    process.rlimit(resource.RLIMIT_FSIZE, (1500, resource.RLIM_INFINITY))
    # Large records, so that what waits in memory soon reaches its bound.
    provider.script = replies.chat(usage=replies.USAGE | {"padding": "x" * 200_000})
    assert {proxy.chat().status_code for _ in range(100)} == {200}
    state = eventually(lambda: (state := health(proxy))["database"] != "ok" and state)
    assert state["status"] == "degraded" and state["journal"] != "ok" and "cannot write the journal" in proxy.log
    assert state["calls_lost"] > 0 and state["calls_lost"] + state["calls_in_memory"] == 100
    assert proxy.metric("tallygate_calls_lost_total") == state["calls_lost"]

    process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    eventually(lambda: health(proxy)["status"] == "ok")
    proxy.booked(proxy.chat())
    assert len(proxy.calls(outcome="ok")) == 101 - state["calls_lost"]
    proxy.stop()
    assert "cannot be read" not in proxy.log and "cut short" not in proxy.log
    assert proxy.process.returncode == 1
