"""Remembers a reader's time zone in a cookie.

The cookie never changes what a URL shows. It sends the browser on to a URL that has the zone in it, so that what
stands in the address bar means the same to whoever is given it.
"""

from contextlib import suppress
from http import HTTPStatus
from urllib.parse import quote, unquote

from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger.selection_text import parse_zone
from tallygate.dashboard.messages import Reply
from tallygate.dashboard.visit import Visit

COOKIE = "tallygate_tz"
# The filter's form sends the zone that it was drawn with, which tells a reader's own choice from a link's.
FORM_FIELD = "was_tz"
_KEPT_SECONDS = 365 * 24 * 3600
_DEFAULT = "UTC"


def redirect(visit: Visit) -> Reply | None:
    """To the URL that a submitted form stands for, or to this one in the remembered zone."""
    address = visit.address
    if zone_before := address.get(FORM_FIELD):
        # A form with a mistake is refused here, before anything of it is remembered.
        zone = str(visit.selection.zone)
        is_chosen = (address.get("tz") or _DEFAULT) != zone_before
        changes: dict[str, str | None] = {FORM_FIELD: None}
        if is_chosen and not address.get("tz"):
            changes["tz"] = _DEFAULT
        return _see(address.link(**changes), _cookie(zone) if is_chosen else {})
    # Times that a link gives with no zone are in UTC for everyone.
    if any(address.get(name) for name in ("tz", "since", "until")):
        return None
    remembered = _remembered(visit)
    if remembered in (None, _DEFAULT):
        return None
    return _see(address.link(tz=remembered), {})


def first_zone(visit: Visit) -> dict[str, str]:
    """Headers that remember the URL's zone, unless the reader has one: a colleague's link must not replace that."""
    zone = _known_zone(visit.address.get("tz"))
    if zone in (None, _DEFAULT) or _remembered(visit):
        return {}
    return _cookie(str(zone))


def _remembered(visit: Visit) -> str | None:
    return _known_zone(unquote(visit.cookies.get(COOKIE, "")))


def _known_zone(name: str | None) -> str | None:
    with suppress(UserError):
        return str(parse_zone(name or ""))
    return None


def _cookie(zone: str) -> dict[str, str]:
    value = quote(zone, safe="")
    return {"Set-Cookie": f"{COOKIE}={value}; Path=/ui; Max-Age={_KEPT_SECONDS}; SameSite=Lax; HttpOnly"}


def _see(url: str, headers: dict[str, str]) -> Reply:
    return Reply(HTTPStatus.SEE_OTHER, {"Location": url, **headers})
