"""The parent's side of the model process: one JSON line out, one back, one request at a time."""

import asyncio
import json
import logging
import os
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from tallygate.evaluators.judges.chat_model import ModelError
from tallygate.evaluators.judges.local.languages import CannotRead

# A child that says nothing for so long is taken to hang.
_PATIENCE_SECONDS = 900
log = logging.getLogger(__name__)


class ModelProcess:
    """Runs a module as a child process, which is started when it is first needed and again if it dies.

    A thread does the talking, so a cancelled caller can't leave half a request or an unread reply in the pipes.
    """

    def __init__(self, module: str, *arguments: str, patience: float = _PATIENCE_SECONDS) -> None:
        # -P: a stray torch.py in the working folder is not to be imported.
        self._command = [sys.executable, "-P", "-m", module, *arguments]
        self._patience = patience
        self._lock = threading.Lock()
        self._waiting: deque[tuple[Mapping[str, object], Future[Any]]] = deque()
        self._is_serving = False
        self._child: subprocess.Popen[bytes] | None = None

    async def ask(self, request: Mapping[str, object]) -> Any:
        reply: Future[Any] = Future()
        with self._lock:
            self._waiting.append((request, reply))
            if not self._is_serving:
                threading.Thread(target=self._serve, name="local-judge", daemon=True).start()
                self._is_serving = True
        return await asyncio.wrap_future(reply)

    async def close(self) -> None:
        with self._lock:
            child = self._child
            self._child = None
            abandoned = list(self._waiting)
            self._waiting.clear()
        for _, reply in abandoned:
            if reply.set_running_or_notify_cancel():
                reply.set_exception(ModelError(503, "the local judge was closed"))
        if child:
            child.kill()
            await asyncio.to_thread(_bury, child)

    def _serve(self) -> None:
        """The thread's work. It ends when no request waits."""
        while True:
            with self._lock:
                if not self._waiting:
                    self._is_serving = False
                    return
                request, reply = self._waiting.popleft()
                if not reply.set_running_or_notify_cancel():
                    continue
                try:
                    child = self._living_child()
                except OSError as error:
                    reply.set_exception(ModelError(503, f"the local judge could not start: {error}"))
                    continue
            try:
                reply.set_result(self._exchange(child, request))
            except Exception as error:  # Whatever it is, the caller waits for it.
                reply.set_exception(error)

    def _living_child(self) -> subprocess.Popen[bytes]:
        if self._child and self._child.poll() is None:
            return self._child
        if self._child:
            _bury(self._child)
        import_path = os.pathsep.join(os.path.abspath(folder) for folder in sys.path)
        self._child = subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": import_path},
            # Out of reach of the terminal's Ctrl-C. Not a new session, which Linux would schedule as our equal.
            process_group=0,
        )
        return self._child

    def _exchange(self, child: subprocess.Popen[bytes], request: Mapping[str, object]) -> Any:
        assert child.stdin and child.stdout
        try:
            child.stdin.write(json.dumps(request).encode() + b"\n")
            child.stdin.flush()
            reply = _receive(child, self._patience)
            download = _DownloadLog()
            while "downloading" in reply:
                download.tell(reply["downloading"], reply["done"], reply["total"])
                # A download takes as long as the line is slow, and the hub's client has its own timeouts.
                reply = _receive(child, threading.TIMEOUT_MAX)
        except (OSError, ValueError):
            status = _bury(child)
            raise ModelError(503, f"the local judge's process died or hung (exit status {status})") from None
        if "cannot_read" in reply:
            raise CannotRead(reply["cannot_read"])
        if "error" in reply:
            raise ModelError(reply["status"], reply["error"])
        return reply["result"]


class _DownloadLog:
    """Says that a download begins, and then each further tenth of it."""

    def __init__(self) -> None:
        self._tenths_told: dict[str, int] = {}

    def tell(self, model: str, done: int, total: int) -> None:
        if model not in self._tenths_told:
            log.warning("downloading %s for the local judge; this happens once", model)
            self._tenths_told[model] = 0
        tenths = 10 * done // total if total else 0
        if tenths > self._tenths_told[model]:
            log.warning("downloading %s: %d%% of %d MB", model, 100 * done // total, total // 10**6)
            self._tenths_told[model] = tenths


def _receive(child: subprocess.Popen[bytes], seconds: float) -> Any:
    """The next reply. A child that is late is killed, which ends the read with a ValueError."""
    assert child.stdout
    deadline = threading.Timer(seconds, child.kill)
    deadline.daemon = True
    deadline.start()
    try:
        return json.loads(child.stdout.readline())
    finally:
        deadline.cancel()


def _bury(child: subprocess.Popen[bytes]) -> int:
    """Kills the child if it still lives, and returns its exit status."""
    child.kill()
    for pipe in (child.stdin, child.stdout):
        if pipe:
            with suppress(OSError):
                pipe.close()
    return child.wait()
