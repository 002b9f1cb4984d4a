"""The evaluators that a config names, each ready to run and with a version for its scores."""

import difflib
import hashlib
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
from tallygate.evaluators.interface import EvaluationRequest, EvaluationResponse, Evaluator
from tallygate.evaluators.judges.chat_model import ChatModel, ModelError
from tallygate.evaluators.judges.fact_check import CitationSupport, FactCheck
from tallygate.evaluators.judges.judged import Correctness, Relevancy, Rubric
from tallygate.evaluators.judges.local import LocalJudge
from tallygate.evaluators.settings import EvaluatorSettings, JudgeSettings

_KINDS: tuple[Any, ...] = (Relevancy, FactCheck, Correctness, Rubric, Citations, CitationSupport, Refusal, ToolMatch)
BUILT_IN = {kind.name: kind for kind in _KINDS}
MakeJudge = Callable[[JudgeSettings], ChatModel | LocalJudge]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Seat:
    name: str
    evaluator: Evaluator
    version: str
    judge_name: str | None

    @property
    def spends(self) -> bool:
        return self.judge_name is not None and not self.judge_name.startswith("local:")

    async def evaluate(self, request: EvaluationRequest) -> EvaluationResponse:
        """A broken evaluator gives an unscored result. A judge's ModelError is left to the caller."""
        try:
            response = await self.evaluator.evaluate(request)
            if not isinstance(response, EvaluationResponse):
                raise TypeError("evaluate() must return an EvaluationResponse")
            return _storable(response)
        except ModelError:
            raise
        except Exception as error:  # users' own evaluators may raise anything
            log.error("the evaluator %s raised %s; see the feedback of its score", self.name, type(error).__name__)
            return EvaluationResponse("unscored", feedback=f"{type(error).__name__}: {error}", reason="evaluator_error")


def _storable(response: EvaluationResponse) -> EvaluationResponse:
    return EvaluationResponse(
        response.verdict,
        None if response.score is None else float(response.score),
        clean(str(response.feedback)),
        msgspec.to_builtins(dict(response.metadata), enc_hook=str, str_keys=True),
        None if response.reason is None else clean(str(response.reason)),
    )


def seat_all(specs: Sequence[EvaluatorSettings], judge: JudgeSettings | None, make_judge: MakeJudge) -> list[Seat]:
    seats = [_seat(spec, spec.judge or judge, make_judge) for spec in specs]
    names = [seat.name for seat in seats]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise UserError(f"two evaluators are called {twice}; give one a `label`")
    return seats


def refusal_seat() -> Seat:
    return _seat(EvaluatorSettings(name=Refusal.name), None, None)


def _seat(spec: EvaluatorSettings, judge_settings: JudgeSettings | None, make_judge: MakeJudge | None) -> Seat:
    kind = _find(spec.name)
    options = _checked_options(spec, kind)
    judge = None
    if wanted := inspect.signature(kind).parameters.get("judge"):
        if judge_settings and make_judge:
            judge = make_judge(judge_settings)
        elif wanted.default is inspect.Parameter.empty:
            raise UserError(f"the evaluator {spec.name} needs a judge; set evaluation.judge, or pass --judge MODEL")
    try:
        evaluator = kind(**options, judge=judge) if judge else kind(**options)
    except (UserError, TypeError, ValueError) as error:
        raise UserError(f"evaluator {spec.name}: {error}") from error
    if not callable(getattr(evaluator, "evaluate", None)) or not isinstance(getattr(evaluator, "name", None), str):
        raise UserError(f"{spec.name} is not an evaluator; it needs a `name` and `async def evaluate(request)`")
    judge_name = judge.name if judge else None
    identity = [spec.name, options, judge_name, getattr(evaluator, "version", None)]
    version = hashlib.sha256(json.dumps(identity, sort_keys=True, default=str).encode()).hexdigest()[:12]
    return Seat(spec.label or evaluator.name, evaluator, version, judge_name)


def _find(name: str) -> Any:
    module_name, is_import, class_name = name.partition(":")
    if not is_import:
        if kind := BUILT_IN.get(name):
            return kind
        raise UserError(f"there is no evaluator {name!r}; use {', '.join(BUILT_IN)} or module:Class")
    try:
        return getattr(importlib.import_module(module_name), class_name)
    except Exception as error:  # importing runs the user's code
        raise UserError(f"cannot load the evaluator {name}: {error}; is it installed, or beside the config?") from error


def _checked_options(spec: EvaluatorSettings, kind: type) -> dict[str, Any]:
    """A built-in evaluator's options are checked against the types in its signature."""
    options = dict(spec.model_extra or {})
    if kind not in BUILT_IN.values():
        return options
    parameters = {
        name: parameter
        for base in reversed(kind.__mro__[:-1])
        for name, parameter in inspect.signature(base).parameters.items()
        if name != "judge" and parameter.kind is not parameter.VAR_KEYWORD
    }
    for name, value in options.items():
        if name not in parameters:
            nearest = difflib.get_close_matches(name, parameters, n=1, cutoff=0)
            hint = f"the nearest is {nearest[0]}" if nearest else "it takes none"
            raise UserError(f"evaluator {spec.name} has no option {name}; {hint}")
        try:
            is_one_of_many = isinstance(value, str) and parameters[name].annotation == Sequence[str]
            options[name] = pydantic.TypeAdapter(parameters[name].annotation).validate_python(
                [value] if is_one_of_many else value
            )
        except pydantic.ValidationError as error:
            raise UserError(f"evaluator {spec.name}, option {name}: {error.errors()[0]['msg']}") from None
    return options
