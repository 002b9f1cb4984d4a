"""The real `tallygate` process, and what a test needs to look at it from outside."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time

import httpx2
import yaml

from tallygate.accounting.database.connect import open_database
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.selection import Selection
from tallygate.evaluators.scores.score_store import ScoreStore
from tests.support.forks import COMMAND, popen

HELLO = [{"role": "user", "content": "Hello"}]
FAST_CLOCK = {"TEST_CLOCK_SPEED": "10"}
"""As a process's `env`, it makes `time.monotonic` run ten times as fast there. Sleeps and uvloop's timers do not."""
_SECONDS_FOR_A_COMMAND = 900


def eventually(look, seconds=15):
    """The first true value that `look` gives."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return found


def run(*args, cwd, env=None, status=0, input=None):
    command = [*COMMAND, *map(str, args)]
    env = os.environ | {"COLUMNS": "80"} | (env or {})
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        stdin = subprocess.DEVNULL if input is None else subprocess.PIPE
        process = popen(command, cwd=cwd, env=env, stdin=stdin, stdout=stdout, stderr=stderr)
        try:
            if input is not None:
                process.communicate(input.encode(), _SECONDS_FOR_A_COMMAND)
            process.wait(_SECONDS_FOR_A_COMMAND)
        finally:
            process.kill()
        stdout.seek(0)
        stderr.seek(0)
        done = subprocess.CompletedProcess(command, process.returncode, stdout.read(), stderr.read())
    assert status in (done.returncode, None), done.stderr + done.stdout
    return done


def mistake(*args, cwd, env=None):
    """The one line that a user's mistake gets."""
    done = run(*args, cwd=cwd, env=env, status=2)
    assert done.stdout == ""
    [line] = done.stderr.splitlines()
    return line


class Project:
    """A folder with a config and a ledger."""

    def __init__(self, folder, config, env=None):
        self.folder, self.env = folder, env or {}
        self.configure(config)
        self._database = None

    def configure(self, config):
        self.config = config
        (self.folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False, allow_unicode=True))

    @property
    def location(self):
        return (
            self.config["database"] if "://" in self.config["database"] else str(self.folder / self.config["database"])
        )

    @property
    def database(self):
        if self._database is None:
            self._database = open_database(self.location)
        return self._database

    def run(self, *args, env=None, **options):
        return run(*args, cwd=self.folder, env=self.env | (env or {}), **options)

    def json(self, *args, **options):
        return json.loads(self.run(*args, "--format", "json", **options).stdout)

    def mistake(self, *args):
        return mistake(*args, cwd=self.folder, env=self.env)

    def calls(self, at_least=0, **filters):
        """Oldest first."""
        selection = Selection(filters={name: [value] for name, value in filters.items()})

        def look():
            calls = list(CallStore(self.database).newest(selection, None))
            return len(calls) >= at_least and [calls[::-1]]

        return eventually(look)[0]

    def booked(self, reply):
        """The call behind a reply, or an id."""
        call_id = reply if isinstance(reply, str) else reply.headers["x-tallygate-call-id"]
        return eventually(lambda: CallStore(self.database).get(call_id))

    def transcript(self, reply):
        return CallStore(self.database).transcript(self.booked(reply).id)

    def scores(self, reply, count=1, seconds=15):
        call_id, store = self.booked(reply).id, ScoreStore(self.database)
        eventually(lambda: len(store.of_call(call_id)) >= count, seconds)
        return {score.evaluator: score for score in store.of_call(call_id)}

    def close(self):
        if self._database:
            self._database.close()


class Proxy(Project):
    process = None

    def start(self, *args, module=None, **options):
        """`module` is run in place of the `tallygate` program. It changes the product, and then calls its `main`."""
        self._log = self.folder / f"serve-{time.monotonic_ns()}.log"
        with self._log.open("wb") as log:
            command = [*([sys.executable, "-m", module] if module else COMMAND), *(args or ["serve"])]
            self.process = popen(command, cwd=self.folder, env=os.environ | self.env, stderr=log, **options)
        found = eventually(lambda: re.search(r"(http://\S+?)/(v1|ui)", self.log) or self.process.poll() is not None, 60)
        assert found is not True, self.log
        self.origin = found[1]
        self.url, self.port = f"{self.origin}/v1", int(self.origin.rpartition(":")[2])
        self.http = httpx2.Client(base_url=self.origin, timeout=30, trust_env=False, verify=False)
        return self

    @property
    def log(self):
        return self._log.read_text()

    def chat(self, model="gpt-4o", messages=HELLO, headers=None, **fields):
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        return self.post("/v1/chat/completions", {"model": model, "messages": messages, **fields}, headers)

    def post(self, path, body, headers=None):
        headers = {"content-type": "application/json"} | (headers or {})
        return self.http.post(path, content=body if isinstance(body, bytes) else json.dumps(body), headers=headers)

    def open_stream(self, path="/v1/chat/completions", headers=None, **fields):
        body = {"model": "gpt-4o", "messages": HELLO, "stream": True} | fields
        return self.http.stream("POST", path, json=body, headers=headers)

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        lines = [line for line in self.http.get("/metrics").text.splitlines() if re.match(rf"{name}[{{ ]", line)]
        return sum(float(line.split()[-1]) for line in lines if all(f'{k}="{v}"' in line for k, v in labels.items()))

    def health(self):
        """On a new connection, which any worker may take."""
        return httpx2.get(f"{self.origin}/healthz", trust_env=False, verify=False, timeout=30).json()

    def reload(self, **changes):
        """Changes the config, sends SIGHUP, and waits until every worker has taken it up."""
        workers = self.config["listen"].get("workers", 1)
        done = self.log.count("reloaded the config") + workers
        self.configure(self.config | changes)
        self.process.send_signal(signal.SIGHUP)
        eventually(lambda: self.log.count("reloaded the config") >= done)

    def stop(self, how=signal.SIGTERM):
        if self.process and self.process.poll() is None:
            self.process.send_signal(how)
            self.process.wait(40)

    def close(self):
        self.stop(signal.SIGKILL)
        super().close()
        if self.process:
            assert "Traceback" not in self.log, self.log
