"""Reads what the proxy needs to know from a request's body."""

import hashlib
import re
import zlib
from functools import lru_cache

import msgspec

from tallygate.accounting.storable import clean, label
from tallygate.proxy import json_slices, large_json, wire_json
from tallygate.proxy.annotations import NO_ANNOTATIONS, Annotations
from tallygate.proxy.exchange import Body, Incoming
from tallygate.proxy.heavy_work import HUGE_BYTES
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.settings import Limits

_FORM_MODEL = re.compile(rb'; name="?model"?\r\n(?:[^\r\n]{1,200}\r\n){0,4}\r\n([^\r\n]{1,512})\r\n--')
# Long enough to tell features apart, and short enough to end before most pasted context.
_HASHED_CHARACTERS = 120


def read_body(incoming: Incoming, raw: bytes, limits: Limits) -> Body:
    dialect, path = incoming.route.dialect, incoming.route.path
    is_form = incoming.headers.get("content-type", "").startswith("multipart/")
    json = _parse(raw, limits) if raw and not is_form else None
    if json is None:
        model = _model_in_form(raw) if is_form else None
        flags = ("request_unreadable",) if dialect.prompt_field else ()
        return Body(raw, None, model or path.model, path.streams, None, flags)
    items = json.get(dialect.prompt_field or "")
    # A list of numbers is the tokens of one input.
    if type(items) is list and len(items) > limits.messages and type(items[0]) is not int:
        message = (
            f"The request has {len(items)} messages or inputs; Tallygate takes {limits.messages} (limits.messages)."
        )
        raise Refusal(413, "too_many_messages", message, param=dialect.prompt_field)
    opening = dialect.system_opening(json)[:_HASHED_CHARACTERS]
    has_unknown_field = "tallygate" in json and _unknown_annotations(json)
    return Body(
        raw,
        json,
        model=dialect.model_of(json, path),
        streams=path.streams or dialect.asks_for_stream(json),
        prompt_hash=_hash(opening) if opening else None,
        flags=("unknown_tallygate_field",) if has_unknown_field else (),
        prompt_version=_version(dialect.system_text(json)) if opening else None,
    )


def read_annotations(json: wire_json.Json) -> Annotations:
    field = json.get("tallygate")
    if field is None:
        return NO_ANNOTATIONS
    try:
        return msgspec.convert(field, Annotations)
    except (msgspec.ValidationError, UnicodeError) as error:
        message = f"The `tallygate` field of the request is wrong: {clean(str(error))}."
        raise Refusal(400, "invalid_tallygate_field", message, param="tallygate") from None


def _unknown_annotations(json: wire_json.Json) -> set[str]:
    return wire_json.as_object(json["tallygate"]).keys() - Annotations.__struct_fields__


def _model_in_form(raw: bytes) -> str | None:
    found = _FORM_MODEL.search(raw)
    return label(found[1].decode(errors="replace")) if found else None


@lru_cache(maxsize=256)
def _hash(opening: str) -> str:
    return hashlib.sha256(opening.encode(errors="replace")).hexdigest()[:12]


def _version(system_text: str) -> str:
    """A checksum, as it is taken of every call and SHA-256 can be ten times as slow."""
    return zlib.crc32(system_text.encode(errors="replace")).to_bytes(4).hex()


def _parse(raw: bytes, limits: Limits) -> wire_json.Json | None:
    if len(raw) > 2 * limits.json_values:  # each takes at least two bytes
        if not large_json.may_be_object(raw):
            return None
        if large_json.has_more_values(raw, limits.json_values):
            message = f"The request's JSON has more than {limits.json_values} objects, lists and strings"
            raise Refusal(413, "too_many_values", f"{message}; see limits.json_values.")
    depth = limits.json_depth
    try:
        body = json_slices.parse(raw) if len(raw) > HUGE_BYTES else wire_json.parse(raw)
        if body is None or not wire_json.nests_deeper(body, depth):
            return body
    except wire_json.TooDeep:
        pass
    raise Refusal(
        400, "json_too_deep", f"The request's JSON nests deeper than the {depth} levels that Tallygate takes."
    )
