"""Starts `tallygate` processes: forked from `fork_server.py` where that makes no difference, else from the executable.

To rule the fork server out as a failure's cause, set TEST_WITHOUT_FORKS=1, for the suite or in one process's `env`.
"""

import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

COMMAND = [str(Path(sys.executable).with_name("tallygate"))]
EXECUTABLE = {"TEST_WITHOUT_FORKS": "1"}
"""As a process's `env`, it has the process started from the executable."""
# Python or a library reads these while the fork server starts, so a forked process would miss a change to them.
_READ_AT_START = re.compile("PYTHON|LANG$|LC_|TZ$|SSL_CERT_|TIKTOKEN_")
_STREAMS = ("stdin", "stdout", "stderr")


@contextmanager
def server():
    """Runs the fork server, for this process and those that inherit its environment."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        address = os.environ["TEST_FORK_SERVER"] = f"{folder}/socket"
        os.environ["TEST_FORK_SERVER_SAW"] = _start_up_variables(os.environ)
        listener.bind(address)
        listener.listen()
        command = [sys.executable, "-P", "-m", "tests.support.fork_server", str(listener.fileno())]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, pass_fds=[listener.fileno()]):
            listener.close()  # so that a client gets an error, and does not wait, if the server dies
            yield


def popen(command, *, cwd, env=None, **options):
    """As `subprocess.Popen`, for a command that begins with COMMAND, or with `sys.executable, "-m"`."""
    env = dict(os.environ if env is None else env)
    can_fork = (
        "TEST_WITHOUT_FORKS" not in env
        and _start_up_variables(env) == os.environ.get("TEST_FORK_SERVER_SAW")
        and options.keys() <= {*_STREAMS, "start_new_session"}
        and all(options.get(name) not in (subprocess.PIPE, subprocess.STDOUT) for name in _STREAMS)
    )
    if can_fork or "TEST_CLOCK_SPEED" in env:  # only the fork server can change a process's clock
        return ForkedProcess(command, cwd, env, **options)
    return subprocess.Popen(command, cwd=cwd, env=env, **options)


def _start_up_variables(env):
    return json.dumps({name: env[name] for name in sorted(env) if _READ_AT_START.match(name)})


class ForkedProcess:
    """The part of `subprocess.Popen` that has nothing to do with pipes."""

    def __init__(self, command, cwd, env, stdin=subprocess.DEVNULL, stdout=1, stderr=2, start_new_session=False):
        self.args = command
        self.returncode = None
        request = {"command": command, "cwd": os.path.abspath(cwd), "env": env, "start_new_session": start_new_session}
        with socket.socket(socket.AF_UNIX) as connection, open(os.devnull, "r+b") as nothing:
            connection.connect(os.environ["TEST_FORK_SERVER"])
            streams = [nothing if stream == subprocess.DEVNULL else stream for stream in (stdin, stdout, stderr)]
            socket.send_fds(connection, [b"\n"], [each if isinstance(each, int) else each.fileno() for each in streams])
            connection.sendall(json.dumps(request, default=os.fspath).encode() + b"\n")
            # Unbuffered, so that reading the first line cannot hide the second from `wait`.
            self._replies = connection.makefile("rb", buffering=0)
        self.pid = int(self._replies.readline())

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout=None):
        if self.returncode is None:
            watch = select.poll()
            watch.register(self._replies, select.POLLIN)
            if not watch.poll(None if timeout is None else timeout * 1000):
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._replies:
                self.returncode = int(self._replies.readline())
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.wait()
