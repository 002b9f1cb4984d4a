import asyncio
import threading
from datetime import UTC, datetime, timedelta

import aiohttp

from tallygate.accounting.transcript import Transcript
from tallygate.config import load_config
from tallygate.proxy.front_door.server import Server
from tallygate.service.gateway import Gateway
from tallygate.service.runtime import Runtime
from tallygate.service.serving.listener import address_of, listen
from tallygate.service.supervisor import Supervisor
from tests.support import books, replies
from tests.support.process import HELLO, eventually


def test_old_text_goes_though_nothing_is_sampled_any_more(launch):
    proxy = launch({"evaluation": {"retention_days": 7}}, serve="later")
    calls = [books.call_at(datetime.now(UTC) - timedelta(days)) for days in (8, 6)]
    old, recent = books.book(proxy.database, calls, Transcript([], "an answer"))
    proxy.start()
    eventually(lambda: proxy.transcript(old.id) is None)
    assert proxy.transcript(recent.id).answer == "an answer"


def test_sql_that_cannot_work_is_shown_as_a_fault_and_loses_no_call(launch):
    proxy = launch()
    with proxy.database.transaction():
        proxy.database.execute("ALTER TABLE calls RENAME COLUMN outcome TO outcom")
    reply = proxy.chat()
    eventually(lambda: proxy.http.get("/healthz").json()["jobs"]["bookkeeper"]["fault"] == "StatementRefused")
    assert proxy.http.get("/healthz").json()["status"] == "degraded"
    eventually(lambda: "outcome" in proxy.log)
    with proxy.database.transaction():
        proxy.database.execute("ALTER TABLE calls RENAME COLUMN outcom TO outcome")
    assert proxy.booked(reply).cost == "0.0075"


def test_a_task_that_dies_is_started_again(caplog):
    async def scenario():
        supervisor, runs, survived = Supervisor(), [], asyncio.Event()

        async def job():
            runs.append(None)
            if len(runs) == 1:
                raise KeyError("a caller's secret")
            survived.set()
            await asyncio.Event().wait()

        async with supervisor.running("chore", job), asyncio.timeout(10):
            await survived.wait()
        return supervisor.report()

    assert asyncio.run(scenario()) == {"chore": {"status": "failing", "deaths": 1, "fault": "KeyError"}}
    assert "'chore' died of KeyError" in caplog.text


def test_a_job_that_is_ended_by_no_ordinary_exception_is_started_again():
    supervisor, stopping, faults = Supervisor(), threading.Event(), [SystemExit(), asyncio.CancelledError()]

    def in_thread(stopping):
        if len(faults) == 2:
            raise faults.pop(0)

    async def scenario():
        survived = asyncio.Event()

        async def on_loop():
            if faults:
                raise faults.pop()
            survived.set()

        async with supervisor.running("task", on_loop), asyncio.timeout(10):
            await survived.wait()

    supervisor.start_thread("thread", in_thread, stopping).join(10)
    asyncio.run(scenario())
    assert [job["fault"] for job in supervisor.report().values()] == ["SystemExit", "CancelledError"]


def test_a_request_keeps_the_runtime_that_it_began_with(launch, provider):
    project = launch(serve=False)

    def config_at(price):
        project.configure(project.config | {"models": {"gpt-4o": {"price": {"per_call": price}}}})
        return load_config(project.folder / "config.yaml")

    async def scenario():
        async with Gateway(config_at(1)) as gateway, aiohttp.ClientSession() as session:
            listener, server = listen("127.0.0.1", 0), Server(gateway.handle)
            url, body = f"{address_of(listener)}/v1/chat/completions", {"model": "gpt-4o", "messages": HELLO}
            await server.start(listener)
            first = await session.post(url, json=body | {"stream": True})
            old = gateway.runtime
            gateway.use(Runtime.of(config_at(2)))
            await (await session.post(url, json=body)).read()
            await first.read()
            await server.stop(1)
            await old.upstreams.close()

    provider.script = [replies.chat_stream("Hello", 0.5, " there"), replies.chat()]
    asyncio.run(scenario())
    assert [call.cost for call in project.calls(2)] == ["1", "2"]
