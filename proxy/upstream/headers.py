"""Which headers cross the proxy."""

from collections.abc import Mapping
from functools import lru_cache

from aiohttp import hdrs
from multidict import CIMultiDict, istr

from tallygate.accounting.storable import label
from tallygate.proxy.key_shapes import SIGN_IN_COOKIE

_HOP_BY_HOP = frozenset({
    "connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "trailer",
    "transfer-encoding", "upgrade",
})  # fmt: skip
_NOT_SENT_UP = _HOP_BY_HOP | {"host", "content-length", "accept-encoding", "expect"}
_NOT_SENT_DOWN = _HOP_BY_HOP | {"content-length"}
_REQUEST_ID_HEADERS = tuple(
    map(istr, ("x-request-id", "request-id", "x-amzn-requestid", "apim-request-id", "mistral-correlation-id"))
)
# aiohttp has already undone these.
_DECODED = frozenset({"gzip", "deflate", "br", "zstd"})


def for_upstream(received: Mapping[str, str]) -> CIMultiDict[str]:
    headers = _without(received, _NOT_SENT_UP)
    # Compression would cost CPU, and some servers hold events back to fill a block.
    headers[hdrs.ACCEPT_ENCODING] = "identity"
    if hdrs.COOKIE in headers:
        _drop_sign_in(headers)
    return headers


def for_client(received: Mapping[str, str]) -> CIMultiDict[str]:
    return _without(received, _NOT_SENT_DOWN)


def request_id(received: Mapping[str, str]) -> str | None:
    """The provider's own id of the call, which its support asks for."""
    name = next(filter(received.__contains__, _REQUEST_ID_HEADERS), None)
    return label(received[name]) if name else None


def _drop_sign_in(headers: CIMultiDict[str]) -> None:
    """A browser sends the dashboard's cookie only to /ui. Other clients may not mind its path."""
    for line in headers.popall(hdrs.COOKIE):
        others = [cookie for cookie in line.split(";") if cookie.partition("=")[0].strip() != SIGN_IN_COOKIE]
        if others:
            headers.add(hdrs.COOKIE, ";".join(others).lstrip())


def _without(received: Mapping[str, str], unwanted: frozenset[str]) -> CIMultiDict[str]:
    headers = CIMultiDict(received)
    if connection := headers.get(hdrs.CONNECTION):
        for named in connection.split(","):
            headers.popall(named.strip(), None)
    if (coding := headers.get(hdrs.CONTENT_ENCODING)) and coding.lower() in _DECODED:
        del headers[hdrs.CONTENT_ENCODING]
    for name in _to_drop(tuple(received), unwanted):
        headers.popall(name, None)
    return headers


@lru_cache(maxsize=64)
def _to_drop(names: tuple[str, ...], unwanted: frozenset[str]) -> list[istr]:
    """A client sends the same names with every call."""
    return [istr(name) for name in names if name.lower() in unwanted or name.lower().startswith("x-tallygate-")]
