"""Labelling a blind random sample. No verdict is read here, so none can leak."""

from dataclasses import replace

from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.dashboard.address import Address
from tallygate.dashboard.visit import NotFound, Page, Visit
from tallygate.evaluators.live.context import material_of
from tallygate.evaluators.scores.label_store import LabelStore, Task
from tallygate.evaluators.scores.score_search import ScoreSearch


def page(visit: Visit) -> Page:
    labels, calls, evaluator = LabelStore(visit.database), CallStore(visit.database), visit.address.get("evaluator")
    values = {
        "task": None,
        "evaluator": evaluator,
        "evaluators": ScoreSearch(visit.database).recent_evaluators(),
        "counts": labels.counts(),
    }
    again = [Task(*named.partition(":")[::2]) for named in visit.address.every("again")]
    # Labels drawn from one model or one user would bend the corrected rate of all.
    for task in again or labels.draw(replace(visit.selection, filters={}), evaluator, 5):
        transcript = calls.transcript(task.call_id)
        if transcript and (material := material_of(transcript, visit.config.evaluation.context_patterns)):
            return Page("review.html", values | {"task": task, "request": material.request})
    return Page("review.html", values)


def store_label(visit: Visit, form: Address) -> str:
    """Returns where to go next."""
    call_id, evaluator, label = (form.get(name) for name in ("call_id", "evaluator", "label"))
    if not call_id or not evaluator or label not in ("pass", "fail"):
        raise UserError("a label needs a call_id, an evaluator, and a label of pass or fail")
    if not LabelStore(visit.database).add(Task(call_id, evaluator), "pass" if label == "pass" else "fail"):
        raise NotFound("that answer has no score to label; it may have been pruned")
    return visit.address.link(last=f"{call_id}:{evaluator}")
