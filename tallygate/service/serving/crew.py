"""A worker's ties to its parent and to the other workers, and the metrics of all of them."""

import asyncio
import multiprocessing
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path

import msgspec

from tallygate.proxy.telemetry.metrics import Metric, merged
from tallygate.service.serving.editions import Edition
from tallygate.service.serving.private_folder import make_private

Collect = Callable[[], list[Metric]]
_SECONDS_BETWEEN_SAVES = 1
_SECONDS_TO_ANSWER = 2


class Crew:
    """That of a process which serves alone."""

    number = 0

    async def metrics_of_all(self, collect: Collect) -> list[Metric]:
        return collect()


class Workers(Crew):
    """One worker's place among several.

    A counter must never go down, or Prometheus would count the whole of it again. So a worker saves its metrics before
    it shows them to anyone. The saved ones stand in while it is silent, and its replacement counts on from them.
    """

    def __init__(self, number: int, count: int, folder: Path, parent: Connection) -> None:
        """In `folder`, each worker has a socket that gives its metrics, and a file of those that it last gave."""
        self.number = number
        self._count = count
        self._folder = folder
        self._parent = parent
        self._inherited = self._saved_by(number)
        self._last_saved = b""
        self._server: asyncio.Server | None = None

    def report_ready(self) -> None:
        with suppress(ConnectionError):
            self._parent.send("ready")

    def obey(self, reload: Callable[[Edition], None], stop: Callable[[], None]) -> None:
        """Takes the parent's configs, and stops if the parent dies."""
        loop, parent = asyncio.get_running_loop(), multiprocessing.parent_process()
        assert parent

        def receive() -> None:
            try:
                reload(self._parent.recv())
            except (EOFError, OSError):
                loop.remove_reader(self._parent.fileno())

        def orphaned() -> None:
            loop.remove_reader(parent.sentinel)
            stop()

        loop.add_reader(self._parent.fileno(), receive)
        # The loop has made it non-blocking, but a large config comes in pieces, and `recv` must wait for them all.
        os.set_blocking(self._parent.fileno(), True)
        loop.add_reader(parent.sentinel, orphaned)

    @asynccontextmanager
    async def sharing(self, collect: Collect) -> AsyncIterator[None]:
        await self._listen(collect)
        try:
            yield
        finally:
            self._stop_listening()
        self._save(collect)

    async def keep_saving(self, collect: Collect) -> None:
        """So that a killed worker takes with it only its last second's counts."""
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_SAVES)
            if not self._socket_of(self.number).exists():  # someone has emptied the temporary folder
                await self._listen(collect)
            self._save(collect)

    async def metrics_of_all(self, collect: Collect) -> list[Metric]:
        # In the same order whoever asks, since a sum of floats taken in another order can be smaller.
        of_each = await asyncio.gather(*(self._metrics_of(number, collect) for number in range(self._count)))
        return [metric for metrics in of_each for metric in metrics]

    async def _listen(self, collect: Collect) -> None:
        async def report(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            writer.write(msgspec.json.encode(self._save(collect)))
            writer.close()

        self._stop_listening()
        make_private(self._folder)
        self._last_saved = b""
        self._server = await asyncio.start_unix_server(report, self._socket_of(self.number))

    def _stop_listening(self) -> None:
        if self._server:
            self._server.close()

    def _socket_of(self, number: int) -> Path:
        return self._folder / str(number)

    async def _metrics_of(self, number: int, collect: Collect) -> list[Metric]:
        if number == self.number:
            return self._save(collect)
        with suppress(OSError, TimeoutError, msgspec.DecodeError):
            async with asyncio.timeout(_SECONDS_TO_ANSWER):
                # If the folder was emptied, its saved metrics are gone too, and it is about to listen again.
                while not self._socket_of(number).exists() and not self._saved_by(number):
                    await asyncio.sleep(0.1)
                reader, writer = await asyncio.open_unix_connection(self._socket_of(number))
                try:
                    return msgspec.json.decode(await reader.read(), type=list[Metric])
                finally:
                    writer.close()
        return self._saved_by(number)

    def _save(self, collect: Collect) -> list[Metric]:
        metrics = merged(self._inherited + collect())
        # A gauge describes a moment, which will have passed.
        encoded = msgspec.json.encode([metric for metric in metrics if metric.kind != "gauge"])
        if encoded != self._last_saved:
            with suppress(OSError):  # a full disk must not take /metrics away
                partial = self._folder / f"{self.number}.partial"
                partial.write_bytes(encoded)
                partial.replace(self._folder / f"{self.number}.json")
                self._last_saved = encoded
        return metrics

    def _saved_by(self, number: int) -> list[Metric]:
        try:
            return msgspec.json.decode((self._folder / f"{number}.json").read_bytes(), type=list[Metric])
        except (OSError, msgspec.DecodeError):
            return []
