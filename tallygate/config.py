"""The one config file, composed of each package's settings."""

from pathlib import Path
from typing import Annotated, Any, Self

import pydantic
import yaml
from pydantic import Field, model_validator

from tallygate.accounting.errors import UserError
from tallygate.accounting.settings import Cap, Count, ModelSettings, OneOrMore, Settings
from tallygate.accounting.yaml_file import load_yaml
from tallygate.alert_settings import AlertSettings
from tallygate.config_errors import explain
from tallygate.evaluators.settings import EvaluationSettings
from tallygate.proxy.settings import (
    BaseUrl,
    CacheSettings,
    CapCheckSettings,
    ContextSettings,
    Limits,
    ListenSettings,
    RateLimit,
    Switch,
    UpstreamSettings,
)

DEFAULT_FILE = Path("config.yaml")


class Config(Settings):
    listen: ListenSettings = ListenSettings()
    database: str = Field(
        "tallygate.db", min_length=1, description="A SQLite file, relative to this file, or `postgresql://...`."
    )
    journal_dir: str | None = Field(
        None, description="On storage that outlives the process. Default: beside the SQLite file, else this file."
    )
    upstreams: dict[str, UpstreamSettings] = Field(
        {"main": UpstreamSettings()},
        min_length=1,
        description="By name. A call goes to the first that takes its model.",
    )
    models: dict[str, ModelSettings] = Field({}, description="By name or glob.")
    price_table: str = Field(
        "tallygate.prices.json",
        description="Where `prices update` saves. If it is there, it replaces the bundled table.",
    )
    local_servers: Annotated[list[BaseUrl], OneOrMore] = Field(
        [f"http://127.0.0.1:{port}/v1" for port in (11434, 8080, 8000, 1234)],
        description="Where `doctor` and `eval run` look for an inference server: Ollama, llama.cpp, vLLM, LM Studio.",
    )
    context: ContextSettings = ContextSettings()
    caps: Annotated[list[Cap], OneOrMore] = Field([], description="Spend caps. A call must fit under all that apply.")
    cap_check: CapCheckSettings = CapCheckSettings()
    rate_limits: Annotated[list[RateLimit], OneOrMore] = Field(
        [], description="Requests and tokens a minute. A call must fit under all that apply."
    )
    assumed_output_tokens: Count = Field(
        4096, gt=0, description="For caps and dry runs: the most that a request with no output cap is taken to write."
    )
    cache: Annotated[CacheSettings | None, Switch] = Field(
        None, description="Answer a repeated request from memory. Off if left out."
    )
    limits: Limits = Limits()
    evaluation: EvaluationSettings = EvaluationSettings()
    alerts: AlertSettings | None = None

    _file: Path | None = pydantic.PrivateAttr(None)
    _folder: Path = pydantic.PrivateAttr(default_factory=Path.cwd)
    _overrides: dict[str, Any] = pydantic.PrivateAttr(default_factory=dict)

    @model_validator(mode="after")
    def _names_known_upstreams(self) -> Self:
        for model_name, model in self.models.items():
            for rule in model.price:
                self._check_upstream(rule.upstream, named_by=f"models.{model_name}.price")
        for name, upstream in self.upstreams.items():
            for fallback in upstream.fallback:
                self._check_upstream(fallback.upstream, named_by=f"upstreams.{name}.fallback")
                if fallback.upstream == name and fallback.model is None:
                    raise ValueError(f"upstreams.{name} falls back to itself; name another `model`, or use `retry`")
        for judge in [self.evaluation.judge, *(spec.judge for spec in self.evaluation.evaluators)]:
            if judge:
                self._check_upstream(judge.upstream, named_by="the judge")
            if judge and judge.escalate_to:
                self._check_upstream(judge.escalate_to.upstream, named_by="the judge's escalate_to")
        return self

    @model_validator(mode="after")
    def _has_at_most_one_default(self) -> Self:
        defaults = [name for name, upstream in self.upstreams.items() if upstream.default]
        if len(defaults) > 1:
            raise ValueError(f"the upstreams {' and '.join(defaults)} each have `default: true`; keep it on one")
        return self

    def _check_upstream(self, name: str | None, named_by: str) -> None:
        if name and name not in self.upstreams:
            raise ValueError(f"{named_by} names the upstream {name!r}; use one of {', '.join(self.upstreams)}")

    @property
    def file(self) -> Path | None:
        return self._file

    @property
    def folder(self) -> Path:
        """What relative paths are relative to."""
        return self._folder

    @property
    def database_location(self) -> str:
        return self.database if "://" in self.database else str(self.path(self.database))

    @property
    def journal_path(self) -> Path:
        if self.journal_dir:
            return self.path(self.journal_dir)
        if "://" in self.database:
            return self.path("tallygate.journal")
        ledger = self.path(self.database)
        return ledger.with_name(ledger.name.removesuffix(".db") + ".journal")

    @property
    def archive_path(self) -> Path:
        """Where `tallygate archive` writes, unless it is told otherwise."""
        ledger = self.path("tallygate.db" if "://" in self.database else self.database)
        return ledger.with_name(ledger.name.removesuffix(".db") + ".archive")

    def path(self, relative: str) -> Path:
        return self._folder / Path(relative).expanduser()

    def with_value(self, key: str, value: Any) -> Self:
        """A copy, with another value for `name` or `section.name`. The value is not checked."""
        section, _, name = key.rpartition(".")
        if section:
            return self.model_copy(update={section: getattr(self, section).model_copy(update={name: value})})
        return self.model_copy(update={name: value})


def load_config(file: Path | None, overrides: dict[str, Any] | None = None) -> Config:
    """`overrides` come from the command line, and map dotted keys to values; None means not given."""
    if file is None and DEFAULT_FILE.exists():
        file = DEFAULT_FILE
    values = _read(file) if file else {}
    if not isinstance(values, dict):
        raise UserError(f"{file}: the config must be keys and values, such as `database: tallygate.db`")
    config = _validated(values, str(file))
    given = {key: value for key, value in (overrides or {}).items() if value is not None}
    if given:
        for dotted, value in given.items():
            _override(values, dotted, value, config)
        config = _validated(values, "the command line")
    config._file = file
    config._folder = file.absolute().parent if file else Path.cwd()
    config._overrides = given
    return config


def load_again(running: Config) -> Config:
    """From the same file, under the same command line."""
    file = running.file
    # At start an empty file means the defaults. Here it would drop every cap and upstream, and is likely half saved.
    if file and file.is_file() and file.stat().st_size == 0:
        raise UserError(f"{file} is empty; if you mean the defaults, write {{}} in it")
    return load_config(file, running._overrides)


def _read(file: Path) -> Any:
    try:
        return load_yaml(file.read_bytes()) or {}
    except OSError as error:
        raise UserError(f"cannot read the config {file}: {error.strerror}; check --config") from error
    except yaml.YAMLError as error:
        raise UserError(f"{file}: {error}") from error


def _override(values: dict[str, Any], dotted: str, value: Any, config: Config) -> None:
    """Sets one key in `values`. In its path, `*` stands for the first upstream."""
    first_upstream = next(iter(config.upstreams))
    *parents, last = (first_upstream if key == "*" else key for key in dotted.split("."))
    section = values
    for key in parents:
        # A copy, because YAML's anchors can make one section stand in several places.
        inner = dict(section[key]) if isinstance(section.get(key), dict) else {}
        if key == "judge":
            # A judge named on the command line takes the place of a local one.
            inner.pop("local", None)
            inner.pop("escalate_to", None)
        section[key] = inner
        section = inner
    section[last] = value


def _validated(values: dict[str, Any], source: str) -> Config:
    try:
        return Config.model_validate(values)
    except pydantic.ValidationError as failure:
        raise UserError(f"{source}: {explain(failure, Config)}") from None
