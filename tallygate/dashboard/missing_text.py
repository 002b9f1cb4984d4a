"""Says why a call's question and answer, or a judge's reasons, are not on the books."""

from datetime import datetime, timedelta

from tallygate.accounting.call import Call
from tallygate.accounting.ledger import forgotten
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.dashboard.visit import Visit
from tallygate.evaluators.runs.records import Attempt


def why_no_text(visit: Visit, call_id: str) -> str | None:
    """A sentence in plain text, or None if the call's text is there."""
    if visit.database.query("SELECT 1 FROM transcripts WHERE call_id = ?", [call_id]):
        return None
    call = CallStore(visit.database).get(call_id)
    if call is None:
        return "This call is not in the ledger."
    if forgotten.FLAG in call.flags:
        return "This call was forgotten on request (tallygate forget), which erases any text and who sent it."
    if _was_sampled(visit, call):
        return _why_removed(visit, call)
    return _why_never_kept(visit, call)


def why_erased_from_run(what: str, attempt: Attempt) -> str:
    """A run keeps its own text, and notes what removed it. `what` begins the sentence, as in "The question"."""
    if attempt.erased_by == "forget":
        return f"{what} was forgotten on request (tallygate forget)."
    if attempt.erased_by == "prune":
        return f"{what} has been pruned (tallygate prune)."
    return f"{what} has been pruned or forgotten."


def _was_sampled(visit: Visit, call: Call) -> bool:
    """Its scores, or its place in the judges' queue, outlast its text."""
    sql = "SELECT 1 FROM scores WHERE call_id = ? UNION ALL SELECT 1 FROM _jobs WHERE call_id = ?"
    return bool(visit.database.query(sql, [call.id, call.id]))


def _why_removed(visit: Visit, call: Call) -> str:
    days = visit.config.evaluation.retention_days
    removed = "Its text has been pruned, with any reasons that the judges gave"
    if visit.now - datetime.fromisoformat(call.started_at) > timedelta(days=days):
        return f"{removed}: text is kept for {days:g} day{'' if days == 1 else 's'} (evaluation.retention_days)."
    return f"{removed} (tallygate prune)."


def _why_never_kept(visit: Visit, call: Call) -> str:
    if call.kind == "judge":
        return "This is a judge's own call, whose text is never kept."
    if call.run_id:
        return "This call belongs to an evaluation run, which keeps its own answers."
    if call.outcome != "ok":
        return "No text was kept, as this call did not end in a complete answer."
    if call.api in ("embeddings", "other"):
        return "No text was kept, as this sort of call has no answer to judge."
    # A capture leaves no trace once it is pruned.
    if visit.config.evaluation.capture_rate:
        return "This call was not sampled for judging. If its text was captured, it has since been pruned."
    if call.sample_probability is None:
        return "No text was kept, as evaluation was off for this call."
    return "No text was kept, as this call was not sampled. The header x-tallygate-evaluate: always has a call judged."
