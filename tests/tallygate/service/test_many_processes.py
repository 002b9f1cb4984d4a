import secrets
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import httpx2
import psutil
import pytest

from tallygate.accounting import timestamps
from tallygate.accounting.database.connect import open_database
from tallygate.accounting.database.interface import DatabaseUnavailable
from tallygate.accounting.transcript import Transcript
from tallygate.proxy.access.key_store import KeyStore
from tests.support import replies
from tests.support.books import book, call_at
from tests.support.forks import COMMAND, popen
from tests.support.postgres import PostgresServer
from tests.support.process import FAST_CLOCK, HELLO, eventually


def fresh_connection_call(proxy):
    return httpx2.post(
        f"{proxy.url}/chat/completions", json={"model": "gpt-4o", "messages": HELLO}, verify=False, timeout=30
    )


def has_checked_a_cap_since(project, moment):
    with suppress(DatabaseUnavailable):  # the test's own connection was cut too
        return any(call.started_at > moment and not call.flags for call in project.calls())


def test_workers_share_a_port_a_ledger_and_their_metrics(launch):
    proxy = launch(serve="later").start("serve", "--workers", "2")
    workers = psutil.Process(proxy.process.pid).children()
    for resting in workers:
        eventually(lambda: len(list(proxy.folder.glob("*.journal/*.lock"))) == 2)
        resting.suspend()
        assert [fresh_connection_call(proxy).status_code for _ in range(5)] == [200] * 5
        resting.resume()
    assert proxy.metric("gen_ai_client_operation_duration_seconds_count") == len(proxy.calls(10)) == 10

    workers[1].kill()
    eventually(lambda: "starting another" in proxy.log and len(psutil.Process(proxy.process.pid).children()) == 2)
    workers = psutil.Process(proxy.process.pid).children()
    proxy.stop(signal.SIGKILL)
    eventually(lambda: all(not worker.is_running() or worker.status() == "zombie" for worker in workers), 30)


def test_replicas_migrate_together(postgres):
    url = postgres.new_database()
    with ThreadPoolExecutor(8) as pool:
        databases = list(pool.map(open_database, [url] * 8))
    assert {database.query("SELECT COUNT(*) FROM calls")[0] for database in databases} == {(0,)}


@pytest.mark.slow
def test_judges_apart_from_the_proxy_score_each_call_once(launch, provider, postgres):
    evaluation = {"sample_rate": 1, "judge": "the-judge", "concurrency": 0}
    proxy = launch({"database": postgres.new_database(), "evaluation": evaluation})
    assert "unshown" not in proxy.log
    provider.script = replies.chat("yes", delay=0.05)
    sent = [proxy.chat() for _ in range(30)]
    workers = [popen([*COMMAND, "eval", "worker", "--concurrency", "1"], cwd=proxy.folder) for _ in range(2)]
    try:
        assert [proxy.scores(reply, seconds=30)["relevancy"].verdict for reply in sent] == ["pass"] * 30
    finally:
        for worker in workers:
            worker.terminate()
    assert [worker.wait(30) for worker in workers] == [0, 0]
    assert len(provider.requests) == 60 and len(proxy.calls(30, kind="judge")) == 30


@pytest.mark.slow
def test_a_sqlite_ledger_is_copied_whole(launch, postgres):
    project, url = launch({"database": "tallygate.db"}, serve=False), postgres.new_database()
    long_tags = {f"t{n}": secrets.token_hex(128) for n in range(32)}
    calls = [call_at("2026-06-01T00:00Z", tags=long_tags, user="李"), call_at("2026-06-02T00:00Z", model="unpriced")]
    book(project.database, calls, Transcript([], "An answer"))
    KeyStore(project.database).create("app", ["gpt-*"], {"a": "b"}, False, None)
    for _ in range(2):
        assert "The totals agree" in project.run("copy-ledger", url).stderr
        KeyStore(project.database).revoke("app")
    for command in (["calls"], ["report", "--by", "user,tag:t1"], ["keys", "list"]):
        assert project.json(*command, "--db", url) == project.json(*command)
    assert open_database(url).query("SELECT COUNT(*) FROM transcripts") == [(2,)]


@pytest.mark.slow
@pytest.mark.no_sql  # it brings its own server
def test_postgres_stopped_for_30_seconds_fails_no_call_and_loses_none(launch):
    with closing(PostgresServer()) as server:
        config = {"database": server.new_database(), "caps": [{"amount": 1000, "per": "key"}]}
        key = launch(config, serve=False).run("keys", "create", "app").stdout.strip()
        replicas = [launch(config, FAST_CLOCK) for _ in range(2)]
        done = threading.Event()

        def keep_calling(replica):
            sent = []
            while not done.is_set():
                sent.append(replica.chat(headers={"x-api-key": key}))
                time.sleep(0.03)
            return sent

        with ThreadPoolExecutor(4) as pool:
            callers = [pool.submit(keep_calling, replica) for replica in replicas * 2]
            try:
                replicas[0].calls(20)
                server.stop()
                time.sleep(3)  # 30 seconds on the proxies' clocks
                server.start()
                restarted = timestamps.now()
                eventually(lambda: has_checked_a_cap_since(replicas[0], restarted))
            finally:
                done.set()
        sent = [reply for caller in callers for reply in caller.result()]
        assert {reply.status_code for reply in sent} == {200}
        booked = replicas[0].calls(len(sent))
        assert {call.id for call in booked} == {reply.headers["x-tallygate-call-id"] for reply in sent}
        assert {call.flags for call in booked} == {(), ("cap_unchecked",)}
        assert replicas[0].json("report")["totals"][0]["total_tokens"] == 1500 * len(sent)
        assert replicas[0].database.query("SELECT COUNT(*) FROM _cap_holds") == [(0,)]
