"""Reads a request's path: the optional prefixes, and the rest that goes after an upstream's base URL."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from tallygate.accounting.storable import label
from tallygate.proxy.dialects import OTHER, dialect_for
from tallygate.proxy.dialects.base import Dialect

_PREFIX = re.compile(r"/+(to|t)/([^/]*)(?=/)")
_VERSION = re.compile(r"(?:/+v1){1,2}/*(?=/)")
_AZURE = re.compile(r"(?:/+v1)?/+openai(?=/)")
_DEPLOYMENT = re.compile(r"/deployments/([^/]+)/")
_RESPONSE = re.compile(r"/responses/(?!compact$|input_tokens$)([^/]+)(/cancel|/input_items)?/?$")
_API_ROOTS = frozenset({
    "assistants", "audio", "batches", "chat", "completions", "containers", "conversations", "embeddings", "evals",
    "files", "fine_tuning", "images", "messages", "models", "moderations", "rerank", "responses", "threads",
    "uploads", "vector_stores", "videos",
})  # fmt: skip


class Route(NamedTuple):
    rest: str
    """Still percent-encoded, as it came."""
    dialect: Dialect
    endpoint: str
    upstream: str | None
    tags: str
    is_azure: bool
    deployment: str | None
    response_id: str | None
    """The stored response that the path is about."""
    reads_response: bool
    lists_models: bool
    climbs: bool


@lru_cache(maxsize=1024)
def find_route(method: str, raw_path: str) -> Route | None:
    path, upstream, tags = raw_path, None, []
    while prefix := _PREFIX.match(path):
        if prefix[1] == "to":
            upstream = unquote(prefix[2])
        else:
            tags.append(prefix[2])
        path = path[prefix.end() :]
    azure = _AZURE.match(path)
    if base := azure or _VERSION.match(path):
        path = path[base.end() :]
    elif (path := "/" + path.lstrip("/")).split("/")[1] not in _API_ROOTS:
        return None
    deployment = _DEPLOYMENT.match(path)
    dialect = dialect_for(method, path)
    response = _RESPONSE.search(path) if dialect is OTHER else None
    return Route(
        rest=path,
        dialect=dialect,
        endpoint=label(f"{method} {path}") or method,
        upstream=upstream,
        tags=",".join(tags),
        is_azure=azure is not None,
        deployment=label(unquote(deployment[1])) if deployment else None,
        response_id=label(unquote(response[1])) if response else None,
        reads_response=bool(response and (method, response[2]) in (("GET", None), ("POST", "/cancel"))),
        lists_models=(method, path) == ("GET", "/models"),
        climbs=_climbs(path),
    )


def _climbs(path: str) -> bool:
    """Servers differ in how often they decode a path and in what they take for a separator, so assume the worst."""
    return ".." in re.split(r"[/\\;]", unquote(unquote(unquote(path))))
