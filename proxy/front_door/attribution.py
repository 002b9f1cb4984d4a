"""Who a call is for and what is expected of it, from the path, the headers and the `tallygate` body field."""

import hashlib
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import unquote

import msgspec

from tallygate.accounting.call import Call
from tallygate.accounting.storable import clean, label
from tallygate.accounting.transcript import Document, Expectations
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.settings import Limits
from tallygate.proxy.wire_json import Json, as_object, compact

# Long enough to tell features apart, and short enough to end before most pasted context.
_HASHED_CHARACTERS = 120


class _Passage(msgspec.Struct):
    text: str
    id: str | int | None = None


class Annotations(msgspec.Struct):
    """The `tallygate` field of a request."""

    context: list[str | _Passage] | str | None = None
    question: str | None = None
    expected_sources: list[str | int] | None = None
    expects_citation: bool | None = None
    expect_refusal: bool | None = None
    must_not_contain: list[str] | None = None
    forbidden_tools: list[str] | None = None
    reference: str | None = None
    tags: dict[str, str | int | float | bool | None] | None = None
    user: str | int | None = None
    session: str | int | None = None

    def documents(self) -> tuple[Document, ...] | None:
        if self.context is None:
            return None
        passages = [self.context] if isinstance(self.context, str) else self.context
        return tuple(
            Document(text=item) if isinstance(item, str) else Document(id=compact(item.id) or None, text=item.text)
            for item in passages
        )

    def expectations(self) -> Expectations:
        return Expectations(
            expected_sources=tuple(map(str, self.expected_sources or ())),
            expects_citation=bool(self.expects_citation),
            expect_refusal=bool(self.expect_refusal),
            must_not_contain=tuple(self.must_not_contain or ()),
            forbidden_tools=tuple(self.forbidden_tools or ()),
            reference=self.reference,
        )


NO_ANNOTATIONS = Annotations()


def read_annotations(body: Json, call: Call) -> Annotations:
    if (field := body.get("tallygate")) is None:
        return NO_ANNOTATIONS
    try:
        annotations = msgspec.convert(field, Annotations)
    except (msgspec.ValidationError, UnicodeError) as error:
        message = f"The `tallygate` field of the request is wrong: {clean(str(error))}."
        raise Refusal(400, "invalid_tallygate_field", message, param="tallygate") from None
    if field.keys() - Annotations.__struct_fields__:
        call.flag("unknown_tallygate_field")
    return annotations


def attribute_from_headers(call: Call, path_tags: str, headers: Mapping[str, str], limits: Limits) -> None:
    if path_tags:
        _add_tags(call, _parse_tags(path_tags), limits)
    if tags := headers.get("x-tallygate-tags"):
        _add_tags(call, _parse_tags(tags), limits)
    if user := headers.get("x-tallygate-user"):
        call.user = label(unquote(user))
    if session := headers.get("x-tallygate-session"):
        call.session = label(unquote(session))


def attribute_from_body(call: Call, body: Json, annotations: Annotations, limits: Limits) -> None:
    if annotations is not NO_ANNOTATIONS:
        tags = {clean(name): clean(compact(value)) for name, value in (annotations.tags or {}).items()}
        _add_tags(call, tags, limits)
        call.user = label(compact(annotations.user)) or call.user
        call.session = label(compact(annotations.session)) or call.session
    if call.user is None:
        call.user = label(
            body.get("safety_identifier") or body.get("user") or as_object(body.get("metadata")).get("user_id")
        )


def prompt_hash(system_prompt: str) -> str | None:
    return _hash(system_prompt[:_HASHED_CHARACTERS]) if system_prompt else None


@lru_cache(maxsize=256)
def _hash(opening: str) -> str:
    return hashlib.sha256(opening.encode(errors="replace")).hexdigest()[:12]


@lru_cache(maxsize=256)
def _parse_tags(text: str) -> Mapping[str, str]:
    # Some clients encode the whole string, separators too.
    pairs = [pair.partition("=") for pair in (text if "=" in text else unquote(text)).split(",")]
    return {clean(unquote(name.strip())): clean(unquote(value.strip())) for name, _, value in pairs if name.strip()}


def _add_tags(call: Call, tags: Mapping[str, str], limits: Limits) -> None:
    merged = {**call.tags, **tags}
    if len(merged) > limits.tags:
        raise Refusal(400, "invalid_tags", f"The call has {len(merged)} tags, and Tallygate takes {limits.tags}.")
    for name, value in tags.items():
        if len(name) > limits.tag_length or len(value) > limits.tag_length:
            message = f"The tag {name[:40]!r} is longer than the {limits.tag_length} characters that Tallygate takes."
            raise Refusal(400, "invalid_tags", message)
    call.tags = merged
