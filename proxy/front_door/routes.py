"""Reads a request's path: first the proxy's own prefixes, and then the rest by whichever dialect knows it."""

import re
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import unquote

from tallygate.accounting.storable import label
from tallygate.proxy.dialects import DIALECTS
from tallygate.proxy.dialects.base import Dialect
from tallygate.proxy.exchange import Route

_PREFIX = re.compile(r"/+(?P<kind>to|t)/(?P<value>[^/]*)(?=/)")


def route_of(method: str, raw_path: str, headers: Mapping[str, str]) -> Route | None:
    """A path that several APIs have goes to the one whose key header the request has."""
    route = find_route(method, raw_path)
    if route and route.dialect is DIALECTS[-1]:
        for dialect in DIALECTS:
            if dialect.is_native and dialect.key_header in headers and (own := find_route(method, raw_path, dialect)):
                return own
    return route


@lru_cache(maxsize=1024)
def find_route(method: str, raw_path: str, shown: Dialect | None = None) -> Route | None:
    path = raw_path
    upstream = None
    tags = []
    while prefix := _PREFIX.match(path):
        if prefix["kind"] == "to":
            upstream = unquote(prefix["value"])
        else:
            tags.append(prefix["value"])
        path = path[prefix.end() :]
    for dialect in [shown] if shown else DIALECTS:
        facts = dialect.match_shared(method, path) if shown else dialect.match(method, path)
        if facts:
            endpoint = label(f"{method} {facts.rest}") or method
            return Route(dialect, facts, endpoint, upstream, ",".join(tags), _climbs(facts.rest))
    return None


def _climbs(path: str) -> bool:
    """Servers differ in how often they decode a path and in what they take for a separator, so assume the worst."""
    return ".." in re.split(r"[/\\;]", unquote(unquote(unquote(path))))
