import asyncio
import os
import subprocess
import sys

import psutil
import pytest

from tallygate.evaluators.judges.chat_model import ModelError
from tallygate.evaluators.judges.local.process import ModelProcess
from tests.support.process import eventually

CHILD = """
import os, pathlib, time
from tallygate.evaluators.judges.local.child import attach, serve

def answer(echo=None, sleep=0, die=False, mark=None, download=0):
    print("noise from a library", flush=True)
    if die:
        os._exit(3)
    if mark:
        pathlib.Path(mark).write_text(str(os.getpid()))
    for done in range(0, download, 10**6):
        send({"downloading": "a/model", "done": done + 10**6, "total": download})
    time.sleep(sleep)
    return echo

send = attach()
serve(answer, send)
"""
PARENT = """
import asyncio, sys
from tallygate.evaluators.judges.local.process import ModelProcess
asyncio.run(ModelProcess("scripted_child").ask({"sleep": 60, "mark": sys.argv[1]}))
"""


@pytest.fixture
def process(tmp_path, monkeypatch):
    (tmp_path / "scripted_child.py").write_text(CHILD)
    monkeypatch.syspath_prepend(tmp_path)
    process = ModelProcess("scripted_child")
    yield process
    asyncio.run(process.close())


def test_each_caller_gets_its_own_reply_though_others_are_cancelled(process, capfd):
    async def run():
        await process.ask({})
        calls = [asyncio.create_task(process.ask({"echo": number, "sleep": 0.1})) for number in range(5)]
        await asyncio.sleep(0.03)
        calls[0].cancel()
        calls[2].cancel()
        return await asyncio.gather(calls[1], calls[3], calls[4])

    assert asyncio.run(run()) == [1, 3, 4]
    assert capfd.readouterr() == ("", "")


def test_a_download_is_told_by_tenths(process, caplog):
    assert asyncio.run(process.ask({"download": 200 * 10**6, "echo": "done"})) == "done"
    assert caplog.messages == [
        "downloading a/model for the local judge; this happens once",
        *(f"downloading a/model: {percent}% of 200 MB" for percent in range(10, 101, 10)),
    ]


def test_a_dead_child_fails_one_request_and_is_replaced(process):
    with pytest.raises(ModelError) as caught:
        asyncio.run(process.ask({"die": True}))
    assert caught.value.status == 503
    assert asyncio.run(process.ask({"echo": "中\n\ud800" * 100_000})) == "中\n\ud800" * 100_000


@pytest.mark.usefixtures("process")
def test_a_hung_child_is_given_up():
    with pytest.raises(ModelError, match="hung"):
        asyncio.run(ModelProcess("scripted_child", patience=0.5).ask({"sleep": 60}))


def test_closing_fails_the_requests_under_way(process):
    async def run():
        await process.ask({})
        calls = asyncio.gather(*(process.ask({"sleep": 60}) for _ in range(3)), return_exceptions=True)
        await asyncio.sleep(0.05)
        await process.close()
        async with asyncio.timeout(10):
            return await calls

    assert [error.status for error in asyncio.run(run())] == [503] * 3


@pytest.mark.usefixtures("process")
def test_a_busy_child_goes_when_its_parent_is_killed(tmp_path):
    mark = tmp_path / "pid"
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen([sys.executable, "-c", PARENT, mark], env=environment) as parent:
        try:
            eventually(lambda: mark.exists() and mark.read_text(), 30)
            child = psutil.Process(int(mark.read_text()))
            assert child.nice() >= 10
        finally:
            parent.kill()

    def is_gone():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    eventually(is_gone, 10)
