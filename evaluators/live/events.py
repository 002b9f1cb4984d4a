"""Each score as a `gen_ai.evaluation.result` event, in the trace of the call that was judged."""

from opentelemetry import logs, trace

from tallygate.accounting.call import Call
from tallygate.accounting.trace_context import span_context_of
from tallygate.evaluators.scores.score_store import Score


def emit_result(call: Call, score: Score, with_explanation: bool) -> None:
    attributes = {
        "gen_ai.evaluation.name": score.evaluator,
        "gen_ai.evaluation.score.label": score.verdict,
        "gen_ai.evaluation.score.value": score.score,
        # A judge's explanation quotes the text, so it follows the switch for content.
        "gen_ai.evaluation.explanation": score.feedback if with_explanation else None,
        "gen_ai.response.id": call.response_id,
        "error.type": score.reason,
        "tallygate.call_id": call.id,
    }
    judged_span = span_context_of(call)
    context = trace.set_span_in_context(trace.NonRecordingSpan(judged_span)) if judged_span else None
    logs.get_logger("tallygate").emit(
        event_name="gen_ai.evaluation.result",
        context=context,
        attributes={name: value for name, value in attributes.items() if value is not None},
    )
