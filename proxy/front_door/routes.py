"""Reads a request's path: first the proxy's own prefixes, and then the rest by whichever dialect knows it."""

import re
from functools import lru_cache
from urllib.parse import unquote

from tallygate.accounting.storable import label
from tallygate.proxy.dialects import DIALECTS
from tallygate.proxy.exchange import Route

_PREFIX = re.compile(r"/+(?P<kind>to|t)/(?P<value>[^/]*)(?=/)")


@lru_cache(maxsize=1024)
def find_route(method: str, raw_path: str) -> Route | None:
    path = raw_path
    upstream = None
    tags = []
    while prefix := _PREFIX.match(path):
        if prefix["kind"] == "to":
            upstream = unquote(prefix["value"])
        else:
            tags.append(prefix["value"])
        path = path[prefix.end() :]
    for dialect in DIALECTS:
        if facts := dialect.match(method, path):
            endpoint = label(f"{method} {facts.rest}") or method
            return Route(dialect, facts, endpoint, upstream, ",".join(tags), _climbs(facts.rest))
    return None


def _climbs(path: str) -> bool:
    """Servers differ in how often they decode a path and in what they take for a separator, so assume the worst."""
    return ".." in re.split(r"[/\\;]", unquote(unquote(unquote(path))))
