"""The sign-in page. It is drawn in the proxy, so that a stranger cannot start or hold up the process for pages."""

import re
from functools import cache
from html import escape
from http import HTTPStatus
from pathlib import Path
from string import Template
from urllib.parse import unquote, urlencode

from tallygate.dashboard.messages import Reply
from tallygate.proxy.access.key_store import Key
from tallygate.proxy.key_shapes import OWN_PREFIX

SIGN_IN = "/ui/sign-in"
SIGN_OUT = "/ui/sign-out"
_OWN_PAGE = re.compile(r"/ui([/?][!-~]*)?")
_AFTER = {
    "sign-out": "You have signed out.",
    "end": "Your sign-in has ended, or its key was revoked or has expired.",
}


def link(wanted: str, after: str | None) -> str:
    """To the sign-in page, which leads on to `wanted`."""
    query = urlencode({"next": wanted} | ({"after": after} if after else {}), safe="/:", errors="replace")
    return f"{SIGN_IN}?{query}"


def own_page(url: str | None) -> str:
    """The URL if it is one of the dashboard's, or else the overview: a link must not lead a reader elsewhere."""
    if not url or not _OWN_PAGE.fullmatch(url):
        return "/ui"
    path = unquote(url.partition("?")[0])
    return "/ui" if ".." in path or path.startswith(SIGN_IN) else url


def asking(after: str | None) -> Reply:
    news = _AFTER.get(after or "")
    return _page(HTTPStatus.OK, f'<p class="news" role="status">{news}</p>' if news else "")


def refusing(key: Key | None, secret: str) -> Reply:
    return _page(HTTPStatus.FORBIDDEN, f'<p class="news bad" role="alert">{escape(_why_not(key, secret))}</p>')


def ledger_away(wanted: str) -> Reply:
    again = f'<a href="{escape(own_page(wanted))}">Try again</a>'
    words = "The database cannot be used just now, and sign-ins are kept there. Tallygate's log says why."
    return _page(HTTPStatus.SERVICE_UNAVAILABLE, f'<p class="news bad" role="alert">{words} {again}</p>')


def _why_not(key: Key | None, secret: str) -> str:
    if not secret.startswith(OWN_PREFIX):
        return (
            f"That is not one of Tallygate's keys, which begin with {OWN_PREFIX}. A provider's key does not work here."
        )
    if key is None:
        return "Tallygate does not know that key. Check that you pasted all of it."
    if key.status != "active":
        return f"The key “{key.name}” is {key.status}. Ask for a new one."
    return f"“{key.name}” is an app's key: it makes calls, and cannot open the dashboard."


def _page(status: int, news: str) -> Reply:
    return Reply(status, {"Content-Type": "text/html; charset=utf-8"}, _template().substitute(news=news).encode())


@cache
def _template() -> Template:
    return Template((Path(__file__).parent / "templates" / "sign_in.html").read_text(encoding="utf-8"))
