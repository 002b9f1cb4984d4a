"""Chooses the upstream of a request."""

from collections.abc import Callable, Sequence

from tallygate.proxy.dialects import dialect_served_at, dialect_shown_by
from tallygate.proxy.dialects.paths import AZURE_KEY_HEADER
from tallygate.proxy.exchange import Request
from tallygate.proxy.key_shapes import TALLYGATE
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.upstream.homes import Homes
from tallygate.proxy.upstream.key_guard import SentKey, keys_sent, stray_key
from tallygate.proxy.upstream.upstreams import Upstream, Upstreams


async def choose(request: Request, upstreams: Upstreams, homes: Homes) -> Upstream:
    """Raises Refusal."""
    route, model = request.incoming.route, request.body.model
    if request.dialect.is_native:
        return _for_native_api(request, upstreams)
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


def _for_native_api(request: Request, upstreams: Upstreams) -> Upstream:
    route, dialect = request.incoming.route, request.dialect
    model = request.body.model or route.path.describes_model
    everyone = list(upstreams.by_name.values())
    if route.upstream is not None or request.body.model:
        candidates = [upstreams.choose(route.upstream, model)]
    else:
        candidates = everyone
    if route.upstream is None and model:
        candidates = [upstream for upstream in everyone if upstream.takes(model)] or candidates
    preferences: list[Callable[[Upstream], bool]] = [lambda upstream: upstream.may_serve(dialect, route.path)]
    if model:
        # Else a local server that is listed first would get Bedrock's calls, and the keys that come with them.
        preferences.append(lambda upstream: upstream.provider == dialect.own_provider or upstream.names(model))
    else:
        preferences.append(lambda upstream: upstream.provider == dialect.own_provider)
        preferences.append(lambda upstream: upstream.settings.default)
    for is_preferred in preferences:
        candidates = list(filter(is_preferred, candidates)) or candidates
    chosen = candidates[0]
    if chosen.owner and not chosen.may_serve(dialect, route.path):
        message = (
            f"This call would go to the upstream {chosen.name!r} at {chosen.base_url.host}, which does not serve its "
            "API, and Tallygate never translates. Add an upstream that does, with this model in its `models`."
        )
        raise Refusal(404, "api_not_served", message)
    return chosen


def _for_no_model(request: Request, upstreams: list[Upstream]) -> Upstream:
    keys = keys_sent(request.incoming)
    candidates = upstreams
    for is_preferred in _preferences(request, keys):
        candidates = list(filter(is_preferred, candidates)) or candidates
    # A call that would only be refused for its key goes to the key's own provider, if that is here.
    if stray := stray_key(keys, candidates[0]):
        candidates = [upstream for upstream in upstreams if upstream.known_provider == stray.issuer] or candidates
    return candidates[0]


def _preferences(request: Request, keys: list[SentKey]) -> list[Callable[[Upstream], bool]]:
    """The strongest first. Each narrows the choice, unless it would leave none."""
    key_headers = {key.name for key in keys if key.issuer != TALLYGATE and not key.is_in_query}
    api = dialect_shown_by(request.incoming.headers, key_headers) or request.dialect
    shows_api = bool(keys or api.own_provider)
    is_azures = request.incoming.route.path.key_header == AZURE_KEY_HEADER or AZURE_KEY_HEADER in key_headers

    def serves_api(upstream: Upstream, models: Sequence[str]) -> bool:
        return dialect_served_at(upstream.provider, upstream.base_url.path, models).own_provider == api.own_provider

    def probably_serves_api(upstream: Upstream) -> bool:
        return serves_api(upstream, upstream.settings.models)

    return [
        lambda upstream: not shows_api or serves_api(upstream, ()) or probably_serves_api(upstream),
        lambda upstream: not is_azures or upstream.provider == "azure",
        lambda upstream: upstream.settings.default,
        probably_serves_api,
        lambda upstream: "*" in upstream.settings.models,
    ]
