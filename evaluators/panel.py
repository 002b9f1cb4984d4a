"""The evaluators that a config names, each ready to run and with a version for its scores."""

import difflib
import importlib
import inspect
import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import pydantic

from tallygate.accounting.errors import UserError
from tallygate.accounting.storable import clean
from tallygate.evaluators.checks.citations import Citations
from tallygate.evaluators.checks.refusal import Refusal
from tallygate.evaluators.checks.tool_match import ToolMatch
from tallygate.evaluators.interface import EvaluationRequest, EvaluationResponse, Evaluator, unscored, version_of
from tallygate.evaluators.judges.chat_judge import as_judge
from tallygate.evaluators.judges.chat_model import ChatModel, ModelError
from tallygate.evaluators.judges.escalating import Escalating
from tallygate.evaluators.judges.fact_check import CitationSupport, FactCheck
from tallygate.evaluators.judges.judged import Correctness, Relevancy, Rubric
from tallygate.evaluators.judges.questions import Judge
from tallygate.evaluators.settings import EvaluatorSettings, JudgeSettings

_KINDS: tuple[Any, ...] = (Relevancy, FactCheck, Correctness, Rubric, Citations, CitationSupport, Refusal, ToolMatch)
BUILT_IN = {kind.name: kind for kind in _KINDS}
MakeJudge = Callable[[JudgeSettings], ChatModel | Judge]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Seat:
    """One evaluator as the config sets it up, with the name and version under which its scores are stored."""

    name: str
    evaluator: Evaluator
    version: str
    judge_name: str | None
    spends: bool
    """Whether its judge may cost money."""
    escalates: bool = False
    """Whether its judge is a free one that hands some questions on to a paid one."""
    settings: EvaluatorSettings | None = None

    async def evaluate(self, request: EvaluationRequest) -> EvaluationResponse:
        """A broken evaluator gives an unscored result. A judge's ModelError is left to the caller."""
        try:
            response = await self.evaluator.evaluate(request)
            if not isinstance(response, EvaluationResponse):
                raise TypeError("evaluate() must return an EvaluationResponse")
            return _storable(response)
        except ModelError:
            raise
        except Exception as error:  # Users' own evaluators may raise anything.
            log.error("the evaluator %s raised %s; see the feedback of its score", self.name, type(error).__name__)
            return unscored("evaluator_error", f"{type(error).__name__}: {error}")


def _storable(response: EvaluationResponse) -> EvaluationResponse:
    """A user's own evaluator may put any object in any field."""
    return EvaluationResponse(
        verdict=response.verdict,
        score=None if response.score is None else float(response.score),
        feedback=clean(str(response.feedback)),
        metadata=msgspec.to_builtins(dict(response.metadata), enc_hook=str, str_keys=True),
        reason=None if response.reason is None else clean(str(response.reason)),
    )


def seat_all(specs: Sequence[EvaluatorSettings], judge: JudgeSettings | None, make_judge: MakeJudge) -> list[Seat]:
    """`judge` is for the evaluators that name none of their own."""
    seats = [_seat(spec, spec.judge or judge, make_judge) for spec in specs]
    names = [seat.name for seat in seats]
    for name in names:
        if name and names.count(name) > 1:
            raise UserError(f"two evaluators are called {name}; give one a `label`")
    return seats


def refusal_seat() -> Seat:
    return _seat(EvaluatorSettings(name=Refusal.name), judge_settings=None, make_judge=None)


def _seat(spec: EvaluatorSettings, judge_settings: JudgeSettings | None, make_judge: MakeJudge | None) -> Seat:
    kind = _find(spec.name)
    options = _checked_options(spec, kind)
    judge = _judge_for(spec, kind, judge_settings, make_judge)
    evaluator = _construct(spec, kind, options, judge)

    judge_name = judge.name if judge else None
    # Users' ledgers hold these versions. Any change to how one is made would part their old scores from their new.
    identity = [spec.name, options, judge_name, getattr(evaluator, "version", None)]
    return Seat(
        name=spec.label or evaluator.name,
        evaluator=evaluator,
        version=version_of(json.dumps(identity, sort_keys=True, default=str)),
        judge_name=judge_name,
        spends=as_judge(judge).spends if judge else False,
        escalates=isinstance(judge, Escalating),
        settings=spec,
    )


def _find(name: str) -> Any:
    """The class of a built-in evaluator, or that which `module:Class` names."""
    if ":" not in name:
        if name not in BUILT_IN:
            raise UserError(f"there is no evaluator {name!r}; use {', '.join(BUILT_IN)} or module:Class")
        return BUILT_IN[name]
    module_name, _, class_name = name.partition(":")
    try:
        return getattr(importlib.import_module(module_name), class_name)
    except Exception as error:  # Importing runs the user's code.
        raise UserError(f"cannot load the evaluator {name}: {error}; is it installed, or beside the config?") from error


def _judge_for(
    spec: EvaluatorSettings, kind: Any, settings: JudgeSettings | None, make_judge: MakeJudge | None
) -> ChatModel | Judge | None:
    """An evaluator asks for a judge by having a parameter of that name. With a default, it can do without."""
    parameter = inspect.signature(kind).parameters.get("judge")
    if parameter is None:
        return None
    if kind is Correctness and settings and settings.local:
        return None  # It compares words, so the local models need not even be installed.
    if settings and make_judge:
        return make_judge(settings)
    if parameter.default is inspect.Parameter.empty:
        raise UserError(f"the evaluator {spec.name} needs a judge; set evaluation.judge, or pass --judge MODEL")
    return None


def _construct(
    spec: EvaluatorSettings, kind: Any, options: dict[str, Any], judge: ChatModel | Judge | None
) -> Evaluator:
    try:
        evaluator: Evaluator = kind(**options, judge=judge) if judge else kind(**options)
    except (UserError, TypeError, ValueError) as error:
        raise UserError(f"evaluator {spec.name}: {error}") from error
    has_name = isinstance(getattr(evaluator, "name", None), str)
    can_evaluate = callable(getattr(evaluator, "evaluate", None))
    if not (has_name and can_evaluate):
        raise UserError(f"{spec.name} is not an evaluator; it needs a `name` and `async def evaluate(request)`")
    return evaluator


def _checked_options(spec: EvaluatorSettings, kind: type) -> dict[str, Any]:
    """A built-in evaluator's options are checked against the types in its signature."""
    options = dict(spec.model_extra or {})
    if kind not in BUILT_IN.values():
        return options
    types = _option_types(kind)
    for name, value in options.items():
        if name not in types:
            nearest = difflib.get_close_matches(name, types, n=1, cutoff=0)
            hint = f"the nearest is {nearest[0]}" if nearest else "it takes none"
            raise UserError(f"evaluator {spec.name} has no option {name}; {hint}")
        if isinstance(value, str) and types[name] == Sequence[str]:
            value = [value]
        try:
            options[name] = pydantic.TypeAdapter(types[name]).validate_python(value)
        except pydantic.ValidationError as error:
            raise UserError(f"evaluator {spec.name}, option {name}: {error.errors()[0]['msg']}") from None
    return options


def _option_types(kind: type) -> dict[str, Any]:
    """A class passes on to its bases the options that it does not name, so theirs count too."""
    types = {}
    for base in reversed(kind.__mro__):
        if base is object:
            continue
        for name, parameter in inspect.signature(base).parameters.items():
            if name != "judge" and parameter.kind is not parameter.VAR_KEYWORD:
                types[name] = parameter.annotation
    return types
