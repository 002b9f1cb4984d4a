"""Who may make calls, and who may read the books."""

import base64
import time
from collections.abc import Mapping
from contextlib import suppress

from multidict import CIMultiDict

from tallygate.accounting.prices.catalog import matches
from tallygate.proxy.access.key_ring import KeyRing, presented_key
from tallygate.proxy.access.key_store import Key
from tallygate.proxy.access.origins import host_name, is_from_another_site, is_loopback
from tallygate.proxy.dialects import OTHER
from tallygate.proxy.exchange import Exchange, Incoming
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.settings import ListenSettings

_STRANGERS_BOOKED_AT_ONCE = 100
_SECONDS_PER_STRANGER = 60
_ASK_FOR_KEY = {"WWW-Authenticate": 'Basic realm="Tallygate: the password is an admin key"'}


class Access:
    def __init__(self, ring: KeyRing, listen: ListenSettings, holds_provider_key: bool) -> None:
        self.unbooked_refusals = 0
        self._ring = ring
        self._listen = listen
        self._is_local = is_loopback(listen.host)
        self._holds_provider_key = holds_provider_key
        self._room: dict[str | None, tuple[float, float]] = {}
        """For each revoked or expired key, and for all unknown ones: how many more to book, and since when."""

    async def identify(self, exchange: Exchange) -> Key | None:
        """Before the body is read, so that a stranger cannot make us hold one."""
        headers = exchange.incoming.headers
        secret = presented_key(headers)
        key = secret and (self._ring.known(secret) or await self._ring.wait_for(secret))
        if key:
            exchange.call.key, exchange.own_key = key.name, secret
            if key.status == "active":
                return key
        if self._ring.is_in_use:
            cause = f"This key is {key.status}" if key else "This call has no key that Tallygate knows"
            raise self._turned_away(
                exchange, Refusal(401, "invalid_api_key", f"{cause}; send one from `tallygate keys create`.")
            )
        if self._holds_provider_key and (
            self._is_foreign_host(headers) or is_from_another_site(headers, self._listen.allowed_origins)
        ):
            message = (
                "Another site may not spend this proxy's key; see listen.allowed_origins and listen.allowed_hosts."
            )
            raise self._turned_away(exchange, Refusal(403, "foreign_origin", message))
        return None

    async def check_reader(self, method: str, headers: Mapping[str, str]) -> None:
        """For /ui and /metrics. Following a link from another site is harmless: that site cannot see the page."""
        is_link = method == "GET" and "origin" not in headers and headers.get("sec-fetch-dest") == "document"
        if not is_link and is_from_another_site(headers, ()):
            raise Refusal(403, "foreign_origin", "Another site may not read these books.")
        is_relayed = "x-forwarded-for" in headers or "forwarded" in headers
        if self._is_local and is_loopback(host_name(headers)) and not is_relayed:
            return
        secret = presented_key(headers) or _password(headers)
        key = secret and (self._ring.known(secret) or await self._ring.wait_for(secret))
        if key and key.admin and key.status == "active":
            return
        message = "From here this needs an admin key; make one with `tallygate keys create NAME --admin`."
        if (key and key.status == "active") or (self._is_local and not is_relayed and not self._ring.is_in_use):
            raise Refusal(403, "admin_key_needed", message)
        raise Refusal(401, "invalid_api_key", message, headers=_ASK_FOR_KEY)

    def _is_foreign_host(self, headers: Mapping[str, str]) -> bool:
        """A page can point its own name at 127.0.0.1, and then counts as the same origin."""
        return self._is_local and not is_loopback(name := host_name(headers)) and name not in self._listen.allowed_hosts

    def _turned_away(self, exchange: Exchange, refusal: Refusal) -> Refusal:
        """Past a trickle, strangers are only counted, so that they cannot fill the disk."""
        now, name = time.monotonic(), exchange.call.key
        room, counted_at = self._room.get(name, (_STRANGERS_BOOKED_AT_ONCE, now))
        room = min(_STRANGERS_BOOKED_AT_ONCE, room + (now - counted_at) / _SECONDS_PER_STRANGER)
        self._room[name] = (room - 1 if room >= 1 else room, now)
        if room < 1:
            exchange.is_booked = True
            self.unbooked_refusals += 1
        return refusal


def check_models(key: Key, exchange: Exchange) -> None:
    call, incoming = exchange.call, exchange.incoming
    # Some servers read field names in any letter case, and Azure goes by the path.
    spellings = [value for name, value in (exchange.body or {}).items() if name.lower() == "model" and value]
    fallbacks = (exchange.body or {}).get("models")  # OpenRouter
    named = [
        *spellings,
        *(fallbacks if isinstance(fallbacks, list) else ()),
        call.request_model,
        incoming.route.deployment,
    ]
    models = [model for model in named if model is not None]
    needs_model = exchange.dialect is not OTHER or OTHER.may_be_billed(incoming.method, incoming.route.rest, None)
    if (needs_model and not models) or not all(
        any(matches(str(model), glob) for glob in key.models) for model in models
    ):
        message = f"The key {key.name} may use only these models: {', '.join(key.models)}."
        raise Refusal(403, "model_not_allowed", message, param="model")


def remove_own_key(secret: str, incoming: Incoming, headers: CIMultiDict[str]) -> None:
    """From wherever the caller put it. A provider's key that the caller sent in another header goes on."""
    for name in [name for name, value in headers.items() if secret in value]:
        headers.popall(name, None)
    if secret in incoming.query:
        incoming.query = "&".join(part for part in incoming.query.split("&") if secret not in part)


def _password(headers: Mapping[str, str]) -> str | None:
    """From HTTP Basic, which is how a browser asks for a key."""
    with suppress(ValueError):
        return base64.b64decode(headers.get("authorization", "").rpartition(" ")[2]).decode().partition(":")[2]
    return None
