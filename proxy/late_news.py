"""What an ended attempt tells the ledger about batches and background responses, beside its own call."""

from tallygate.accounting.call import Call
from tallygate.accounting.late_news import News, Scope, Submitted, Uploaded
from tallygate.proxy.dialects.batches import BatchApi
from tallygate.proxy.exchange import Request
from tallygate.proxy.upstream.attempt import Attempt, Ending


def news_of(attempt: Attempt, ending: Ending, call: Call) -> tuple[News, ...]:
    request, api = attempt.request, attempt.request.dialect
    step = request.incoming.route.path.batch_step
    is_pending = call.outcome == "pending"
    if not (step or is_pending):
        return ()
    news: list[News] = [_scope_of(request)] if is_pending else []
    if not isinstance(api, BatchApi):
        return tuple(news)
    if step == "upload" and call.response_id:
        return (Uploaded(call.response_id, attempt.manifest),)
    if step == "submit" and is_pending and call.response_id:
        news.append(Submitted(call.response_id, api.input_file_of(request.body.json or {}), attempt.manifest))
    return (*news, *ending.reply.ended_batches)


def _scope_of(request: Request) -> Scope:
    """Only what is listed by name is kept, so no credential is."""
    incoming, dialect = request.incoming, request.dialect
    headers = {name: incoming.headers[name] for name in dialect.scope_headers if name in incoming.headers}
    query = [part for part in incoming.query.split("&") if part.partition("=")[0] in dialect.scope_parameters]
    return Scope(headers, "&".join(query), incoming.route.path.key_header)
