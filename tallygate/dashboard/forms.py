"""Takes in a form that a browser posts."""

import asyncio

from aiohttp import web

from tallygate.dashboard.messages import Reply, plain

_LARGEST_FORM = 4096
_FORM_SECONDS = 10


async def read_form(request: web.BaseRequest) -> bytes | Reply:
    """The form's body, or the reply that refuses it."""
    if _is_from_another_site(request):
        return plain(403, "This form can be posted only from the dashboard's own pages.")
    body = b""
    try:
        async with asyncio.timeout(_FORM_SECONDS):
            while chunk := await request.content.read(_LARGEST_FORM):
                body += chunk
                if len(body) > _LARGEST_FORM:
                    return plain(413, f"A form is at most {_LARGEST_FORM} bytes.")
    except (TimeoutError, ConnectionError, web.RequestPayloadError):
        return plain(400, "The form did not arrive whole.")
    return body


def wrong_method(allowed: str) -> Reply:
    refusal = plain(405, f"This page takes only {allowed}.")
    return refusal._replace(headers=refusal.headers | {"Allow": allowed})


def _is_from_another_site(request: web.BaseRequest) -> bool:
    """A browser sends at least one of these headers with a POST, and no page can forge them."""
    if request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
        return True
    origin = request.headers.get("Origin")
    if origin is None:
        return False
    host = request.host.lower()
    return origin.lower() not in (f"http://{host}", f"https://{host}")
