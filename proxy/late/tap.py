"""Stands between the relay and the app while a file is downloaded, and shows a copy to a reader of results."""

from multidict import CIMultiDict

from tallygate.proxy.exchange import Client, PassingOn
from tallygate.proxy.faults import Guard
from tallygate.proxy.late.results import ResultReader


class ResultTap(PassingOn):
    """Each piece is read before it is passed on, so whatever the app has had is in the journal."""

    def __init__(self, client: Client, reader: ResultReader, faults: list[str]) -> None:
        super().__init__(client)
        self._reader: ResultReader | None = reader
        self._faults = faults
        self._is_whole_file = False
        self._bytes_to_come: int | None = None

    async def start(self, status: int, headers: CIMultiDict[str]) -> None:
        if status not in (200, 206):
            self._reader = None
        self._is_whole_file = status == 200
        if "content-length" in headers:
            self._bytes_to_come = int(headers["content-length"])
        await super().start(status, headers)

    async def write(self, data: bytes) -> None:
        # If the reading fails, the reader is not put back, and the download goes on without it.
        reader, self._reader = self._reader, None
        if reader:
            with Guard(self._faults, "metering"):
                await reader.feed(data)
                self._reader = reader
        if self._bytes_to_come is not None:
            self._bytes_to_come -= len(data)
            if self._bytes_to_come == 0:  # the app may hang up as soon as it has these
                await self._finish(self._is_whole_file)
        await super().write(data)

    async def end(self) -> None:
        await self._finish(self._is_whole_file)
        await super().end()

    async def aclose(self) -> None:
        await self._finish(is_whole=False)

    async def _finish(self, is_whole: bool) -> None:
        reader, self._reader = self._reader, None
        if reader:
            with Guard(self._faults, "metering"):
                await reader.finish(is_whole)
