"""Keeps each key from the providers that it is not meant for."""

from functools import lru_cache
from itertools import compress, starmap
from typing import NamedTuple
from urllib.parse import unquote

from multidict import CIMultiDict

from tallygate.proxy.dialects import KEY_HEADERS
from tallygate.proxy.exchange import Incoming, Request
from tallygate.proxy.key_shapes import OWN_PREFIX, TALLYGATE, WHOLE_OWN_KEY, issuer_of, key_in
from tallygate.proxy.loopback import is_loopback
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.upstream.upstreams import Upstream

_NAMES_A_KEY = ("key", "auth", "token", "secret")
_ACCOUNT_HEADERS = ("cookie", "openai-organization", "openai-project", "x-goog-user-project")


class SentKey(NamedTuple):
    """Where a request has a key, and whose it is. It does not hold the key."""

    name: str
    """Of its header, or of its parameter in the query."""
    issuer: str | None
    is_in_query: bool = False


def keys_sent(incoming: Incoming) -> list[SentKey]:
    """All that is in a header meant for keys, and whatever else has the shape of a known issuer's key."""
    keys = []
    for name, value in incoming.headers.items():
        if lowered := _if_it_names_a_key(name):
            key = key_in(value)
            issuer = issuer_of(key)
            if issuer or (key and lowered in KEY_HEADERS):
                keys.append(SentKey(lowered, issuer))
    for part in incoming.query.split("&") if incoming.query else ():
        name, _, value = part.partition("=")
        if _if_it_names_a_key(name) and (issuer := issuer_of(unquote(value))):
            keys.append(SentKey(name, issuer, is_in_query=True))
    return keys


def stray_key(keys: list[SentKey], upstream: Upstream) -> SentKey | None:
    """The key that a call to this upstream would rest on, if that is plainly another provider's.

    Beside a key that may be the right one, a stray one is only left out.
    """
    if upstream.has_credentials:
        return None
    providers_keys = [key for key in keys if key.issuer != TALLYGATE]
    if providers_keys and all(upstream.is_stranger_to(key.issuer) for key in providers_keys):
        return providers_keys[0]
    return None


def check(request: Request, upstream: Upstream) -> None:
    """Raises Refusal."""
    if upstream.known_provider is None:
        return
    check_held_key(upstream)
    if upstream.has_credentials or _has_no_telling_key(request, upstream, ours_tell=False):
        return
    if stray := stray_key(keys_sent(request.incoming), upstream):
        place = f"{stray.name[:40]!r} {'parameter' if stray.is_in_query else 'header'}"
        mend = (
            f"Send a key from {upstream.known_provider}, or reach an upstream for {stray.issuer}: "
            "list the model in its `models`, or put /to/NAME before /v1 in the base URL"
        )
        raise _refusal(f"The key in the {place}", stray.issuer, upstream, mend)


def check_held_key(upstream: Upstream) -> None:
    """Raises Refusal."""
    if upstream.is_stranger_to(upstream.key_issuer):
        variable = upstream.settings.api_key_env
        raise _refusal(f"The key in {variable}", upstream.key_issuer, upstream, "Put the right key in that variable")


def withhold(request: Request, upstream: Upstream, headers: CIMultiDict[str]) -> str:
    """Takes the keys that the upstream must not see out of `headers`, and returns the query without them."""
    query = request.incoming.query
    if request.caller is None and upstream.known_provider is None:
        return query
    if _has_no_telling_key(request, upstream):
        return query

    def is_withheld(name: str, value: str) -> bool:
        issuer = _issuer_of_header(value) if _if_it_names_a_key(name) else None
        if issuer == TALLYGATE or WHOLE_OWN_KEY.search(value):
            # A proxy with no keys of its own may stand before another Tallygate, whose keys must reach it.
            return request.caller is not None or not is_loopback(upstream.base_url.host or "")
        return upstream.is_stranger_to(issuer)

    suspects = [(name, value) for name, value in headers.items() if OWN_PREFIX in value or _if_it_names_a_key(name)]
    for name, value in compress(suspects, starmap(is_withheld, suspects)):
        # A header can come twice, once with a key that may go on.
        headers.extend([(name, other) for other in headers.popall(name, []) if other != value])
    if not query:
        return query
    parts = [(part, part.partition("=")) for part in query.split("&")]
    return "&".join(part for part, (name, _, value) in parts if not is_withheld(name, unquote(value or name)))


def withhold_all(request: Request, headers: CIMultiDict[str]) -> str:
    """As `withhold`, for a fallback: all that may be a credential, or that names the caller's account, stays behind."""
    for name, value in list(headers.items()):
        if _if_it_names_a_key(name) or name.lower() in _ACCOUNT_HEADERS or issuer_of(key_in(value)):
            headers.popall(name, None)
    parts = request.incoming.query.split("&")
    return "&".join(part for part in parts if not _if_it_names_a_key(unquote(part.partition("=")[0])))


def _has_no_telling_key(request: Request, upstream: Upstream, ours_tell: bool = True) -> bool:
    """A short cut: the request surely has no key of another provider, and none of ours if those tell."""
    headers = request.incoming.headers
    names, values = tuple(headers), list(headers.values())
    has_a_name_twice = len(names) < len(values)
    if request.incoming.query or has_a_name_twice or (ours_tell and OWN_PREFIX in "".join(values)):
        return False
    keys = compress(values, _which_name_keys(names))
    return {None, upstream.known_provider, None if ours_tell else TALLYGATE}.issuperset(map(_issuer_of_header, keys))


@lru_cache(maxsize=16)
def _issuer_of_header(value: str) -> str | None:
    """Each call asks twice, and most calls bring the same key."""
    return issuer_of(key_in(value))


@lru_cache(maxsize=64)
def _which_name_keys(names: tuple[str, ...]) -> list[bool]:
    return [bool(_if_it_names_a_key(name)) for name in names]


@lru_cache(maxsize=256)
def _if_it_names_a_key(name: str) -> str | None:
    """The name in lower case. A client sends the same names with every call."""
    lowered = name.lower()
    return lowered if lowered in KEY_HEADERS or any(word in lowered for word in _NAMES_A_KEY) else None


def _refusal(subject: str, issuer: str | None, upstream: Upstream, mend: str) -> Refusal:
    message = (
        f"{subject} is from {issuer}, and the upstream {upstream.name!r} is {upstream.known_provider}, so Tallygate "
        f"did not send it. {mend}. If the upstream is a gateway that takes such keys, set its `check_keys: false`."
    )
    return Refusal(403, "wrong_provider_key", message)
