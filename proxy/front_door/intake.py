"""Reads what the proxy needs to know from a request's body."""

import hashlib
import re
import zlib
from functools import lru_cache

import msgspec

from tallygate.accounting.storable import clean, label
from tallygate.proxy import wire_json
from tallygate.proxy.annotations import NO_ANNOTATIONS, Annotations
from tallygate.proxy.exchange import Body, Incoming
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.settings import Limits

_FORM_MODEL = re.compile(rb'; name="?model"?\r\n(?:[^\r\n]{1,200}\r\n){0,4}\r\n([^\r\n]{1,512})\r\n--')
# Long enough to tell features apart, and short enough to end before most pasted context.
_HASHED_CHARACTERS = 120


def read_body(incoming: Incoming, raw: bytes, limits: Limits) -> Body:
    dialect, path = incoming.route.dialect, incoming.route.path
    is_form = incoming.headers.get("content-type", "").startswith("multipart/")
    json = _parse(raw, limits.json_depth) if raw and not is_form else None
    if json is None:
        model = _model_in_form(raw) if is_form else None
        flags = ("request_unreadable",) if dialect.prompt_field else ()
        return Body(raw, None, model or path.model, path.streams, None, flags)
    opening = dialect.system_opening(json)[:_HASHED_CHARACTERS]
    has_unknown_field = "tallygate" in json and _unknown_annotations(json)
    return Body(
        raw,
        json,
        model=label(json.get("model")) or path.model,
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


def _parse(raw: bytes, depth: int) -> wire_json.Json | None:
    try:
        body = wire_json.parse(raw)
        if body is None or not wire_json.nests_deeper(body, depth):
            return body
    except wire_json.TooDeep:
        pass
    raise Refusal(
        400, "json_too_deep", f"The request's JSON nests deeper than the {depth} levels that Tallygate takes."
    )
