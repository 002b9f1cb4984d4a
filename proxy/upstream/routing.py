"""Chooses the upstream of a request."""

from collections.abc import Callable

from tallygate.proxy.dialects import dialect_served_at, dialect_shown_by
from tallygate.proxy.dialects.paths import AZURE_KEY_HEADER
from tallygate.proxy.exchange import Request
from tallygate.proxy.key_shapes import TALLYGATE
from tallygate.proxy.upstream.homes import Homes
from tallygate.proxy.upstream.key_guard import SentKey, keys_sent, stray_key
from tallygate.proxy.upstream.upstreams import Upstream, Upstreams


async def choose(request: Request, upstreams: Upstreams, homes: Homes) -> Upstream:
    """Raises Refusal."""
    route, model = request.incoming.route, request.body.model
    if route.upstream is not None or len(upstreams.by_name) == 1:
        return upstreams.choose(route.upstream, model)
    ids = [route.path.stored_id] if route.path.stored_id else []
    if model is None:
        ids += request.dialect.ids_used_by(request.body.json or {})
    if ids and (home := await homes.find(ids)) in upstreams.by_name:
        return upstreams.choose(home, model)
    if model is not None:
        return upstreams.choose(None, model)
    if route.path.describes_model and (taker := upstreams.taker_of(route.path.describes_model)):
        return taker
    return _for_no_model(request, list(upstreams.by_name.values()))


def _for_no_model(request: Request, candidates: list[Upstream]) -> Upstream:
    """Each preference narrows the choice, unless it would leave none."""
    keys = keys_sent(request.incoming)
    issuers = {key.issuer for key in keys if key.issuer}
    is_azures = request.incoming.route.path.key_header == AZURE_KEY_HEADER or _has_providers_key(keys, AZURE_KEY_HEADER)
    provider_of_api = "azure" if is_azures else None
    key_headers = [key.name for key in keys if key.issuer != TALLYGATE]
    api = dialect_shown_by(request.incoming.headers, key_headers) or request.dialect
    shows_api = bool(keys or api.own_provider)

    def serves_api(upstream: Upstream) -> bool:
        served = dialect_served_at(upstream.provider, upstream.base_url.path, upstream.settings.models)
        return served.own_provider == api.own_provider

    preferences: list[Callable[[Upstream], bool]] = [
        lambda upstream: not shows_api or serves_api(upstream),
        lambda upstream: stray_key(keys, upstream) is None,
        lambda upstream: not is_azures or upstream.provider == provider_of_api,
        lambda upstream: upstream.settings.default,
        lambda upstream: (upstream.known_provider or upstream.provider) in issuers,
        serves_api,
        lambda upstream: "*" in upstream.settings.models,
    ]
    for is_preferred in preferences:
        candidates = list(filter(is_preferred, candidates)) or candidates
    return candidates[0]


def _has_providers_key(keys: list[SentKey], header: str) -> bool:
    return any(key.name == header and key.issuer is None for key in keys)
