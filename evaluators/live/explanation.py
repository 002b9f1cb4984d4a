"""What the judges of one call were given, and what they said."""

from collections.abc import Sequence

import msgspec

from tallygate.accounting.call import Call
from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.record import Record
from tallygate.accounting.transcript import Transcript
from tallygate.evaluators.live.context import Material, material_of
from tallygate.evaluators.scores.score_store import Score, ScoreStore
from tallygate.evaluators.settings import ContextPattern

_TEXT_FIELDS = ("question", "context_source", "answer", "reference")


def explain(database: Database, call: Call, patterns: Sequence[ContextPattern]) -> Record:
    """The context is not stored apart from the prompt, so it is found again, with today's patterns."""
    transcript = CallStore(database).transcript(call.id)
    scores = ScoreStore(database).of_call(call.id)
    record: Record = {"call_id": call.id, **dict.fromkeys(_TEXT_FIELDS), "documents": [], "tool_calls": []}
    material = material_shown(transcript, patterns) if transcript else None
    if material:
        request = material.request
        record |= {
            "question": request.user_text,
            "context_source": material.context_source,
            "answer": request.answer,
            "reference": request.expectations.reference,
            "documents": [{"id": document.id, "text": document.text} for document in request.documents],
            "tool_calls": [{"name": tool.name, "arguments": tool.arguments} for tool in request.tool_calls],
        }
    notes = notes_on(call, transcript, material, scores)
    return record | {"scores": [msgspec.structs.asdict(score) for score in scores], "notes": notes}


def material_shown(transcript: Transcript, patterns: Sequence[ContextPattern]) -> Material:
    """Even where a pattern now keeps such calls from being judged."""
    material = material_of(transcript, patterns) or material_of(transcript)
    assert material
    return material


def notes_on(
    call: Call, transcript: Transcript | None, material: Material | None, scores: Sequence[Score]
) -> list[str]:
    notes = _why_no_scores(call, transcript, scores)
    if material and {score.context_source for score in scores} - {None, material.context_source}:
        notes.append("The context is found otherwise now than when it was judged; see each score's source.")
    return notes


def _why_no_scores(call: Call, transcript: Transcript | None, scores: Sequence[Score]) -> list[str]:
    if scores:
        return [] if transcript else ["Its text has been removed. The verdicts remain."]
    if transcript and transcript.to_judge:
        return ["It is waiting for the judge."]
    if transcript:
        return ["Its text was captured, but it was not sampled for judging."]
    if call.kind == "judge":
        return [f"This is a judge's own call. The call that it judged is {call.parent_call_id}."]
    if call.run_id:
        return [f"This call belongs to a run. See its verdicts with `tallygate eval runs {call.run_id}`."]
    if call.outcome != "ok":
        return [f"Only complete answers are judged, and this call ended as {call.outcome}."]
    return ["It was not sampled, or its text has been removed. Send `x-tallygate-evaluate: always` to have one judged."]
