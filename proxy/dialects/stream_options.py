"""Asks an OpenAI-style server for a stream's usage, and tells when a server has refused just that."""

import re
from collections.abc import Iterator
from typing import Any

from tallygate.proxy import wire_json
from tallygate.proxy.wire_json import Json, as_object

_OUR_FIELDS = re.compile(r"stream.?options|include.?usage", re.IGNORECASE)
_UNKNOWN_FIELD = re.compile(
    r"extra.(forbidden|input|param|field)|additional.propert"
    r"|(unknown|unrecogni[sz]ed|unexpected).(request.)?(param|field|arg|key|propert)",
    re.IGNORECASE,
)
# A name in quotes, or one after a colon at the end of a sentence.
_GIVES_A_NAME = re.compile(r"""['"`][\w.\[\]-]+['"`]|: *[\w.\[\]-]+(, *[\w.\[\]-]+)*\.?$""")
# Validation errors repeat the request, and with it our option, whatever they are about.
_ECHOED_FIELDS = ("input", "body", "request")
_ECHO_IN_TEXT = re.compile(r"""['"](input|body)['"]: *\{.*|input_value=\{.*""", re.DOTALL)
_NAMING_FIELDS = ("param", "loc")


def usage_option(body: Json) -> Json | None:
    options = body.get("stream_options")
    if options is None or (type(options) is dict and not options.get("include_usage")):
        return {"stream_options": {**as_object(options), "include_usage": True}}
    return None


def is_refused(error: bytes, body: Json) -> bool:
    """The error must name our option, or else speak of an unknown field and name none at all."""
    parsed = wire_json.parse_reply(error)
    said = list(_statements(parsed)) if parsed else [("", error.decode(errors="replace"))]
    texts = [_ECHO_IN_TEXT.sub("", text) for _, text in said]
    if _mentions(texts, as_object(body.get("stream_options")).keys() - {"include_usage"}):
        return False  # one of the caller's own stream options
    if any(_OUR_FIELDS.search(text) for text in texts):
        return True
    complaints = [text for text in texts if _UNKNOWN_FIELD.search(text)]
    names_a_field = (
        any(field in _NAMING_FIELDS and text for field, text in said)
        or any(_GIVES_A_NAME.search(text) for text in complaints)
        or _mentions(complaints, body.keys() - {"model", "stream"})
    )
    return bool(complaints) and not names_a_field


def _statements(value: Any, field: str = "") -> Iterator[tuple[str, str]]:
    """Each text in an error, with the name of the field that holds it."""
    if type(value) is str:
        yield field, value
    elif type(value) is list:
        for item in value:
            yield from _statements(item, field)
    elif type(value) is dict:
        for name, item in value.items():
            if name not in _ECHOED_FIELDS:
                yield from _statements(item, name)


def _mentions(texts: list[str], names: set[str]) -> bool:
    return any(names.intersection(re.findall(r"\w+", text)) for text in texts)
