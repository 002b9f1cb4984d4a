"""What a request's path says, and the reading of paths in OpenAI's style, which most APIs share."""

import re
from typing import Literal, NamedTuple
from urllib.parse import quote, unquote

from tallygate.accounting.storable import label

AZURE_KEY_HEADER = "api-key"
_VERSION = re.compile(r"(?:/+v1){1,2}/*(?=/)")
_AZURE = re.compile(r"(?:/+v1)?/+openai(?=/)")
_DEPLOYMENT = re.compile(r"/deployments/([^/]+)/")
# A base URL that lacks its /v1 still works for these.
_API_ROOTS = frozenset({
    "assistants", "audio", "batches", "chat", "completions", "containers", "conversations", "embeddings", "evals",
    "files", "fine_tuning", "images", "messages", "models", "moderations", "rerank", "responses", "threads",
    "uploads", "vector_stores", "videos",
})  # fmt: skip

BatchStep = Literal["upload", "submit", "look", "download"]


class PathFacts(NamedTuple):
    """What a dialect reads from a path that is its own."""

    rest: str
    """What goes after the upstream's base URL. Still percent-encoded, as it came."""
    has_own_version: bool = False
    """`rest` is the API's whole path, so a version at the end of the base URL is left out."""
    model: str | None = None
    streams: bool = False
    """The path itself asks for a stream."""
    key_header: str | None = None
    """In place of the dialect's usual one."""
    stored_id: str | None = None
    """The id of something that the provider keeps, and that the call is about."""
    reads_result: bool = False
    """The reply may show how work that was started earlier has ended."""
    shows_ids: bool = False
    """The call only looks at things that the provider keeps, and the reply is read for their ids alone."""
    lists_models: bool = False
    describes_model: str | None = None
    """The model that the call asks about, without running it."""
    batch_step: BatchStep | None = None
    """Set only by a `BatchApi`."""


def openai_style(path: str) -> PathFacts | None:
    """Reads `/v1/REST`, Azure's `/openai/REST`, and a well-known `/REST` with no version."""
    azure = _AZURE.match(path)
    base = azure or _VERSION.match(path)
    rest = path[base.end() :] if base else "/" + path.lstrip("/")
    if not base and rest.split("/")[1] not in _API_ROOTS:
        return None
    deployment = _DEPLOYMENT.match(rest)
    return PathFacts(
        rest,
        model=label(unquote(deployment[1])) if deployment else None,
        key_header=AZURE_KEY_HEADER if azure else None,
    )


def with_deployment(path: PathFacts, model: str) -> PathFacts:
    rest = _DEPLOYMENT.sub(lambda _: f"/deployments/{quote(model, safe='')}/", path.rest, count=1)
    return path._replace(rest=rest, model=model)
