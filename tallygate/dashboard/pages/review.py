"""Labelling a blind random sample. No verdict is read here, nor anyone else's label, so none can leak."""

from dataclasses import replace
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import quote, unquote

from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.transcript import Message
from tallygate.dashboard.address import Address
from tallygate.dashboard.messages import Reply
from tallygate.dashboard.missing_text import why_no_text
from tallygate.dashboard.visit import NotFound, Page, Visit
from tallygate.evaluators.interface import EvaluationRequest
from tallygate.evaluators.live.context import material_of
from tallygate.evaluators.scores.label_store import LONGEST_NAME, UNNAMED, LabelStore, Task
from tallygate.evaluators.scores.questions import Wordings
from tallygate.evaluators.scores.review_sample import MOST_SEARCHED, ReviewSample
from tallygate.evaluators.scores.score_search import ScoreSearch

# One task is shown, and one is kept for Skip. More are drawn, as some may match a pattern that skips them.
_TASKS_DRAWN = 5
_NAME_COOKIE = "tallygate_reviewer"
_NAME_KEPT_SECONDS = 365 * 24 * 60 * 60
_NO_SUCH_SCORE = "that answer has no score to label"


class Shown(NamedTuple):
    """A task, with the text that it is about."""

    task: Task
    request: EvaluationRequest
    messages: list[Message]


def page(visit: Visit) -> Page:
    labels = LabelStore(visit.database)
    reviewer = reviewer_of(visit)
    sample = _sample(visit, reviewer)
    # `again` is the older name of `answer`.
    asked_for = visit.address.get("again") or visit.address.get("answer")
    named = _visible(visit, _task_named(asked_for)) if asked_for else None
    waiting = _waiting(visit, sample, but=named)
    shown = None
    if named:
        shown = _shown(visit, named)
    elif waiting:
        shown = waiting.pop(0)
    values = {
        "reviewer": reviewer,
        "longest_name": LONGEST_NAME,
        "evaluator": sample.evaluator,
        "evaluators": _evaluators(visit),
        "count": labels.count_by(reviewer, visit.within_limits(Selection()), sample.evaluator),
        "named": named,
        "shown": shown,
        "next_answer": name_of(waiting[0].task) if waiting else None,
    }
    if shown:
        values["answer"] = name_of(shown.task)
        values["question"] = sample.wordings.of(shown.task.evaluator, shown.task.version)
        values["own_label"] = labels.label_by(reviewer, shown.task)
    elif named:
        values["why_no_text"] = why_no_text(visit, named.call_id)
    else:
        values["obstacles"] = sample.obstacles()
        values["most_searched"] = MOST_SEARCHED if sample.is_partly_searched() else None
    return Page("review.html", values)


def post(visit: Visit, form: Address) -> Reply:
    """Takes a label, the removal of one, or a reviewer's name."""
    labels = LabelStore(visit.database)
    reviewer = reviewer_of(visit)
    headers = {}
    typed_name = form.get("reviewer")
    if typed_name and not visit.viewer.name:
        reviewer = labels.reviewer_named(typed_name)
        keeping = f"Max-Age={_NAME_KEPT_SECONDS}; Path=/ui; HttpOnly; SameSite=Lax"
        headers["Set-Cookie"] = f"{_NAME_COOKIE}={quote(reviewer, safe='')}; {keeping}"
    if typed_name and not form.get("label"):
        return Reply(HTTPStatus.SEE_OTHER, headers | {"Location": visit.address.link(rename=None)})

    # Labels with no name, such as those of format 1, are anyone's to mend.
    task = _store(visit, form, UNNAMED if form.get("of") == "unnamed" else reviewer)
    if form.get("from") == "list":
        location = Address("/ui/review/labels", visit.address.pairs).link() + "#labels"
    else:
        waiting = _waiting(visit, _sample(visit, reviewer), but=task)
        next_answer = name_of(waiting[0].task) if waiting else None
        location = visit.address.link(again=None, last=name_of(task), answer=next_answer)
    return Reply(HTTPStatus.SEE_OTHER, headers | {"Location": location})


def reviewer_of(visit: Visit) -> str:
    """The name of the key that signed in, or else the one that this browser was asked for."""
    if visit.viewer.name:
        return visit.viewer.name
    name = unquote(visit.cookies.get(_NAME_COOKIE, ""))
    return name if name.isprintable() and len(name) <= LONGEST_NAME else UNNAMED


def name_of(task: Task) -> str:
    """As it stands in a URL."""
    return f"{task.call_id}.{task.version}:{task.evaluator}"


def _task_named(name: str) -> Task:
    score, _, evaluator = name.partition(":")
    call_id, _, version = score.partition(".")
    return Task(call_id, evaluator, version)


def _store(visit: Visit, form: Address, reviewer: str) -> Task:
    call_id = form.get("call_id")
    evaluator = form.get("evaluator")
    label = form.get("label")
    if not call_id or not evaluator or label not in ("pass", "fail", "none"):
        raise UserError("a label needs a call_id, an evaluator, and a label of pass or fail, or none to remove it")
    task = _visible(visit, Task(call_id, evaluator, form.get("version") or ""))
    labels = LabelStore(visit.database)
    if label == "none":
        labels.remove(task, reviewer)
    else:
        labels.add(task, "pass" if label == "pass" else "fail", reviewer)
    return task


def _visible(visit: Visit, task: Task) -> Task:
    call = CallStore(visit.database).get(task.call_id)
    found = LabelStore(visit.database).find(task)
    if call is None or found is None or not visit.may_see(call):
        raise NotFound(_NO_SUCH_SCORE)
    return found


def _sample(visit: Visit, reviewer: str) -> ReviewSample:
    # Labels drawn from one model or one user would bend the corrected rate of all.
    selection = visit.within_limits(replace(visit.selection, filters={}))
    wordings = Wordings(visit.database, visit.config.evaluation.evaluators)
    evaluator = visit.address.get("evaluator")
    return ReviewSample(visit.database, selection, wordings, evaluator, reviewer, is_quick=not visit.reads_all)


def _waiting(visit: Visit, sample: ReviewSample, but: Task | None) -> list[Shown]:
    draw = sample.draw_tool_calls if visit.address.get("only") == "tools" else sample.draw
    shown = (_shown(visit, task) for task in draw(_TASKS_DRAWN) if task != but)
    return [each for each in shown if each]


def _shown(visit: Visit, task: Task) -> Shown | None:
    transcript = CallStore(visit.database).transcript(task.call_id)
    material = material_of(transcript, visit.config.evaluation.context_patterns) if transcript else None
    return Shown(task, material.request, transcript.messages) if transcript and material else None


def _evaluators(visit: Visit) -> list[str]:
    if not visit.viewer.tags:
        return ScoreSearch(visit.database).recent_evaluators()
    return _sample(visit, UNNAMED).evaluators()
