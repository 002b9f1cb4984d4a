"""The usage of endpoints that measure pictures, seconds, pages or characters, beside tokens or in their place."""

import math

from tallygate.accounting.call import Usage
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.dialects.usage.fields import KnownFields, whole_quantity
from tallygate.proxy.dialects.usage.openai import KNOWN_FIELDS, openai_usage
from tallygate.proxy.wire_json import Json, as_object, as_objects, as_text

_SECONDS = ("seconds", "duration", "duration_seconds", "audio_seconds", "audio_duration", "audio_duration_seconds")
_MILLISECONDS = ("duration_ms", "audio_duration_ms")
_ANNOTATIONS = ("document_annotation_format", "bbox_annotation_format")
_KNOWN_FIELDS: KnownFields = {
    **KNOWN_FIELDS,
    # Only one of a reply's spellings of its length may count, so `media_usage` reads them.
    **dict.fromkeys((*_SECONDS, *_MILLISECONDS, "prompt_audio_seconds", "input_audio_seconds")),
    "pages_processed": "page",
    "doc_size_bytes": None,
    "search_units": "rerank_search",
    "characters": "input_characters",
    "generated_images": "image",
}
KNOWN_BESIDE_USAGE: KnownFields = {"usage_info": None, "usage_bytes": None}


def usage_elsewhere(body: Json) -> Json:
    """For a reply with no `usage`."""
    meta = as_object(body.get("meta"))  # rerankers in Cohere's style
    found = as_object(body.get("usage_info")) or as_object(meta.get("tokens")) | as_object(meta.get("billed_units"))
    if found or not ("text" in body or "results" in body):
        return found
    holder = as_object(body.get("metadata")) | body  # a transcript
    return {name: holder[name] for name in (*_SECONDS, *_MILLISECONDS) if name in holder}


def count_pictures(body: Json, reply: Reply) -> None:
    is_last_event = as_text(body.get("type")).endswith(".completed")
    for item in [body] if is_last_event else as_objects(body.get("data")):
        if item.get("b64_json") or item.get("url"):
            reply.saw("image")


def media_usage(native: Json) -> Usage | None:
    usage = openai_usage(native, _KNOWN_FIELDS)
    lengths = [whole_quantity(native.get(name)) for name in (*_SECONDS, "prompt_audio_seconds", "input_audio_seconds")]
    lengths += [math.ceil(whole_quantity(native.get(name)) / 1000) for name in _MILLISECONDS]
    if max(lengths) or (usage is None and not native.keys().isdisjoint(_SECONDS)):
        usage = usage or Usage()
        usage.add_units({"audio_seconds": max(lengths)})
    return usage


def by_endpoint(usage: Usage | None, path: str, request: Json) -> Usage | None:
    """Adds what the endpoint and the request imply, and the reply does not say."""
    path = path.rstrip("/")
    if path.endswith("/audio/speech") and request:
        usage = usage or Usage()
        usage.add_units({"input_characters": len(as_text(request.get("input")))})
    if usage is None:
        return None
    units = usage.extra_units or {}
    if "/images/" in path and usage.completion:
        usage.add_units({"output_image": usage.completion})
    elif path.endswith(("/transcriptions", "/translations")) and usage.prompt:
        usage.add_units({"input_audio": usage.prompt})
    elif "page" in units and any(request.get(name) for name in _ANNOTATIONS):
        usage.add_units({"annotated_page": units["page"]})
    return usage
