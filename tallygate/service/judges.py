"""Builds the judges and evaluators that the config names."""

import os
import sys

from tallygate.accounting.errors import UserError
from tallygate.evaluators.panel import Seat, seat_all
from tallygate.evaluators.settings import JudgeSettings
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.upstreams import Upstream
from tallygate.service.gateway import Gateway
from tallygate.service.pipeline_model import PipelineModel

USUAL_KEYS = {
    "api.openai.com": "OPENAI_API_KEY",
    "api.anthropic.com": "ANTHROPIC_API_KEY",
    "dashscope.aliyuncs.com": "DASHSCOPE_API_KEY",
    "dashscope-intl.aliyuncs.com": "DASHSCOPE_API_KEY",
    "api.deepseek.com": "DEEPSEEK_API_KEY",
    "api.moonshot.cn": "MOONSHOT_API_KEY",
    "api.moonshot.ai": "MOONSHOT_API_KEY",
    "open.bigmodel.cn": "ZHIPUAI_API_KEY",
    "generativelanguage.googleapis.com": "GOOGLE_API_KEY",
}


class MissingKey(UserError):
    pass


def model_for(gateway: Gateway, settings: JudgeSettings) -> PipelineModel:
    """The product's own calls have no caller whose key could be passed on, so they need one from the environment."""
    assert settings.model
    try:
        upstream = gateway.upstreams.choose(settings.upstream, settings.model)
    except Refusal as refusal:
        raise UserError(refusal.message) from None
    variable = upstream.settings.api_key_env or settings.api_key_env or usual_key_variable(upstream)
    key = os.environ.get(variable, "").strip() if variable else None
    if variable and not key:
        raise MissingKey(f"{settings.model} needs a key for upstream {upstream.name!r}; export {variable}")
    return PipelineModel(gateway, settings.model, upstream.name, key, settings.timeout)


def usual_key_variable(upstream: Upstream) -> str | None:
    """Only a provider's own host is trusted with a key that the config did not name."""
    return USUAL_KEYS.get(upstream.base_url.host or "")


def seat_evaluators(gateway: Gateway) -> list[Seat]:
    evaluation = gateway.config.evaluation
    if any(":" in spec.name for spec in evaluation.evaluators):
        sys.path.append(str(gateway.config.folder))
    return seat_all(evaluation.evaluators, evaluation.judge, lambda settings: model_for(gateway, settings))
