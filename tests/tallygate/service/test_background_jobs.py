import asyncio
import threading
from datetime import UTC, datetime, timedelta

from tallygate.accounting.transcript import Transcript
from tallygate.service.supervisor import Supervisor
from tests.support import books
from tests.support.process import eventually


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
