"""Fits the local judge to a user's labels."""

from collections.abc import Sequence
from typing import NamedTuple

from tallygate.accounting import timestamps
from tallygate.accounting.database.interface import Database
from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.record import Record
from tallygate.config import Config
from tallygate.evaluators.interface import EvaluationRequest, EvaluationResponse
from tallygate.evaluators.judges.chat_model import ModelError
from tallygate.evaluators.judges.local import CannotRead, LocalJudge
from tallygate.evaluators.judges.local.fitting import Example
from tallygate.evaluators.judges.local.tunings import Tuning, keep_tuning
from tallygate.evaluators.judges.questions import Assignment, IsRelevant, IsSupported
from tallygate.evaluators.live.context import material_of
from tallygate.evaluators.panel import BUILT_IN
from tallygate.evaluators.scores.label_store import LabelStore
from tallygate.evaluators.scores.statistics import as_fields
from tallygate.evaluators.scores.tuning_trial import check_enough, try_tuning
from tallygate.evaluators.settings import EvaluatorSettings, JudgeSettings
from tallygate.service.evaluation.eval_run import Progress
from tallygate.service.evaluation.eval_session import EvalSession
from tallygate.service.evaluation.judges import local_judge, tuning_file

_TUNABLE = ("fact_check", "relevancy")


class Labelled(NamedTuple):
    request: EvaluationRequest
    should_pass: bool


def evaluator_to_tune(config: Config, name: str) -> EvaluatorSettings:
    """With its judge filled in. Where the config names none, that is the local one."""
    spec = config.evaluation.evaluator_named(name)
    if spec.name not in _TUNABLE:
        raise UserError(f"{name} cannot be tuned; pass --evaluator {' or '.join(_TUNABLE)}")
    judge = spec.judge or config.evaluation.judge or JudgeSettings(local="default")
    if not judge.local:
        raise UserError(f"only the local judge can be tuned, and {name} is judged by {judge.model}; pass --judge local")
    return spec.model_copy(update={"judge": judge})


def reviewed(database: Database, config: Config, selection: Selection, spec: EvaluatorSettings) -> list[Labelled]:
    """The answers that were labelled in Review, and whose text is still stored."""
    calls = CallStore(database)
    labelled = []
    for call_id, should_pass in LabelStore(database).given(selection, spec.label or spec.name):
        transcript = calls.transcript(call_id)
        material = material_of(transcript, config.evaluation.context_patterns) if transcript else None
        if material:
            labelled.append(Labelled(material.request, should_pass))
    return labelled


async def tune(
    config: Config, spec: EvaluatorSettings, labelled: Sequence[Labelled], progress: Progress, *, dry_run: bool
) -> Record:
    """No hosted judge is called, and nothing is booked."""
    assert spec.judge and spec.judge.local
    check_enough([each.should_pass for each in labelled])
    session = EvalSession(config)
    [seat_before] = session.seat([spec])
    judge = local_judge(session.gateway, spec.judge.local)
    try:
        examples = await _read_all(judge, spec.name, labelled, progress)
    except ModelError as error:
        raise UserError(str(error)) from None
    finally:
        await judge.close()

    trial = try_tuning(examples, judge.weights_for(spec.name))
    is_kept = trial.is_better and not dry_run
    if is_kept:
        tuning = Tuning(spec.name, judge.name, judge.version, trial.weights, len(examples), timestamps.now())
        keep_tuning(tuning_file(config), tuning)
    [seat] = session.seat([spec])
    return {
        "evaluator": seat.name,
        "judge": judge.name,
        "n": len(examples),
        "left_out": len(labelled) - len(examples),
        **as_fields(trial.before, "before", prefix="before_"),
        **as_fields(trial.after, "after", prefix="after_"),
        "better": trial.is_better,
        "kept": is_kept,
        "previous_version": seat_before.version,
        "evaluator_version": seat.version,
        "file": str(tuning_file(config)) if is_kept else None,
    }


async def _read_all(
    judge: LocalJudge, evaluator: str, labelled: Sequence[Labelled], progress: Progress
) -> list[Example]:
    """Leaves out the answers on which weights have no say, such as those with no context."""
    examples = []
    with progress(len(labelled)) as advance:
        for request, should_pass in labelled:
            response = await BUILT_IN[evaluator](_Reader(judge)).evaluate(request)
            reading = response.metadata.get("reading")
            if reading and reading.parts:
                topic = request.user_text, *(document.text for document in request.documents)
                examples.append(Example(reading, should_pass, topic))
            advance()
    return examples


class _Reader:
    """Takes the judge's seat, to be asked just what the judge would be. It hands back the reading, and no verdict."""

    spends = False
    splits_claims = True

    def __init__(self, judge: LocalJudge) -> None:
        self.name = judge.name
        self.check = judge.check
        self.version_for = judge.version_for
        self._judge = judge

    async def answer(self, question: IsSupported | IsRelevant, assignment: Assignment) -> EvaluationResponse:
        try:
            return EvaluationResponse("unscored", metadata={"reading": await self._judge.read(question)})
        except CannotRead:
            return EvaluationResponse("unscored")
