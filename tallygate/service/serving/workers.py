"""Several serving processes on one port, and the metrics of all of them."""

import asyncio
import logging
import multiprocessing
import multiprocessing.connection
import signal
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from pathlib import Path

import msgspec

from tallygate.proxy.telemetry.metrics import Metric

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Crew:
    """One worker's place among the others."""

    number: int = 0
    folder: Path | None = None
    """Where each worker has a socket that gives its metrics. None if this one is alone."""

    @asynccontextmanager
    async def joined(self, collect: Callable[[], list[Metric]], stop: Callable[[], None]) -> AsyncIterator[None]:
        if self.folder is None:
            yield
            return

        async def report(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            writer.write(msgspec.json.encode(collect()))
            writer.close()

        def orphaned() -> None:
            loop.remove_reader(sentinel)
            stop()

        loop, parent = asyncio.get_running_loop(), multiprocessing.parent_process()
        assert parent
        sentinel = parent.sentinel
        loop.add_reader(sentinel, orphaned)
        async with await asyncio.start_unix_server(report, self.folder / str(self.number)):
            yield

    async def others_metrics(self) -> list[Metric]:
        paths = [path for path in self.folder.iterdir() if path.name != str(self.number)] if self.folder else []
        return [metric for metrics in await asyncio.gather(*map(_metrics_at, paths)) for metric in metrics]


async def _metrics_at(path: Path) -> list[Metric]:
    with suppress(OSError, TimeoutError, msgspec.DecodeError):
        async with asyncio.timeout(5):
            reader, writer = await asyncio.open_unix_connection(path)
            try:
                return msgspec.json.decode(await reader.read(), type=list[Metric])
            finally:
                writer.close()
    return []


def supervise(count: int, work: Callable[[Crew], None], on_stop: Callable[[], None]) -> None:
    """Keeps `count` workers running until a signal comes. No thread or connection may exist yet: they are forked."""
    running: dict[int, BaseProcess] = {}
    signals: list[int] = []
    for kind in (signal.SIGINT, signal.SIGTERM):
        signal.signal(kind, lambda number, frame: signals.append(number))

    def begin(crew: Crew) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        work(crew)

    with tempfile.TemporaryDirectory(prefix="tallygate-") as folder:
        while not signals:
            for number in range(count):
                if number in running and not running[number].is_alive():
                    log.error("worker %d ended with status %s; starting another", number, running.pop(number).exitcode)
                    time.sleep(1)
                if number not in running:
                    running[number] = multiprocessing.get_context("fork").Process(
                        target=begin, args=[Crew(number, Path(folder))]
                    )
                    running[number].start()
            multiprocessing.connection.wait([process.sentinel for process in running.values()], timeout=0.1)
        on_stop()
        for process in running.values():
            process.terminate()
        for process in running.values():
            process.join()
    if any(process.exitcode == 1 for process in running.values()):  # it dropped calls, or could not stop in time
        sys.exit(1)
