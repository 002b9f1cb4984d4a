"""Builds what an attempt sends: the app's request with our edits and, last of all, the credentials."""

from tallygate.proxy import wire_json
from tallygate.proxy.upstream import headers, key_guard
from tallygate.proxy.upstream.attempt import Attempt
from tallygate.proxy.upstream.client import Outgoing
from tallygate.proxy.upstream.credentials import without_keys
from tallygate.proxy.upstream.upstreams import Upstream
from tallygate.proxy.wire_json import Json


def usage_option_for(attempt: Attempt, upstream: Upstream) -> Json | None:
    """The fields that make a stream end with its usage, unless the upstream is known to refuse them."""
    body = attempt.request.body
    if not (body.streams and body.json and upstream.settings.request_usage):
        return None
    if attempt.model in upstream.refuses_usage_option:
        return None
    return attempt.request.dialect.usage_option(body.json)


def build(attempt: Attempt, upstream: Upstream, usage_option: Json | None) -> Outgoing:
    request, incoming = attempt.request, attempt.request.incoming
    body = request.body.raw
    edits = attempt.edits | usage_option if usage_option else attempt.edits
    if edits and request.body.json is not None:
        body = wire_json.edit(body, request.body.json, edits)
    sent_headers = headers.for_upstream(incoming.headers)
    if attempt.trace and attempt.trace.traceparent:
        sent_headers["traceparent"] = attempt.trace.traceparent
    if attempt.is_borrowed:
        query = key_guard.withhold_all(request, sent_headers)
    else:
        query = key_guard.withhold(request, upstream, sent_headers)
    if upstream.key:
        usual_header = request.client_dialect.key_header_for(upstream.key)
        if usual_header == "authorization":
            usual_header = incoming.route.path.key_header or usual_header
        upstream.authorize(sent_headers, usual_header)
        if query:
            query = without_keys(query, request.dialect.key_parameters)
    return Outgoing(incoming.method, attempt.path, query, sent_headers, body)
