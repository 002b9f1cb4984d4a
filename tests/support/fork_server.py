"""Imports the product once, and forks a real process for each `tallygate` command that a test runs.

Imports, the price table and the vocabulary are most of a command's CPU time, and the suite runs hundreds of commands.
`forks.py` starts this server and is its only client. A request is one line of JSON, with the three standard streams
attached. The reply is two lines: the new process's id, and later its exit status.
"""

import atexit
import gc
import importlib
import json
import os
import pkgutil
import runpy
import select
import signal
import socket
import sys
import tempfile
import time
from contextlib import suppress

STANDARD_STREAMS = 3


def preload():
    """Does what every command would do for itself. What fails here fails again in the command, where a test sees it."""
    gc.disable()
    with suppress(Exception):
        import psycopg  # noqa: F401
        import tiktoken
        from genai_prices.data_snapshot import get_snapshot

        import tallygate.cli
        import tallygate.evaluators.live.sampler
        import tallygate.evaluators.live.worker
        import tallygate.proxy.telemetry.prometheus
        from tallygate.accounting.ledger import bookkeeper

        # Most tests wait for a call to be booked.
        bookkeeper.SECONDS_BETWEEN_BATCHES = 0.03
        get_snapshot()
        tiktoken.get_encoding("o200k_base")
        tiktoken.get_encoding("cl100k_base")
        for module in pkgutil.walk_packages(tallygate.cli.__path__, "tallygate.cli."):
            importlib.import_module(module.name)
    gc.freeze()
    gc.enable()


def next_client(listener):
    """Waits for a request. The server ends when its standard input does, so it cannot outlive pytest."""
    ready, _, _ = select.select([listener, sys.stdin], [], [])
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:  # leaves no zombies
            pass
    if sys.stdin in ready:
        os._exit(0)
    return listener.accept()[0]


def serve(listener):
    """Returns only in a forked process, which is then ready to run its command."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    client = next_client(listener)
    preload()  # not before, so that tests that run no command do not pay for it
    while os.fork():
        client.close()
        client = next_client(listener)
    listener.close()
    with client:
        fork_and_report(client)


def fork_and_report(client):
    """Only a parent can learn an exit status, so each command gets a parent that does nothing but wait for it."""
    _, streams, _, _ = socket.recv_fds(client, 1, STANDARD_STREAMS)
    with client.makefile("rb") as lines:
        request = json.loads(lines.readline())
    pid = os.fork()
    if pid == 0:
        enter(request, streams)
        client.sendall(b"%d\n" % os.getpid())
        return
    for stream in streams:
        os.close(stream)
    _, status = os.waitpid(pid, 0)
    with suppress(ConnectionError):
        client.sendall(b"%d\n" % os.waitstatus_to_exitcode(status))
    os._exit(0)


def enter(request, streams):
    """Gives this process what it would have had from `subprocess.Popen`."""
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    if request["start_new_session"]:
        os.setsid()
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    tempfile.tempdir = None  # it remembers TMPDIR
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.argv = request["command"]


def speed_up_clock(times):
    real_clock, start = time.monotonic, time.monotonic()
    time.monotonic = lambda: start + (real_clock() - start) * times


def run_command():
    """The command is the `tallygate` script or `python -m MODULE`, with its arguments."""
    if sys.argv[:2] == [sys.executable, "-m"]:
        del sys.argv[:2]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(sys.argv[0], run_name="__main__")


def main():
    status = 1

    def leave():
        """Threads have been joined and all other exit hooks have run. Freeing each object would only take time."""
        with suppress(OSError, ValueError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status)

    atexit.register(leave)  # the first hook to be registered is the last to run
    serve(socket.socket(fileno=int(sys.argv[1])))
    if "TEST_CLOCK_SPEED" in os.environ:
        speed_up_clock(float(os.environ["TEST_CLOCK_SPEED"]))
    try:
        run_command()
        status = 0
    except SystemExit as stop:
        status = stop.code or 0


if __name__ == "__main__":
    main()
