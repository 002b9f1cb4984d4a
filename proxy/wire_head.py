"""Writes the head of an HTTP message with every byte as it came."""

from aiohttp.http import StreamWriter
from multidict import CIMultiDict

HEADER_LINE_BYTES = 64 << 10


class ExactWriter(StreamWriter):
    """aiohttp reads bytes that are not UTF-8 as lone surrogates, and its own writer drops those."""

    async def write_headers(self, status_line: str, headers: CIMultiDict[str]) -> None:
        # Always, because it also refuses the line breaks by which a header could be smuggled in.
        await super().write_headers(status_line, headers)
        if not (status_line.isascii() and "".join(headers.values()).isascii()):
            lines = [status_line, *(f"{name}: {value}" for name, value in headers.items()), "", ""]
            self._headers_buf = "\r\n".join(lines).encode(errors="surrogateescape")
