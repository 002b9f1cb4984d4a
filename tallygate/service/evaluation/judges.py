"""Builds the judges and evaluators that the config names."""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from tallygate.accounting.errors import UserError
from tallygate.config import Config
from tallygate.evaluators.judges.chat_judge import as_judge
from tallygate.evaluators.judges.chat_model import ChatModel
from tallygate.evaluators.judges.escalating import Escalating
from tallygate.evaluators.judges.local import LocalJudge
from tallygate.evaluators.judges.local.tunings import read_tunings
from tallygate.evaluators.judges.questions import Judge
from tallygate.evaluators.panel import Seat, seat_all
from tallygate.evaluators.settings import EvaluatorSettings, JudgeSettings
from tallygate.service.credentials import usual_key_variable
from tallygate.service.evaluation.pipeline_model import PipelineModel
from tallygate.service.gateway import Gateway


class MissingKey(UserError):
    pass


def model_for(gateway: Gateway, settings: JudgeSettings) -> PipelineModel:
    """The product's own calls have no caller whose key could be passed on, so they need one from the environment."""
    assert settings.model
    upstream = gateway.runtime.upstream_for(settings.model, settings.upstream)
    variable = upstream.settings.api_key_env or settings.api_key_env or usual_key_variable(upstream)
    key = os.environ.get(variable, "").strip() if variable else None
    if variable and not key:
        raise MissingKey(f"{settings.model} needs a key for upstream {upstream.name!r}; export {variable}")
    return PipelineModel(gateway, settings.model, upstream, key, settings.timeout)


def local_judge(gateway: Gateway, name: str) -> LocalJudge:
    """One process for each model, however many evaluators use it."""
    folder = gateway.config.path(name)
    name = str(folder) if name != "default" and folder.is_dir() else name
    if name not in gateway.local_judges:
        gateway.local_judges[name] = gateway.inherited_judges.get(name) or LocalJudge(name)
    return gateway.local_judges[name].tuned_by(read_tunings(tuning_file(gateway.config)))


def tuning_file(config: Config) -> Path:
    return config.path(config.evaluation.tuning)


def seat_evaluators(
    gateway: Gateway,
    specs: Sequence[EvaluatorSettings] | None = None,
    chat_model: Callable[[JudgeSettings], ChatModel] | None = None,
) -> list[Seat]:
    evaluation = gateway.config.evaluation
    specs = evaluation.evaluators if specs is None else specs
    if any(":" in spec.name for spec in specs) and str(gateway.config.folder) not in sys.path:
        sys.path.append(str(gateway.config.folder))

    def make_judge(settings: JudgeSettings) -> ChatModel | Judge:
        if settings.local and settings.escalate_to:
            hosted = as_judge(make_judge(settings.escalate_to.judge()))
            return Escalating(local_judge(gateway, settings.local), hosted, settings.escalate_to.unsure)
        if settings.local:
            return local_judge(gateway, settings.local)
        return chat_model(settings) if chat_model else model_for(gateway, settings)

    return seat_all(specs, evaluation.judge, make_judge)
