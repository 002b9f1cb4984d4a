"""Which headers cross the proxy."""

from collections.abc import Mapping

from multidict import CIMultiDict, istr

KEY_HEADERS = ("authorization", "api-key", "x-api-key")
_HOP_BY_HOP = frozenset({
    "connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "trailer",
    "transfer-encoding", "upgrade",
})  # fmt: skip
_NOT_SENT_UP = _HOP_BY_HOP | {"host", "content-length", "accept-encoding", "expect"}
_NOT_SENT_DOWN = _HOP_BY_HOP | {"content-length"}
# aiohttp has already undone these.
_DECODED = frozenset({"gzip", "deflate", "br", "zstd"})
_ACCEPT_ENCODING = istr("Accept-Encoding")


def for_upstream(received: Mapping[str, str]) -> CIMultiDict[str]:
    headers = _without(received, _NOT_SENT_UP)
    # Compression would cost CPU, and some servers hold events back to fill a block.
    headers[_ACCEPT_ENCODING] = "identity"
    return headers


def for_client(received: Mapping[str, str]) -> CIMultiDict[str]:
    return _without(received, _NOT_SENT_DOWN)


def _without(received: Mapping[str, str], unwanted: frozenset[str]) -> CIMultiDict[str]:
    headers = CIMultiDict(received)
    for name in received:
        lower = name.lower()
        if lower in unwanted or lower.startswith("x-tallygate-"):
            headers.popall(name, None)
            if lower == "connection":
                for named in received[name].split(","):
                    headers.popall(named.strip(), None)
        elif lower == "content-encoding" and received[name].lower() in _DECODED:
            headers.popall(name, None)
    return headers
