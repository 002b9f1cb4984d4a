"""Turns a request, an attempt and its ending into the `Call` that goes on the books.

These functions are pure, and no other code decides a call's outcome.
"""

from msgspec.structs import replace

from tallygate.accounting import timestamps
from tallygate.accounting.call import FROM_CACHE, Call, Outcome
from tallygate.accounting.transcript import Transcript
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.metering import Metered
from tallygate.proxy.tasks.reading import task_named_for
from tallygate.proxy.upstream.attempt import Attempt, Ending, How

_OUTCOMES: dict[How, Outcome] = {
    "answered": "ok",
    "refused": "upstream_error",
    "cut": "upstream_error",
    "silent": "timeout",
    "client_left": "client_abort",
    "rejected": "rejected",
    "stopped": "interrupted",
}


def open_call(attempt: Attempt) -> Call:
    """All that is known before the reply. If the process dies, this is what is booked, as `interrupted`."""
    request, upstream, fit, trace = attempt.request, attempt.upstream, attempt.fit, attempt.trace
    incoming, body = request.incoming, request.body
    model = attempt.model or body.model
    flags = (*body.flags, *fit.flags, *attempt.faults)
    return Call(
        attempt.id,
        attempt.started_at,
        incoming.kind,
        request.dialect.name,
        incoming.route.endpoint,
        upstream=upstream.name if upstream else None,
        provider=upstream.provider if upstream else None,
        request_model=model,
        model=model,
        stream=body.streams,
        flags=(*flags, "fallback") if attempt.is_fallback else flags,
        billable=request.dialect.may_be_billed(incoming.method, incoming.route.path.rest, body.model),
        context_window=fit.window,
        counted_prompt_tokens=fit.counted_tokens,
        trimmed=fit.trimmed,
        user=request.attribution.user,
        session=request.attribution.session,
        key=request.caller.name if request.caller else None,
        tags=request.tags,
        prompt_hash=body.prompt_hash,
        prompt_version=body.prompt_version,
        trace_id=trace.trace_id if trace else None,
        span_id=trace.span_id if trace else None,
        parent_call_id=incoming.parent.id if incoming.parent else None,
        run_id=incoming.run_id,
        sample_probability=attempt.sampling.probability,
        forced=attempt.sampling.forced,
        terms=(*(upstream.terms if upstream else ()), *request.dialect.terms_of(body.json or {})),
        request_id=attempt.request_id,
        attempt=attempt.number,
        task=task_named_for(attempt),
    )


def close_call(attempt: Attempt, ending: Ending, metered: Metered) -> Call:
    """The whole call, but for its price."""
    call, reply = _ended(attempt, ending), ending.reply
    call.billable = metered.is_billable
    if ending.repeats:
        return _as_cache_hit(call, ending.repeats)
    path = attempt.request.incoming.route.path
    provider_error = reply.error_code
    if path.reads_result:
        call.response_id = path.stored_id
        if _shows_result(ending):
            provider_error = None  # it is the earlier call that failed, not this look at it
    else:
        describe(call, reply, metered)
    if metered.is_billable and reply.is_pending:
        call.outcome = "pending"
        return call
    call.outcome = _OUTCOMES[ending.how]
    # The provider's error outranks the hang-up that it causes.
    if ending.how in ("answered", "client_left") and (provider_error or (ending.status or 0) >= 400):
        call.outcome = "upstream_error"
    call.error_code = provider_error or call.error_code
    return call


def late_result(attempt: Attempt, ending: Ending, metered: Metered) -> Call | None:
    """Where a call only looked at earlier work and saw it finished: how that work ended, for the call that began it."""
    path, reply = attempt.request.incoming.route.path, ending.reply
    if not (path.reads_result and _shows_result(ending)):
        return None
    result = _ended(attempt, ending)
    result.flags = ()
    describe(result, reply, metered)
    result.response_id = path.stored_id
    result.error_code = reply.error_code
    result.outcome = outcome_of_result(reply)
    return result


def outcome_of_result(reply: Reply) -> Outcome:
    """Of work that the provider did while no call waited for it."""
    if reply.finish_reason == "cancelled":
        return "client_abort"
    return "upstream_error" if reply.error_code else "ok"


def transcript_of(attempt: Attempt, ending: Ending) -> Transcript:
    request, reply = attempt.request, ending.reply
    transcript = Transcript(
        messages=attempt.prompt.messages(),
        answer="".join(reply.answer),
        tool_calls=reply.tool_calls(),
        refused=reply.is_refusal,
        question=request.annotations.question,
        documents=request.annotations.documents(),
        expectations=request.annotations.expectations(),
        to_judge=attempt.sampling.judge,
    )
    if attempt.sampling.capture and request.body.json is not None:
        as_sent = request.body.json | attempt.edits
        transcript.request = {name: value for name, value in as_sent.items() if value is not None}
    return transcript


def _as_cache_hit(call: Call, original: Call) -> Call:
    """No provider did any work, so it has no tokens."""
    call.outcome, call.model, call.finish_reason = "ok", original.model, original.finish_reason
    call.cost, call.cost_source, call.currency = "0", FROM_CACHE, original.currency
    call.cache_savings = original.cost if original.currency else None
    call.flag("cache_hit")
    return call


def _ended(attempt: Attempt, ending: Ending) -> Call:
    call = replace(attempt.opened) if attempt.opened else open_call(attempt)
    started = attempt.stopwatch.started_micros
    call.status = ending.status
    call.error_code = ending.error_code
    call.provider_request_id = ending.provider_request_id
    call.stream = call.stream or ending.was_streamed
    call.completed_at = timestamps.from_micros(started + ending.ended_after)
    call.duration_ms = ending.ended_after / 1000
    if ending.first_token_after is not None:
        call.first_token_at = timestamps.from_micros(started + ending.first_token_after)
        call.ttft_ms = ending.first_token_after / 1000
    if ending.is_retried:
        call.flag("retried")
    if ending.is_after_failure:
        call.flag("after_failure")
    if ending.reply.unread_because:
        call.flag(ending.reply.unread_because)
    return call


def describe(call: Call, reply: Reply, metered: Metered) -> None:
    """Copies what the reply said to the call."""
    call.model = reply.model or call.model
    call.response_id = reply.response_id
    call.service_tier = reply.service_tier
    call.finish_reason = reply.finish_reason
    if reply.tools:
        call.tool_calls = len(reply.tools)
        call.tool_names = tuple(name for name, _, _ in reply.tools.values())
    call.native_usage = metered.native_usage
    for flag in metered.flags:
        call.flag(flag)
    if metered.usage and not metered.needs_estimate:
        call.set_usage(metered.usage, metered.source)


def _shows_result(ending: Ending) -> bool:
    return (ending.status or 0) < 300 and not ending.reply.unfinished and ending.reply.finish_reason is not None
