"""Who may make calls, and who may read the books."""

from collections.abc import Mapping

from tallygate.accounting.late_news import Manifest
from tallygate.proxy.access.key_ring import KeyRing, keys_in_query, presented_keys
from tallygate.proxy.access.key_store import Key
from tallygate.proxy.access.origins import host_name, is_from_another_site
from tallygate.proxy.access.strangers import Strangers
from tallygate.proxy.exchange import Caller, Incoming, Request
from tallygate.proxy.key_shapes import key_in
from tallygate.proxy.loopback import is_loopback
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.settings import ListenSettings

_ASK_FOR_KEY = {"WWW-Authenticate": 'Basic realm="Tallygate: the password is an admin key"'}
_ADMIN_KEY_NEEDED = "From here this needs an admin key; make one with `tallygate keys create NAME --admin`."
_VIEW_ONLY = "view-only"


class Access:
    def __init__(self, ring: KeyRing, strangers: Strangers, listen: ListenSettings, holds_provider_key: bool) -> None:
        self._ring = ring
        self._strangers = strangers
        self._listen = listen
        self._is_local = is_loopback(listen.host)
        self._holds_provider_key = holds_provider_key

    async def identify(self, incoming: Incoming) -> Caller | None:
        secrets = presented_keys(incoming.headers)
        if incoming.query:
            secrets += keys_in_query(incoming.query, incoming.route.dialect.key_parameters)
        if not secrets:
            return None
        # A short cut for what nearly every call has: a first key that is known, and may make calls.
        key = self._ring.seen_before(secrets[0])
        if key and not key.views and key.status == "active":
            return Caller(key.name, key.models, key.tags, "active")
        keys = await self._ring.find(secrets)
        if not keys:
            return None
        key = keys[0]
        if key.views:
            key = next((other for other in keys if not other.views), key)
        status = _VIEW_ONLY if key.views and key.status == "active" else key.status
        return Caller(key.name, key.models, key.tags, status)

    def admit(self, caller: Caller | None, headers: Mapping[str, str]) -> None:
        """Raises Refusal. It comes before the body is read, so that a stranger cannot make us hold one."""
        if caller and caller.status == "active":
            return
        if caller and caller.status == _VIEW_ONLY:
            message = "This key is for viewing the dashboard, and makes no calls; make another without --view."
            refusal = Refusal(403, "key_is_view_only", message)
        elif self._ring.is_in_use:
            cause = f"This key is {caller.status}" if caller else "This call has no key that Tallygate knows"
            refusal = Refusal(401, "invalid_api_key", f"{cause}; send one from `tallygate keys create`.")
        elif self._holds_provider_key and self._is_foreign(headers):
            message = (
                "Another site may not spend this proxy's key; see listen.allowed_origins and listen.allowed_hosts."
            )
            refusal = Refusal(403, "foreign_origin", message)
        else:
            return
        refusal.is_booked = self._strangers.may_book(caller.name if caller else None)
        raise refusal

    async def check_reader(self, method: str, headers: Mapping[str, str]) -> None:
        """For what tells of the whole proxy, such as /metrics. Raises Refusal."""
        key = await self.find_viewer(method, headers)
        if key and key.views:
            raise Refusal(403, "admin_key_needed", "This key sees only its own tags, and this needs an admin key.")

    async def find_viewer(self, method: str, headers: Mapping[str, str], signed_in: Key | None = None) -> Key | None:
        """The key with which a request opens the dashboard, or None if it needs none. Raises Refusal."""
        # Following a link from another site is harmless: that site cannot see the page.
        is_link = method == "GET" and "origin" not in headers and headers.get("sec-fetch-dest") == "document"
        if not is_link and is_from_another_site(headers, ()):
            raise Refusal(403, "foreign_origin", "Another site may not read these books.")
        # A browser may go on sending a password that it was once given, whoever has signed in since.
        passwords = [] if signed_in else _basic_password(headers)
        keys = await self._ring.find([*presented_keys(headers), *passwords])
        if viewing := [key for key in keys if key.may_view]:
            return max(viewing, key=lambda key: key.admin)
        if signed_in:
            return signed_in
        is_relayed = "x-forwarded-for" in headers or "forwarded" in headers
        is_on_this_machine = self._is_local and not is_relayed
        # Revoking a key that saw little must not make it see everything.
        was_limited = any(key.views for key in keys)
        if is_on_this_machine and is_loopback(host_name(headers)) and not was_limited:
            return None
        if any(key.status == "active" for key in keys) or (is_on_this_machine and not self._ring.is_in_use):
            raise Refusal(403, "admin_key_needed", _ADMIN_KEY_NEEDED)
        raise Refusal(401, "invalid_api_key", _ADMIN_KEY_NEEDED, headers=_ASK_FOR_KEY)

    def _is_foreign(self, headers: Mapping[str, str]) -> bool:
        # A page can point its own name at 127.0.0.1, and then counts as the same origin.
        name = host_name(headers)
        has_foreign_name = self._is_local and not is_loopback(name) and name not in self._listen.allowed_hosts
        return has_foreign_name or is_from_another_site(headers, self._listen.allowed_origins)


def check_models(caller: Caller, request: Request) -> None:
    """Every model that the request names, anywhere, must be one that the key may use."""
    incoming = request.incoming
    path = incoming.route.path
    models = request.dialect.models_named_in(request.body.json or {})
    models += filter(None, (request.body.model, path.model))  # Azure goes by the path
    if models:
        is_allowed = all(caller.may_use(model) for model in models)
    else:
        # A batch names its models in its lines, which `check_batch_models` sees.
        is_allowed = path.batch_step == "submit" or not request.dialect.may_be_billed(incoming.method, path.rest, None)
    if not is_allowed:
        raise model_refusal(caller)


def check_batch_models(caller: Caller, manifest: Manifest | None) -> None:
    """A batch runs whole or not at all, so every line must be seen to ask for a model that the key may use."""
    if manifest is None:
        raise model_refusal(
            caller, " Tallygate cannot read this batch's input to check that; upload it through Tallygate."
        )
    if manifest.unreadable_lines or not all(requests.model for requests in manifest.requests):
        raise model_refusal(caller, " Some lines of this batch name no model that can be read.")
    for model in manifest.models:
        if not caller.may_use(model):
            raise model_refusal(caller, f" A line of this batch asks for {model[:80]!r}.")


def model_refusal(caller: Caller, detail: str = "") -> Refusal:
    message = f"The key {caller.name} may use only these models: {', '.join(caller.models)}.{detail}"
    return Refusal(403, "model_not_allowed", message, param="model")


def _basic_password(headers: Mapping[str, str]) -> list[str]:
    """Only for readers: a browser that has been given it sends it unasked, and must not spend money so."""
    authorization = headers.get("authorization", "")
    return [key_in(authorization)] if authorization.lower().startswith("basic ") else []
