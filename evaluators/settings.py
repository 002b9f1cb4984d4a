"""Settings of online evaluation."""

import math
import re
from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from tallygate.accounting.settings import Amount, Currency, InDays, OneOrMore, Seconds, Settings, Share

_MEDIA_BYTES_WHEN_REDACTING = 256 << 10


def _compiled(text: Any) -> Any:
    try:
        return re.compile(text, re.DOTALL) if isinstance(text, str) else text
    except re.error as error:
        raise ValueError(f"this is not a regular expression: {error}") from None


Pattern = Annotated[re.Pattern[str], BeforeValidator(_compiled)]


UNSURE = (0.3, 0.7)


class EscalationSettings(Settings):
    """The hosted judge behind a local one."""

    model: str = Field(description="With `local`: the chat model that gets what the local judge is unsure of.")
    upstream: str | None = Field(None, description="As for the judge.")
    api_key_env: str | None = Field(None, description="As for the judge.")
    timeout: Seconds = Field(120, description="As for the judge.")
    unsure: tuple[Share, Share] = Field(UNSURE, description="The lowest and the highest local score that is unsure.")

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"model": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.judge().local:
            raise ValueError("name a chat model here, and not the local judge")
        if self.unsure[0] > self.unsure[1]:
            raise ValueError("give `unsure` with the lower score first, as in [0.3, 0.7]")
        return self

    def judge(self) -> "JudgeSettings":
        return JudgeSettings(
            model=self.model, upstream=self.upstream, api_key_env=self.api_key_env, timeout=self.timeout
        )


class JudgeSettings(Settings):
    """Which judge answers: a chat model behind an upstream, or the local judge."""

    model: str | None = Field(None, description="The chat model that judges.")
    local: str | None = Field(None, description="In place of `model`: `default`, a Hugging Face name, or a folder.")
    upstream: str | None = Field(None, description="Default: the first upstream that takes the model.")
    api_key_env: str | None = Field(
        None, description="The judge's key, where its upstream holds none. Default: the provider's usual variable."
    )
    timeout: Seconds = Field(120, description="Seconds for one question to the judge.")
    escalate_to: EscalationSettings | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        """As on the command line, `local` and `local:NAME` name a local judge."""
        if isinstance(value, str):
            value = {"model": value}
        if not isinstance(value, dict):
            return value
        local = re.fullmatch("local(?::(?P<name>.+))?", str(value.get("model")))
        if local:
            return {"local": local["name"] or "default", "escalate_to": value.get("escalate_to")}
        return value

    @model_validator(mode="after")
    def _names_a_judge(self) -> Self:
        if (self.model is None) == (self.local is None):
            raise ValueError("name the judge with either `model` or `local`")
        if self.escalate_to and not self.local:
            raise ValueError("only a `local` judge takes `escalate_to`")
        return self


class EvaluatorSettings(Settings):
    """One evaluator to run. Any further key is an option of the evaluator."""

    model_config = ConfigDict(extra="allow")
    name: str = Field(description="A built-in evaluator, or `module:Class`.")
    label: str | None = Field(None, description="The name on its scores, to use one evaluator twice.")
    judge: JudgeSettings | None = Field(None, description="Its own judge. Default: `evaluation.judge`.")

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @field_validator("name")
    @classmethod
    def _spelt_one_way(cls, name: str) -> str:
        is_users_class = ":" in name
        return name if is_users_class else name.strip().lower().replace("-", "_")

    @model_validator(mode="after")
    def _keeps_the_name_of_probes(self) -> Self:
        if self.name == "refusal" and self.label:
            raise ValueError("`refusal` takes no label, because the gate knows it by its name")
        return self


class RateOverride(Settings):
    """Another sample rate for the calls that match."""

    model: str | None = Field(None, description="A glob for the requested model.")
    tags: dict[str, str] = Field({}, description="Tags that the call must have.")
    sample_rate: Share = Field(description="The rate for such calls.")


class ContextPattern(Settings):
    """Where the context and the question stand in the user's own prompts."""

    pattern: Pattern = Field(description="A regular expression with the groups `context` and, optionally, `question`.")
    skip: bool = Field(False, description="Do not judge calls whose prompt matches.")

    @model_validator(mode="after")
    def _has_a_group(self) -> Self:
        groups = self.pattern.groupindex
        if not (self.skip or "context" in groups or "question" in groups):
            raise ValueError("the pattern needs a group (?P<context>...) or (?P<question>...), or `skip: true`")
        return self


class DailyLimit(Settings):
    """The most that the judges of live answers may spend in a day."""

    amount: Amount = Field(description="Judges stop for the rest of the UTC day when they have spent this.")
    currency: Currency = Field("USD", description="The currency of the amount.")

    @model_validator(mode="before")
    @classmethod
    def _from_amount(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"amount": value}


class EvaluationSettings(Settings):
    sample_rate: Share = Field(0, description="The share of answers to judge.")
    overrides: list[RateOverride] = Field([], description="Other rates, by model or tag; the first match applies.")
    capture_rate: Share = Field(0, description="The share of calls to keep whole, for `eval export`.")
    judge: JudgeSettings | None = None
    evaluators: Annotated[list[EvaluatorSettings], OneOrMore] = Field(
        [EvaluatorSettings(name="relevancy")], description="Names, or `{name: ..., options}`."
    )
    tuning: str = Field("judge-tuning.json", description="Where `eval tune` keeps what the local judge has learnt.")
    context_patterns: list[ContextPattern] = Field([], description="How to find the context in your prompts.")
    redact: Annotated[list[Pattern], OneOrMore] = Field(
        [], description="What to blank out of text: `email`, `phone`, `card`, `cn_id`, `secret`, or a pattern."
    )
    capture_media_kb: int | None = Field(
        None, ge=0, description="The largest picture or file that a capture keeps. Default: any; 256 with `redact`."
    )
    retention_days: Annotated[float, InDays] = Field(30, gt=0, le=36500, description="How long stored text is kept.")
    concurrency: int = Field(4, ge=0, description="Answers judged at once. 0 leaves the work to `eval worker`.")
    max_pending: int = Field(10_000, gt=0, description="Answers that may wait; older ones are skipped and counted.")
    daily_limit: DailyLimit | None = None

    def evaluator_named(self, name: str) -> EvaluatorSettings:
        """The one in the config that has this label or name, or else that evaluator with no options."""
        plain = EvaluatorSettings(name=name)
        return next((spec for spec in self.evaluators if (spec.label or spec.name) in (name, plain.name)), plain)

    def escalating_all(self, specs: Sequence[EvaluatorSettings]) -> list[EvaluatorSettings]:
        """The same evaluators, as if a local judge with `escalate_to` were unsure of every answer."""
        hosted = []
        for spec in specs:
            judge = spec.judge or self.judge
            if judge and judge.escalate_to:
                spec = spec.model_copy(update={"judge": judge.escalate_to.judge()})
            hosted.append(spec)
        return hosted

    @property
    def captured_media_bytes(self) -> float:
        if self.capture_media_kb is not None:
            return self.capture_media_kb * 1024
        return _MEDIA_BYTES_WHEN_REDACTING if self.redact else math.inf

    @property
    def judges_answers(self) -> bool:
        """Naming a judge or evaluators is enough, because a header can ask for a call to be judged at any rate."""
        rates = [self.sample_rate, *(override.sample_rate for override in self.overrides)]
        return any(rates) or self.judge is not None or "evaluators" in self.model_fields_set
