"""Reads what the proxy needs to know from a request's body."""

import re

from tallygate.accounting.storable import label
from tallygate.proxy import wire_json
from tallygate.proxy.dialects import OTHER
from tallygate.proxy.exchange import Exchange
from tallygate.proxy.front_door.attribution import attribute_from_body, prompt_hash, read_annotations
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.settings import Limits

_FORM_MODEL = re.compile(rb'; name="?model"?\r\n(?:[^\r\n]{1,200}\r\n){0,4}\r\n([^\r\n]{1,512})\r\n--')


def read_request(exchange: Exchange, limits: Limits) -> None:
    call, dialect, raw = exchange.call, exchange.dialect, exchange.raw_body
    if exchange.incoming.headers.get("content-type", "").startswith("multipart/"):
        if found := _FORM_MODEL.search(raw):
            call.request_model = label(found[1].decode(errors="replace"))
    elif raw:
        exchange.body = _parse(raw, limits.json_depth)
    if (body := exchange.body) is not None:
        call.request_model = label(body.get("model"))
        call.stream = body.get("stream") is True
        call.prompt_hash = prompt_hash(dialect.system_opening(body))
        if "tallygate" in body:
            exchange.edits["tallygate"] = None
            exchange.annotations = read_annotations(body, call)
        attribute_from_body(call, body, exchange.annotations, limits)
    elif dialect is not OTHER:
        call.flag("request_unreadable")
    call.model = call.request_model = call.request_model or exchange.incoming.route.deployment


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
