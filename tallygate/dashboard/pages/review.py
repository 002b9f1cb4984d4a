"""Labelling a blind random sample. No verdict is read here, so none can leak."""

from dataclasses import replace
from http import HTTPStatus

from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.dashboard.address import Address
from tallygate.dashboard.messages import Reply
from tallygate.dashboard.visit import NotFound, Page, Visit
from tallygate.evaluators.live.context import material_of
from tallygate.evaluators.scores.label_store import LabelStore, Task
from tallygate.evaluators.scores.score_search import ScoreSearch

# One task is shown. A few are drawn, as some may have lost their text or match a pattern that skips them.
_TASKS_DRAWN = 5


def page(visit: Visit) -> Page:
    labels = LabelStore(visit.database)
    evaluator = visit.address.get("evaluator")
    values = {
        "task": None,
        "evaluator": evaluator,
        "evaluators": ScoreSearch(visit.database).recent_evaluators(),
        "counts": labels.counts(),
    }
    # `again` takes the reader back to a task, to change its label.
    tasks = [_named_task(name) for name in visit.address.every("again")]
    if not tasks:
        # Labels drawn from one model or one user would bend the corrected rate of all.
        tasks = labels.draw(replace(visit.selection, filters={}), evaluator, _TASKS_DRAWN)
    for task in tasks:
        transcript = CallStore(visit.database).transcript(task.call_id)
        material = material_of(transcript, visit.config.evaluation.context_patterns) if transcript else None
        if material:
            return Page("review.html", values | {"task": task, "request": material.request})
    return Page("review.html", values)


def _named_task(name: str) -> Task:
    call_id, _, evaluator = name.partition(":")
    return Task(call_id, evaluator)


def post(visit: Visit, fields: Address) -> Reply:
    return Reply(HTTPStatus.SEE_OTHER, {"Location": _store_label(visit, fields)})


def _store_label(visit: Visit, form: Address) -> str:
    """Returns where to go next."""
    call_id = form.get("call_id")
    evaluator = form.get("evaluator")
    label = form.get("label")
    if not call_id or not evaluator or label not in ("pass", "fail"):
        raise UserError("a label needs a call_id, an evaluator, and a label of pass or fail")
    if not LabelStore(visit.database).add(Task(call_id, evaluator), "pass" if label == "pass" else "fail"):
        raise NotFound("that answer has no score to label; it may have been pruned")
    return visit.address.link(last=f"{call_id}:{evaluator}")
