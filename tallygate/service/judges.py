"""Builds the judges and evaluators that the config names."""

import os
import sys

from tallygate.accounting.errors import UserError
from tallygate.evaluators.panel import Seat, seat_all
from tallygate.evaluators.settings import JudgeSettings
from tallygate.service.credentials import usual_key_variable
from tallygate.service.gateway import Gateway
from tallygate.service.pipeline_model import PipelineModel


class MissingKey(UserError):
    pass


def model_for(gateway: Gateway, settings: JudgeSettings) -> PipelineModel:
    """The product's own calls have no caller whose key could be passed on, so they need one from the environment."""
    assert settings.model
    upstream = gateway.upstream_for(settings.model, settings.upstream)
    variable = upstream.settings.api_key_env or settings.api_key_env or usual_key_variable(upstream)
    key = os.environ.get(variable, "").strip() if variable else None
    if variable and not key:
        raise MissingKey(f"{settings.model} needs a key for upstream {upstream.name!r}; export {variable}")
    return PipelineModel(gateway, settings.model, upstream.name, key, settings.timeout)


def seat_evaluators(gateway: Gateway) -> list[Seat]:
    evaluation = gateway.config.evaluation
    if any(":" in spec.name for spec in evaluation.evaluators):
        sys.path.append(str(gateway.config.folder))
    return seat_all(evaluation.evaluators, evaluation.judge, lambda settings: model_for(gateway, settings))
