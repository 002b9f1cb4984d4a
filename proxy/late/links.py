"""Points a batch's link to its results at the proxy. An SDK follows that link, with the key that it holds for us."""

import re
from urllib.parse import quote

import msgspec
from multidict import CIMultiDict

from tallygate.proxy import wire_json
from tallygate.proxy.dialects.batches import BatchApi
from tallygate.proxy.exchange import Client, Incoming, PassingOn
from tallygate.proxy.faults import Guard

_RELAYED = ("x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip", "forwarded")


class LinkRewriter(PassingOn):
    def __init__(self, client: Client, api: BatchApi, incoming: Incoming, faults: list[str]) -> None:
        super().__init__(client)
        self._api = api
        self._incoming = incoming
        self._faults = faults

    async def send(self, status: int, headers: CIMultiDict[str], body: bytes) -> None:
        with Guard(self._faults, "reading"):
            rewritten = _with_our_links(body, self._api, _base_url(self._incoming)) if status < 300 else body
            if rewritten != body:
                body = rewritten
                headers["x-tallygate-rewrote"] = self._api.link_field or ""
        await super().send(status, headers, body)


def _with_our_links(body: bytes, api: BatchApi, base_url: str) -> bytes:
    """Every other byte stays as it was."""
    field = api.link_field or ""
    ours = {
        link: f"{base_url}/v1{api.path_of_file(batch_id).rest}"
        for batch_id, batch in api.batches_in(wire_json.parse_reply(body) or {})
        if (link := wire_json.as_text(batch.get(field)))
    }

    def rewrite(found: re.Match[bytes]) -> bytes:
        link = ours.get(msgspec.json.decode(found["link"]))
        return found["name"] + msgspec.json.encode(link) if link else found[0]

    return re.sub(rb'(?P<name>"%b"\s*:\s*)(?P<link>"(?:[^"\\]|\\.)*+")' % field.encode(), rewrite, body)


def _base_url(incoming: Incoming) -> str:
    """The proxy as the caller knows it. Empty makes a relative link, which the SDKs join to their own base URL."""
    headers, route = incoming.headers, incoming.route
    is_relayed = any(name in headers for name in _RELAYED)
    host = _first(headers.get("x-forwarded-host") or headers.get("host", ""))
    scheme = _first(headers.get("x-forwarded-proto", "")) if is_relayed else "http"
    # Behind another proxy, a guess at the scheme or the path could send the key in the clear, or astray.
    is_an_sdk = "x-stainless-lang" in headers
    if not (host and scheme) or (is_relayed and is_an_sdk):
        return ""
    upstream = f"/to/{quote(route.upstream, safe='')}" if route.upstream else ""
    tags = f"/t/{route.tags}" if route.tags else ""
    return f"{scheme}://{host}{upstream}{tags}"


def _first(listed: str) -> str:
    return listed.partition(",")[0].strip()
