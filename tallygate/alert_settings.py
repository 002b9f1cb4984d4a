"""Settings of alerts. They stand outside `alerts/`, which is imported only when a config has them."""

from datetime import timedelta
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tallygate.accounting.settings import Amount, AnyCase, InSeconds, OneOrMore, Settings, Share
from tallygate.proxy.settings import BaseUrl, HttpUrl, VariableName

Kind = Literal["cap", "spend_spike", "error_rate", "quality", "unpriced", "loop", "health"]
Style = Literal["json", "slack", "feishu", "dingtalk", "wecom", "discord"]

# The keys that each kind of rule takes, with their defaults.
_KEYS: dict[str, dict[str, Any]] = {
    "cap": {"above": None, "window": "1h"},
    "spend_spike": {"times": 3, "at_least": 0, "window": "1h"},
    "error_rate": {"above": 0.05, "window": "5m"},
    "quality": {"evaluator": None, "below": 0.8, "window": "1d"},
    "unpriced": {"window": "1d"},
    "loop": {"window": "15m"},
    "health": {"window": "5m"},
}
_SIGNED_STYLES = ("json", "feishu", "dingtalk")
_LONGEST_SECONDS = 7 * 86400


def _at_most_a_week(seconds: float) -> float:
    if seconds > _LONGEST_SECONDS:
        raise ValueError("it may be 7d at most")
    return seconds


def _snake_case(value: Any) -> Any:
    return value.strip().lower().replace("-", "_").replace(" ", "_") if isinstance(value, str) else value


def _factor(value: Any) -> Any:
    return value.strip().rstrip("xX×") if isinstance(value, str) else value


def webhook_url(url: str) -> str:
    """Unlike a base URL, it is kept to the letter. The error never repeats it."""
    try:
        parts = urlsplit(url)
        is_whole = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_whole = False
    if not is_whole or " " in url or not url.isprintable():
        raise ValueError("write a whole URL, which begins with https://")
    return url


Length = Annotated[float, Field(ge=0.01), InSeconds, AfterValidator(_at_most_a_week)]


class WebhookSettings(Settings):
    url: Annotated[str, AfterValidator(webhook_url)] | None = Field(
        None, repr=False, description="Where to post. It is a secret, and is never shown."
    )
    url_env: VariableName | None = Field(None, description="In place of `url`: the variable that holds it.")
    style: Annotated[Style, AnyCase] = Field("json", description="What the receiver expects.")
    secret_env: VariableName | None = Field(
        None, description="The variable that holds a signing secret, for `json`, `feishu` or `dingtalk`."
    )
    http_proxy: HttpUrl | None = Field(None, repr=False, description="A forward proxy through which to reach it.")

    @model_validator(mode="before")
    @classmethod
    def _from_url(cls, value: Any) -> Any:
        return {"url": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.url is None) == (self.url_env is None):
            raise ValueError("give a webhook either `url` or `url_env`")
        if self.secret_env and self.style not in _SIGNED_STYLES:
            raise ValueError(f"{self.style} checks no signature; take out `secret_env`")
        return self


class Rule(Settings):
    """One thing to watch. The keys that its kind takes are filled in with that kind's defaults."""

    kind: Annotated[Kind, BeforeValidator(_snake_case)] = Field(description="What to watch.")
    window: Length = Field(
        0, description="How far back a look goes, such as `5m`. [Each kind](alerts.md#rules) has its own default."
    )
    above: Share | None = Field(
        None, description="For `error_rate`, 0.05 by default. For `cap`, each cap's `warn_at` by default."
    )
    below: Share = Field(0.8, description="For `quality`: the lowest pass rate that is well.")
    evaluator: str | None = Field(None, description="For `quality`: the name on the scores. Default: each one.")
    times: Annotated[float, BeforeValidator(_factor)] = Field(
        3, gt=1, allow_inf_nan=False, description="For `spend_spike`: the size of rise to catch."
    )
    at_least: Amount | None = Field(None, description="For `spend_spike`: a smaller spend in the window never fires.")

    @model_validator(mode="before")
    @classmethod
    def _with_defaults_of_its_kind(cls, value: Any) -> Any:
        values = {"kind": value} if isinstance(value, str) else value
        if not isinstance(values, dict):
            return values
        kind = str(_snake_case(values.get("kind")))
        if kind not in _KEYS:
            return values
        given = {key: each for key, each in values.items() if each is not None}
        for key in given:
            if key in cls.model_fields and key not in ("kind", *_KEYS[kind]):
                raise ValueError(f"a rule of kind {kind} takes no `{key}`; it takes {', '.join(_KEYS[kind])}")
        return {key: each for key, each in _KEYS[kind].items() if each is not None} | given

    @property
    def span(self) -> timedelta:
        return timedelta(seconds=self.window)

    @property
    def identity(self) -> str:
        """The same in every process that has this rule, wherever it stands in the list."""
        return " ".join([self.kind, *(f"{key}={getattr(self, key)}" for key in _KEYS[self.kind])])


class AlertSettings(Settings):
    every: Length = Field(60, description="Seconds between looks.")
    dashboard_url: BaseUrl | None = Field(
        None, description="The proxy's address as readers reach it, for links. Default: the one it listens on."
    )
    webhooks: Annotated[list[WebhookSettings], OneOrMore] = Field([], description="Each gets every message.")
    rules: Annotated[list[Rule], OneOrMore] = Field(
        [Rule.model_validate(kind) for kind in _KEYS if kind != "quality"], description="Kinds, or `{kind: ..., keys}`."
    )
