"""The one config file, composed of each package's settings."""

import difflib
import typing
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import pydantic
import yaml
from pydantic import Field, model_validator
from pydantic.fields import FieldInfo

from tallygate.accounting.errors import UserError
from tallygate.accounting.settings import Cap, Count, ModelSettings, OneOrMore, Settings
from tallygate.accounting.yaml_file import load_yaml
from tallygate.evaluators.settings import EvaluationSettings
from tallygate.proxy.settings import (
    BaseUrl,
    CapCheckSettings,
    ContextSettings,
    Limits,
    ListenSettings,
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
    assumed_output_tokens: Count = Field(
        4096, gt=0, description="For caps and dry runs: the most that a request with no output cap is taken to write."
    )
    limits: Limits = Limits()
    evaluation: EvaluationSettings = EvaluationSettings()

    _file: Path | None = pydantic.PrivateAttr(None)
    _folder: Path = pydantic.PrivateAttr(default_factory=Path.cwd)

    @model_validator(mode="after")
    def _names_known_upstreams(self) -> Self:
        named = [(f"models.{name}.price", rule.upstream) for name, model in self.models.items() for rule in model.price]
        judges = [self.evaluation.judge, *(spec.judge for spec in self.evaluation.evaluators)]
        for where, name in [*named, *(("the judge", judge.upstream) for judge in judges if judge)]:
            if name and name not in self.upstreams:
                raise ValueError(f"{where} names the upstream {name!r}; use one of {', '.join(self.upstreams)}")
        return self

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

    def path(self, relative: str) -> Path:
        return self._folder / Path(relative).expanduser()


def load_config(file: Path | None, overrides: dict[str, Any] | None = None) -> Config:
    """`overrides` come from the command line, and map dotted keys to values; None means not given."""
    if file is None and DEFAULT_FILE.exists():
        file = DEFAULT_FILE
    values = (_read(file) if file else None) or {}
    if not isinstance(values, dict):
        raise UserError(f"{file}: the config must be keys and values, such as `database: tallygate.db`")
    config = _validated(values, str(file))
    if given := {key: value for key, value in (overrides or {}).items() if value is not None}:
        for dotted, value in given.items():
            _override(values, dotted, value, config)
        config = _validated(values, "the command line")
    config._file = file
    config._folder = file.absolute().parent if file else Path.cwd()
    return config


def _read(file: Path) -> Any:
    try:
        return load_yaml(file.read_bytes())
    except OSError as error:
        raise UserError(f"cannot read the config {file}: {error.strerror}; check --config") from error
    except yaml.YAMLError as error:
        raise UserError(f"{file}: {error}") from error


def _override(values: dict[str, Any], dotted: str, value: Any, config: Config) -> None:
    """`*` stands for the first upstream."""
    *parents, last = (next(iter(config.upstreams)) if key == "*" else key for key in dotted.split("."))
    for key in parents:
        section = dict(values[key]) if isinstance(values.get(key), dict) else {}
        if key == "judge":
            section.pop("local", None)
        values[key], values = section, section
    values[last] = value


def _validated(values: dict[str, Any], source: str) -> Config:
    try:
        return Config.model_validate(values)
    except pydantic.ValidationError as failure:
        errors = failure.errors()
        # A misspelt key also leaves a required one missing; the misspelling is the cause.
        error = next((error for error in errors if error["type"] == "extra_forbidden"), errors[0])
        raise UserError(f"{source}: {_explain(error)}") from None


def _explain(error: Any) -> str:
    place = error["loc"]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")
    if error["type"] in ("extra_forbidden", "invalid_key") and str(place[-1]).isdigit():
        # YAML reads {input: 2,5} as two keys.
        return (
            f"a comma in {'.'.join(map(str, place[:-1]))} splits a number; write 2.5 with a point, and 128000 with none"
        )
    is_misshapen = error["type"] in ("model_type", "dict_type")
    # YAML reads a colon before such a space as part of the text.
    if "\xa0" in key or (is_misshapen and ":\xa0" in str(error["input"])):
        return f"{key} has a no-break space, as text pasted from a web page may; type a plain space"
    if error["type"] == "extra_forbidden":
        return f"unknown key {key}; {_hint(str(place[-1]).lower(), _keys_at(place[:-1]))}"
    if is_misshapen:
        return f"{key} must be keys and values; see docs/config.md"
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if error["type"] in ("int_parsing", "float_parsing", "decimal_parsing"):
        message = "write a plain number, with no unit or symbol"
    shown = error["input"]
    is_secret = any(word in key for word in ("key", "url", "database", "proxy"))
    if isinstance(shown, str | int | float) and not is_secret:
        key += f" is {shown!r}"
    return f"{key}: {message}" if key else str(message)


def _hint(key: str, valid: list[str]) -> str:
    if close := difflib.get_close_matches(key, valid, n=1, cutoff=0.7):
        return f"did you mean {close[0]}?"
    if home := next((path for path, _ in every_key(Config) if path.rpartition(".")[2] == key), None):
        return f"did you mean {home}?"
    return f"the nearest valid one is {difflib.get_close_matches(key, valid, n=1, cutoff=0)[0]}; see docs/config.md"


def every_key(kind: type[Settings], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for name, field in kind.model_fields.items():
        path = prefix + (field.alias or name)
        yield path, field
        if inner := next(settings_within(field.annotation), None):
            yield from every_key(inner, path + (".NAME." if typing.get_origin(field.annotation) is dict else "."))


def _keys_at(place: Sequence[str | int]) -> list[str]:
    kind: type[Settings] = Config
    is_name = False
    for part in place:
        if isinstance(part, int) or is_name:
            is_name = False
            continue
        annotation = kind.model_fields[part].annotation
        is_name = typing.get_origin(annotation) is dict
        kind = next(settings_within(annotation))
    return [field.alias or name for name, field in kind.model_fields.items()]


def settings_within(annotation: Any) -> Iterator[type[Settings]]:
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from settings_within(argument)
