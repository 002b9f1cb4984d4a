"""The span that a booked call had, for telemetry that comes after it has ended."""

from opentelemetry.trace import SpanContext, TraceFlags

from tallygate.accounting.call import Call


def span_context_of(call: Call) -> SpanContext | None:
    if call.trace_id is None or call.span_id is None:
        return None
    sampled = TraceFlags(TraceFlags.SAMPLED)
    return SpanContext(int(call.trace_id, 16), int(call.span_id, 16), is_remote=False, trace_flags=sampled)
