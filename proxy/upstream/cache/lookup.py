"""Says which requests may share an answer, and looks for one."""

import hashlib
import json
import re
from typing import NamedTuple

from tallygate.accounting.call import Call
from tallygate.proxy.exchange import Request
from tallygate.proxy.heavy_work import off_loop_if_large
from tallygate.proxy.key_shapes import AWS_SIGNATURE
from tallygate.proxy.upstream.attempt import Attempt
from tallygate.proxy.upstream.cache.store import Answer, AnswerStore
from tallygate.proxy.upstream.upstreams import Upstream

# Any other header may be a credential or may change the answer, so it is part of the request's identity.
_IRRELEVANT_HEADER = re.compile(
    r"x-(tallygate|stainless|forwarded|datadog|b3|envoy)-|x-client-request-id$|x-real-ip$|x-amzn-trace-id$"
    r"|amz-sdk-|x-amz-date$|(x-)?(correlation|request)-id$|x-ms-client-request-id$|x-request-start$"
    r"|(x-cloud-trace-context|uber-trace-id|newrelic|langsmith-trace|cf-ray|x-amz-cf-id)$"
    r"|(traceparent|tracestate|baggage|b3|sentry-trace|user-agent|idempotency-key|cache-control|pragma|forwarded|via"
    r"|host|connection|keep-alive|expect|content-length|transfer-encoding|accept-encoding)$"
)
# Writing JSON holds the interpreter's lock. A larger body must match byte for byte.
_LARGEST_NORMALISED_BYTES = 1 << 20


class Found(NamedTuple):
    key: bytes
    answer: Answer | None


async def look_up(attempt: Attempt, upstream: Upstream, store: AnswerStore) -> Found | None:
    """None if the request is to have nothing to do with the cache."""
    request = attempt.request
    directives = _directives(request)
    if "no-store" in directives or not _is_stateless(request):
        return None
    key = await off_loop_if_large(len(request.body.raw), lambda: _key_of(request, upstream))
    # A hit is never judged.
    is_to_be_judged = request.incoming.headers.get("x-tallygate-evaluate", "").strip().lower() == "always"
    wants_new = is_to_be_judged or directives & {"no-cache", "max-age=0"}
    answer = None if wants_new else await store.find(key)
    if answer:
        who = request.attribution
        store.note_use(key, Call(attempt.id, attempt.started_at, user=who.user, session=who.session))
    return Found(key, answer)


def _directives(request: Request) -> set[str]:
    """Those of `Cache-Control`, or of the older `Pragma`."""
    headers = request.incoming.headers
    values = [value for name, value in headers.items() if name.lower() in ("cache-control", "pragma")]
    return {directive.strip().lower() for directive in ",".join(values).split(",")}


def _is_stateless(request: Request) -> bool:
    """Whether an app asks for an answer and no more. Judges and runs are there to see the model's answer anew."""
    dialect, body = request.dialect, request.body.json
    if request.incoming.kind != "app" or dialect.prompt_field is None or body is None:
        return False
    return not (dialect.builds_on_stored(body) or dialect.has_effects(body))


def _key_of(request: Request, upstream: Upstream) -> bytes:
    incoming = request.incoming
    headers = [(name.lower(), value) for name, value in incoming.headers.items()]
    if upstream.has_credentials:  # a caller's signature is new each time, and goes no further
        headers = [header for header in headers if not header[1].startswith(AWS_SIGNATURE)]
    head = [
        request.caller and request.caller.name,
        sorted(header for header in headers if not _IRRELEVANT_HEADER.match(header[0])),
        [upstream.name, upstream.settings.base_url, upstream.key, upstream.settings.aws_profile],
        [repr(incoming.route.path), incoming.query],
    ]
    digest = hashlib.sha256(json.dumps(head).encode())
    if len(request.body.raw) > _LARGEST_NORMALISED_BYTES:
        digest.update(request.body.raw)
    else:
        # Order inside a field counts, as a model fills in a schema in the order given.
        fields = request.body.json or {}
        digest.update(json.dumps([(name, fields[name]) for name in sorted(fields) if name != "tallygate"]).encode())
    return digest.digest()
