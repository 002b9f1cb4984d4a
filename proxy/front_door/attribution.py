"""Who a call is for, from its path, its headers and its body."""

from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import unquote

from tallygate.accounting.storable import clean, label
from tallygate.proxy.annotations import NO_ANNOTATIONS
from tallygate.proxy.dialects.claude_code import user_and_session
from tallygate.proxy.exchange import Attribution, Incoming, Request
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.settings import Limits
from tallygate.proxy.wire_json import Json, as_object, compact


def from_head(incoming: Incoming, limits: Limits) -> Attribution:
    headers = incoming.headers
    # A judge's call has the judged call's tags, so that a team sees what judging its answers costs.
    tags = incoming.parent.tags if incoming.parent else {}
    for text in (incoming.route.tags, headers.get("x-tallygate-tags")):
        if text:
            tags = _merged(tags, _parse_tags(text), limits)
    user = headers.get("x-tallygate-user")
    session = headers.get("x-tallygate-session")
    return Attribution(label(unquote(user)) if user else None, label(unquote(session)) if session else None, tags)


def with_body(request: Request, body: Json, limits: Limits) -> Attribution:
    """The `tallygate` field outranks the head, and the head outranks the API's own user field."""
    head, annotations = request.attribution, request.annotations
    user, session, tags = head.user, head.session, head.tags
    if annotations is not NO_ANNOTATIONS:
        given = {clean(name): clean(compact(value)) for name, value in (annotations.tags or {}).items()}
        tags = _merged(tags, given, limits)
        user = label(compact(annotations.user)) or user
        session = label(compact(annotations.session)) or session
    if request.incoming.kind != "app":  # a replay may name the customer who first sent it, who does not pay for it
        return Attribution(user, session, tags)
    user_field = body.get("safety_identifier") or body.get("user") or as_object(body.get("metadata")).get("user_id")
    apis_user, apis_session = user_and_session(user_field)
    return Attribution(user or apis_user, session or apis_session, tags)


@lru_cache(maxsize=256)
def _parse_tags(text: str) -> Mapping[str, str]:
    if "=" not in text:  # some clients encode the whole string, separators too
        text = unquote(text)
    pairs = [pair.partition("=") for pair in text.split(",")]
    return {clean(unquote(name.strip())): clean(unquote(value.strip())) for name, _, value in pairs if name.strip()}


def _merged(tags: dict[str, str], more: Mapping[str, str], limits: Limits) -> dict[str, str]:
    merged = {**tags, **more}
    if len(merged) > limits.tags:
        raise Refusal(400, "invalid_tags", f"The call has {len(merged)} tags, and Tallygate takes {limits.tags}.")
    for name, value in more.items():
        if len(name) > limits.tag_length or len(value) > limits.tag_length:
            message = f"The tag {name[:40]!r} is longer than the {limits.tag_length} characters that Tallygate takes."
            raise Refusal(400, "invalid_tags", message)
    return merged
