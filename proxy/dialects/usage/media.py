"""The usage of endpoints that measure pictures, seconds, pages or characters, beside tokens or in their place."""

import math

from tallygate.accounting.call import Usage
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.dialects.usage.fields import KnownFields, whole_quantity
from tallygate.proxy.dialects.usage.openai import KNOWN_FIELDS, input_details, openai_usage, output_details
from tallygate.proxy.wire_json import Json, as_object, as_objects, as_text

_SECONDS = ("seconds", "duration", "duration_seconds", "audio_seconds", "audio_duration", "audio_duration_seconds")
_MILLISECONDS = ("duration_ms", "audio_duration_ms", "duration_milliseconds", "durationMilliseconds")
_IN_A_TRANSCRIPT = ("text", "results", "segments", "words", "phrases")
_ALL_SECONDS = (*_SECONDS, "prompt_audio_seconds", "input_audio_seconds")
_LENGTHS = (*_ALL_SECONDS, *_MILLISECONDS)
_ANNOTATIONS = ("document_annotation_format", "bbox_annotation_format")
_KNOWN_FIELDS: KnownFields = {
    **KNOWN_FIELDS,
    # Only one of a reply's spellings of its length may count, so `media_usage` reads them.
    **dict.fromkeys(_LENGTHS),
    "pages_processed": "page",
    "doc_size_bytes": None,
    "search_units": "rerank_search",
    "characters": "input_characters",
    "generated_images": "image",
}
KNOWN_BESIDE_USAGE: KnownFields = {"usage_info": None, "usage_bytes": None}


def _usage_elsewhere(body: Json) -> Json:
    """What stands outside `usage`, in its place or beside it."""
    meta = as_object(body.get("meta"))  # rerankers in Cohere's style
    found = as_object(body.get("usage_info")) or as_object(meta.get("tokens")) | as_object(meta.get("billed_units"))
    is_ranking = type(body.get("results")) is list and bool(
        body.get("usage")
    )  # its `duration` is the time that it took
    if found or is_ranking or body.keys().isdisjoint(_IN_A_TRANSCRIPT):
        return found
    holder = as_object(body.get("metadata")) | body  # a transcript
    return {name: holder[name] for name in (*_SECONDS, *_MILLISECONDS) if name in holder}


def whole_usage(body: Json) -> Json:
    """`usage`, with any measure that it lacks. Its own length of the audio is the billed one, and outranks another."""
    usage = as_object(body.get("usage"))
    if any(usage.get(name) for name in _LENGTHS):
        return usage
    return usage | {name: count for name, count in _usage_elsewhere(body).items() if not usage.get(name)}


def count_pictures(body: Json, reply: Reply) -> None:
    is_last_event = as_text(body.get("type")).endswith(".completed")
    for item in [body] if is_last_event else as_objects(body.get("data")):
        if item.get("b64_json") or item.get("url"):
            reply.saw("image")


def media_usage(native: Json) -> Usage | None:
    usage = openai_usage(native, _KNOWN_FIELDS)
    lengths = [whole_quantity(native.get(name)) for name in _ALL_SECONDS]
    lengths += [math.ceil(whole_quantity(native.get(name)) / 1000) for name in _MILLISECONDS]
    if max(lengths) or (usage is None and not native.keys().isdisjoint(_SECONDS)):
        usage = usage or Usage()
        usage.add_units({"audio_seconds": max(lengths)})
    return usage


def by_endpoint(usage: Usage | None, native: Json, path: str, request: Json) -> Usage | None:
    """Adds what the endpoint and the request imply, and the reply does not say."""
    path = path.rstrip("/")
    if path.endswith("/audio/speech") and request:
        usage = usage or Usage()
        usage.add_units({"input_characters": len(as_text(request.get("input")))})
    if usage is None:
        return None
    units = usage.extra_units or {}
    if "/images/" in path and usage.completion:
        _all_but_text_is("output_image", usage, usage.completion, output_details(native))
    elif path.endswith("/audio/speech") and usage.completion:
        _all_but_text_is("output_audio", usage, usage.completion, output_details(native))
    elif path.endswith(("/transcriptions", "/translations")) and usage.prompt:
        _all_but_text_is("input_audio", usage, usage.prompt, input_details(native))
    elif "page" in units and any(request.get(name) for name in _ANNOTATIONS):
        usage.add_units({"annotated_page": units["page"]})
    return usage


def _all_but_text_is(unit: str, usage: Usage, tokens: int, details: Json) -> None:
    rest = tokens - whole_quantity(details.get("text_tokens"))
    if rest > 0:
        usage.add_units({unit: rest})
