"""The dashboard's side of HTTP: guards, headers and static files. Pages are drawn elsewhere."""

from functools import cache
from pathlib import Path

from aiohttp import web

from tallygate.config import Config
from tallygate.dashboard.forms import read_form, wrong_method
from tallygate.dashboard.messages import Ask, Reply, Viewer
from tallygate.dashboard.renderer import Renderer
from tallygate.proxy.key_shapes import SIGN_IN_COOKIE

_REVIEW_PAGE = "/ui/review"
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

    async def handle(self, request: web.BaseRequest, viewer: Viewer | None = None) -> web.StreamResponse:
        """It checks no key: `door` does, and says who the viewer is."""
        return respond(await self._reply(request, viewer or Viewer()))

    async def close(self) -> None:
        await self._renderer.close()

    async def _reply(self, request: web.BaseRequest, viewer: Viewer) -> Reply:
        path = request.path.rstrip("/")
        cookies = {name: value for name, value in request.cookies.items() if name != SIGN_IN_COOKIE}
        ask = Ask(path, request.rel_url.raw_query_string, cookies=cookies, viewer=viewer)
        if request.method in ("GET", "HEAD"):
            return static_file(path) if path in _STATIC else await self._renderer.ask(ask)
        if request.method == "POST" and path == _REVIEW_PAGE:
            form = await read_form(request)
            return form if isinstance(form, Reply) else await self._renderer.ask(ask._replace(form=form))
        return wrong_method("GET, HEAD, POST" if path == _REVIEW_PAGE else "GET, HEAD")


def respond(reply: Reply) -> web.Response:
    return web.Response(status=reply.status, body=reply.body, headers=_HEADERS | reply.headers)


@cache
def static_file(path: str) -> Reply:
    pattern, content_type = _STATIC[path]
    body = b"\n".join(file.read_bytes() for file in sorted((Path(__file__).parent / "static").glob(pattern)))
    return Reply(200, {"Content-Type": content_type, "Cache-Control": "private, max-age=300"}, body)
