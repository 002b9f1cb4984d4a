"""Finds the ids of things that a provider keeps, in paths and in bodies."""

import re
from typing import Any
from urllib.parse import unquote

from tallygate.accounting.storable import label

_COLLECTIONS = (
    "assistants|batches|chat/completions|containers|conversations|evals|files|fine_tuning/(?:jobs|checkpoints)"
    "|responses|skills|threads|uploads|vector_stores|videos"
)
_ACTIONS = "runs|compact|input_tokens|edits|extensions|generations|characters"
_IN_A_COLLECTION = re.compile(rf"/(?:{_COLLECTIONS})/(?!(?:{_ACTIONS})(?:/|$))([^/]+)")
# For the collections that we do not know: a prefix, and then something with a digit in it.
_SHAPED_LIKE_AN_ID = re.compile(r"/[^/]+/([a-z]+[-_](?=[\w-]*\d)[\w-]{3,})(?:/|$)")
_KEEPS_NOTHING = re.compile(r"/(models|deployments|engines|moderations|rerank|images|audio/(?!voice)|realtime)")
_NAMES_IDS = re.compile(
    r"(^|_)(file|thread|assistant|container|vector_store|response|batch|video)_ids?$"
    r"|^(conversation|result_files|training_file|validation_file)$"
)
_DEEPEST = 5
DEEPEST_IN_A_PROMPT = 8


def keeps_things(path: str) -> bool:
    return not _KEEPS_NOTHING.match(path)


def id_in_path(path: str) -> str | None:
    """The outermost, as whatever is inside a thing has the same home."""
    found = keeps_things(path) and (_IN_A_COLLECTION.search(path) or _SHAPED_LIKE_AN_ID.search(path))
    return label(unquote(found[1])) if found else None


def ids_named_in(value: Any, depth: int = _DEEPEST) -> list[str]:
    """Those in fields such as `output_file_id`. Metadata is the user's own, and can hold anything."""
    ids: list[str] = []
    if depth and type(value) is list:
        for item in value:
            ids += ids_named_in(item, depth - 1)
    elif depth and type(value) is dict:
        for name, field in value.items():
            if _NAMES_IDS.search(name) or (name == "file" and type(field) is dict):
                ids += ids_of(field)
            elif name not in ("metadata", "attributes"):
                ids += ids_named_in(field, depth - 1)
    return ids


def ids_of(things: Any) -> list[str]:
    """From an id, an object that has one, or a list of either."""
    listed = things if type(things) is list else [things]
    ids = (label(thing.get("id") if type(thing) is dict else thing) for thing in listed)
    return [found for found in ids if found]
