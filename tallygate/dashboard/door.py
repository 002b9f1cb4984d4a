"""Stands before the dashboard: finds out who is looking, and signs browsers in and out."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from http import HTTPStatus
from typing import TypeVar

from aiohttp import web

from tallygate.accounting.database.interface import Database, DatabaseUnavailable, StatementRefused
from tallygate.dashboard import sign_in_page
from tallygate.dashboard.address import Address
from tallygate.dashboard.forms import read_form, wrong_method
from tallygate.dashboard.front import Dashboard, respond, static_file
from tallygate.dashboard.messages import Reply, Viewer
from tallygate.dashboard.sign_in_page import SIGN_IN, SIGN_OUT
from tallygate.proxy.access.admission import Access
from tallygate.proxy.access.key_ring import KeyRing
from tallygate.proxy.access.sign_in_store import LIFETIME, SignInStore
from tallygate.proxy.front_door.server import refuse
from tallygate.proxy.key_shapes import SIGN_IN_COOKIE, key_in
from tallygate.proxy.refusal import Refusal

_log = logging.getLogger(__name__)
_Result = TypeVar("_Result")
_DATABASE_SECONDS = 5
# It outlasts the sign-in, so that a page left open can say why it asks again.
_COOKIE_SECONDS = int((LIFETIME + timedelta(days=1)).total_seconds())
# All that is served to a stranger, beside the sign-in page that needs them.
_OPEN_FILES = {f"{SIGN_IN}/{name}": f"/ui/static/{name}" for name in ("style.css", "icon.svg")}


class _LedgerAway(Exception):
    """Sign-ins can be neither checked nor stored just now."""


class Door:
    """A browser with no key is sent to the sign-in page. A script gets a JSON error and a challenge."""

    def __init__(self, dashboard: Dashboard, access: Callable[[], Access], keys: KeyRing, database: Database) -> None:
        self._dashboard = dashboard
        self._access = access
        self._keys = keys
        self._sign_ins = SignInStore(database)
        # Threads of its own, which a database that hangs takes from nobody else.
        self._threads = ThreadPoolExecutor(2, "sign-ins")

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.path.rstrip("/")
        if path in _OPEN_FILES:
            return respond(static_file(_OPEN_FILES[path]))
        try:
            if path == SIGN_IN:
                return await self._sign_in(request)
            if path == SIGN_OUT:
                return await self._sign_out(request)
            return await self._let_in(request)
        except _LedgerAway:
            return respond(sign_in_page.ledger_away(_wanted(request) if path == SIGN_IN else str(request.rel_url)))

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        await self._dashboard.close()

    async def _let_in(self, request: web.BaseRequest) -> web.StreamResponse:
        token = request.cookies.get(SIGN_IN_COOKIE)
        signed_in = await self._in_ledger(lambda: self._sign_ins.key_of(token)) if token else None
        try:
            key = await self._access().find_viewer(request.method, request.headers, signed_in)
        except Refusal as refusal:
            return _turn_away(request, refusal)
        if token and key is None:
            # On this machine no key is needed, but a team's page that is left open must not turn into everyone's.
            return _turn_away(request, Refusal(401, "invalid_api_key", "This sign-in has ended; sign in again."))
        viewer = Viewer(key.name, key.views, key is signed_in) if key else Viewer()
        return await self._dashboard.handle(request, viewer)

    async def _sign_in(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.method in ("GET", "HEAD"):
            return respond(sign_in_page.asking(_query(request).get("after")))
        if request.method != "POST":
            return respond(wrong_method("GET, HEAD, POST"))
        form = await read_form(request)
        if isinstance(form, Reply):
            return respond(form)
        typed = Address.parse("", form.decode(errors="replace")).get("key") or ""
        secret = key_in(typed.strip())
        key = next(iter(await self._keys.find([secret])), None)
        if key is None or not key.may_view:
            return respond(sign_in_page.refusing(key, secret))
        token = await self._in_ledger(lambda: self._sign_ins.begin(secret, request.cookies.get(SIGN_IN_COOKIE)))
        response = _redirect(_wanted(request))
        # Lax, so that a link in a chat or a mail opens signed in.
        response.set_cookie(
            SIGN_IN_COOKIE,
            token,
            path="/ui",
            max_age=_COOKIE_SECONDS,
            httponly=True,
            samesite="Lax",
            secure=_came_over_tls(request),
        )
        return response

    async def _sign_out(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.method in ("GET", "HEAD"):
            return _redirect("/ui")
        if request.method != "POST":
            return respond(wrong_method("GET, HEAD, POST"))
        form = await read_form(request)
        if isinstance(form, Reply):
            return respond(form)
        response = _redirect(sign_in_page.link("/ui", after="sign-out"))
        response.del_cookie(SIGN_IN_COOKIE, path="/ui")
        if token := request.cookies.get(SIGN_IN_COOKIE):
            # The browser forgets its token even while the ledger cannot.
            with suppress(_LedgerAway):
                await self._in_ledger(lambda: self._sign_ins.end(token))
        return response

    async def _in_ledger(self, work: Callable[[], _Result]) -> _Result:
        try:
            async with asyncio.timeout(_DATABASE_SECONDS):
                return await asyncio.get_running_loop().run_in_executor(self._threads, work)
        except (TimeoutError, DatabaseUnavailable, StatementRefused) as error:
            _log.warning("the dashboard cannot check or store a sign-in: %s", str(error) or "the database is too slow")
            raise _LedgerAway from error


def _turn_away(request: web.BaseRequest, refusal: Refusal) -> web.Response:
    if refusal.code == "foreign_origin":
        return refuse(refusal)
    was_signed_in = SIGN_IN_COOKIE in request.cookies
    if _opens_a_page(request):
        response = _redirect(sign_in_page.link(str(request.rel_url), after="end" if was_signed_in else None))
        if was_signed_in:
            response.del_cookie(SIGN_IN_COOKIE, path="/ui")
        return response
    response = refuse(refusal)
    if was_signed_in or "Sec-Fetch-Site" in request.headers:
        # A page that is open asked for this, and the challenge would put the browser's own prompt over it.
        response.headers.popall("WWW-Authenticate", None)
    return response


def _opens_a_page(request: web.BaseRequest) -> bool:
    # Java's own client asks for HTML unless told otherwise, and sends its password only when challenged.
    is_java = request.headers.get("User-Agent", "").startswith("Java/")
    return "text/html" in request.headers.get("Accept", "") and not is_java


def _came_over_tls(request: web.BaseRequest) -> bool:
    """TLS ends at a server in front. If that does not say so, the browser's `Origin` does."""
    forwarded = request.headers.get("X-Forwarded-Proto", "")
    return forwarded.startswith("https") or request.headers.get("Origin", "").startswith("https:")


def _query(request: web.BaseRequest) -> Address:
    return Address.parse("", request.rel_url.raw_query_string)


def _wanted(request: web.BaseRequest) -> str:
    return sign_in_page.own_page(_query(request).get("next"))


def _redirect(url: str) -> web.Response:
    return respond(Reply(HTTPStatus.SEE_OTHER, {"Location": url}))
