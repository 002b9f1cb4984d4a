"""The dashboard's side of HTTP: guards, headers and static files. Pages are drawn elsewhere."""

import asyncio
from functools import cache
from pathlib import Path

from aiohttp import web

from tallygate.config import Config
from tallygate.dashboard.messages import Ask, Reply, plain
from tallygate.dashboard.renderer import Renderer

_REVIEW_PAGE = "/ui/review"
_LARGEST_FORM = 4096
_FORM_SECONDS = 10
# Each is the files that match, joined in the order of their names.
_STATIC = {
    "/ui/static/style.css": ("styles/*.css", "text/css; charset=utf-8"),
    "/ui/static/keys.js": ("scripts/*.js", "text/javascript; charset=utf-8"),
    "/ui/static/icon.svg": ("icon.svg", "image/svg+xml"),
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    # With no-referrer, browsers would send our own forms with `Origin: null`.
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Dashboard:
    """Answers requests whose path begins with /ui. `banner` is a sentence to show on every page."""

    def __init__(self, config: Config, banner: str | None = None) -> None:
        self._renderer = Renderer(config, banner)

    def use(self, config: Config) -> None:
        self._renderer.use(config)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        reply = await self._reply(request)
        return web.Response(status=reply.status, body=reply.body, headers=_HEADERS | reply.headers)

    async def close(self) -> None:
        await self._renderer.close()

    async def _reply(self, request: web.BaseRequest) -> Reply:
        path = request.path.rstrip("/")
        query = request.rel_url.raw_query_string
        if request.method in ("GET", "HEAD"):
            if path in _STATIC:
                return _static(path)
            return await self._renderer.ask(Ask(path, query, cookies=dict(request.cookies)))
        if request.method == "POST" and path == _REVIEW_PAGE:
            return await self._post_label(request, path, query)
        allowed = "GET, HEAD, POST" if path == _REVIEW_PAGE else "GET, HEAD"
        refusal = plain(405, f"This page takes only {allowed}.")
        return refusal._replace(headers=refusal.headers | {"Allow": allowed})

    async def _post_label(self, request: web.BaseRequest, path: str, query: str) -> Reply:
        if _is_from_another_site(request):
            return plain(403, "Labels can be posted only from the dashboard's own review page.")
        try:
            form = await _small_body(request)
        except (TimeoutError, ConnectionError, web.RequestPayloadError):
            return plain(400, "The form did not arrive whole.")
        if form is None:
            return plain(413, f"A label's form is at most {_LARGEST_FORM} bytes.")
        return await self._renderer.ask(Ask(path, query, form, dict(request.cookies)))


def _is_from_another_site(request: web.BaseRequest) -> bool:
    """A browser sends at least one of these headers with a POST, and no page can forge them."""
    if request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
        return True
    origin = request.headers.get("Origin")
    if origin is None:
        return False
    host = request.host.lower()
    return origin.lower() not in (f"http://{host}", f"https://{host}")


async def _small_body(request: web.BaseRequest) -> bytes | None:
    """None if it is too large for a form."""
    body = b""
    async with asyncio.timeout(_FORM_SECONDS):
        while chunk := await request.content.read(_LARGEST_FORM):
            body += chunk
            if len(body) > _LARGEST_FORM:
                return None
    return body


@cache
def _static(path: str) -> Reply:
    pattern, content_type = _STATIC[path]
    body = b"\n".join(file.read_bytes() for file in sorted((Path(__file__).parent / "static").glob(pattern)))
    return Reply(200, {"Content-Type": content_type, "Cache-Control": "private, max-age=300"}, body)
