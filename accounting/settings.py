"""The base of every settings type, and the settings for models and their prices."""

import re
from collections.abc import Mapping
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from tallygate.accounting import money, timestamps
from tallygate.accounting.durations import parse_duration
from tallygate.accounting.errors import UserError

_YEAR_FIRST_DATE = re.compile(r"^(\d{4})[/.](\d\d)[/.](\d\d)")
_HOUR_RANGE = re.compile(r"\s*(\d\d?)(?::([0-5]\d))?\s*[-–]\s*(\d\d?)(?::([0-5]\d))?\s*")
_LAST_HOUR = 24
_SPELT_WHOLE_NUMBER = re.compile(r"\d{1,3}(,\d{3})+|\d+[eE]\+?\d")
_PERCENTAGE = re.compile(r"(\d+(?:\.\d+)?) ?%")


class Settings(BaseModel):
    """A section of the config. It cannot be changed, and an unknown key in it is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _blank_means_default(cls, values: Any) -> Any:
        """A section whose lines are all commented out reads as null."""
        if values is None:
            return {}
        if isinstance(values, dict):
            known = {field.alias or name for name, field in cls.model_fields.items()}
            return {key: value for key, value in values.items() if value is not None or key not in known}
        return values


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _currency(code: str) -> str:
    if not re.fullmatch(r"[A-Za-z]{3,12}", code):
        raise ValueError("write a currency as its code, such as USD or CNY")
    return code.upper()


def _moment(value: Any) -> str:
    if isinstance(value, str):
        try:
            value = datetime.fromisoformat(_YEAR_FIRST_DATE.sub(r"\1-\2-\3", value.strip()))
        except ValueError:
            value = None
    if isinstance(value, datetime):
        return timestamps.from_datetime(value if value.tzinfo else value.replace(tzinfo=UTC))
    if isinstance(value, date):
        return _moment(value.isoformat())
    raise ValueError("write a date as 2026-06-01, or a time as 2026-06-01T08:00:00+08:00")


def _hour_ranges(value: Any) -> list[tuple[str, str]]:
    is_pair_of_hours = isinstance(value, list) and len(value) == 2 and all(type(hour) is int for hour in value)
    ranges = [value] if is_pair_of_hours else _comma_list(value)
    return [_hour_range(each) for each in ranges]


def _hour_range(value: Any) -> tuple[str, str]:
    """`[8, 17]` and `8-17:00` both become `("08:00", "17:00")`."""
    text = "-".join(map(str, value)) if isinstance(value, list) else str(value)
    if found := _HOUR_RANGE.fullmatch(text):
        start_hour, start_minute, end_hour, end_minute = found.groups(default="00")
        if max(int(start_hour), int(end_hour)) <= _LAST_HOUR:
            return f"{start_hour:0>2}:{start_minute}", f"{end_hour:0>2}:{end_minute}"
    raise ValueError('write hours as a range, such as "16:30-00:30", or as a list of ranges')


def _whole_number(value: Any) -> Any:
    """YAML reads 1e6 and 128,000 as text."""
    if isinstance(value, str) and _SPELT_WHOLE_NUMBER.fullmatch(value.strip()):
        return int(Decimal(value.replace(",", "")))
    return value


def _percentage(value: Any) -> Any:
    if isinstance(value, str) and (found := _PERCENTAGE.fullmatch(value.strip())):
        return float(Decimal(found[1]) / 100)
    return value


def _length_in(unit: timedelta, value: Any) -> Any:
    """A bare number is in `unit` already."""
    if not isinstance(value, str):
        return value
    try:
        length = parse_duration(value)
        return float(value) if length is None else length / unit
    except UserError as error:
        raise ValueError(str(error)) from None
    except ValueError:
        raise ValueError("write a length of time, such as 30s, 5m, 1h or 1d") from None


def _comma_list(value: Any) -> Any:
    return value.split(",") if isinstance(value, str) else _as_list(value)


# Types for settings, which take a value in the ways that people write it.
Count = Annotated[int, BeforeValidator(_whole_number)]
Names = Annotated[list[str], BeforeValidator(_comma_list)]
OneOrMore = BeforeValidator(_as_list)
AnyCase = BeforeValidator(_lower)
Currency = Annotated[str, AfterValidator(_currency)]
Amount = Annotated[Decimal, Field(ge=0, le=10**9, allow_inf_nan=False)]
Share = Annotated[float, BeforeValidator(_percentage), Field(ge=0, le=1)]
InSeconds = BeforeValidator(partial(_length_in, timedelta(seconds=1)))
InDays = BeforeValidator(partial(_length_in, timedelta(days=1)))
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False), InSeconds]


class PriceRule(Settings):
    """A model's rates, and the conditions under which they apply."""

    currency: Currency | None = Field(None, description="Default: the upstream's currency, else USD.")
    per: Count = Field(1_000_000, gt=0, description="How many tokens the token rates are for.")
    input: Amount | None = Field(None, description="Rate for prompt tokens.")
    output: Amount | None = Field(None, description="Rate for completion tokens, reasoning included.")
    cache_read: Amount | None = Field(None, description="Rate for tokens read from the cache. Default: `input`.")
    cache_write: Amount | None = Field(None, description="Rate for tokens written to the cache. Default: `input`.")
    cache_write_1h: Amount | None = Field(None, description="Rate for one-hour writes. Default: `cache_write`.")
    per_call: Amount | None = Field(None, description="Added for each call.")
    per_tool_call: Amount | None = Field(None, description="Added for each tool call that the model asks for.")
    above_prompt_tokens: Count | None = Field(None, ge=0, description="Applies only to prompts longer than this.")
    start: Annotated[str, BeforeValidator(_moment)] | None = Field(
        None, alias="from", description="Applies from this date or time on; UTC unless it has an offset."
    )
    service_tier: Annotated[str, AnyCase] | None = Field(None, description="Applies only if this tier was served.")
    hours_utc: Annotated[list[tuple[str, str]], BeforeValidator(_hour_ranges)] | None = Field(
        None, description='Applies only in these hours: `"16:30-00:30"`, or a list of such ranges.'
    )
    upstream: str | None = Field(None, description="Applies only to calls sent to this upstream.")

    @model_validator(mode="after")
    def _names_a_rate(self) -> Self:
        if all(rate is None for rate in (self.input, self.output, self.per_call, self.per_tool_call)):
            raise ValueError("a price needs input, output, per_call or per_tool_call")
        return self


class ExtraRate(Settings):
    rate: Amount = Field(description="In the currency of the model's price. `UNIT: RATE` is short for this.")
    per: Count | None = Field(None, gt=0, description="Default: a million for tokens and characters, else 1.")

    @model_validator(mode="before")
    @classmethod
    def _from_amount(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"rate": value}


class ModelSettings(Settings):
    context_window: Count | None = Field(None, gt=0, description="Tokens that the prompt and the output may fill.")
    price: Annotated[list[PriceRule], OneOrMore] = Field(
        [], description="One rule, or a list of which the first that matches applies."
    )
    rates: dict[str, ExtraRate] = Field({}, description="By unit. They are added to its price, or to the table's.")
    multipliers: dict[Annotated[str, AnyCase], Amount] = Field(
        {}, description="By term, such as `region:us` or `tier:priority`: what it does to the rates of tokens."
    )
    same_as: str | None = Field(None, description="Use that model's price, window and tokenizer.")


def _dimension(per: str, names: tuple[str, ...] = ("all", "key", "user")) -> str:
    found = re.fullmatch(rf"({'|'.join(names)})|tag:(.+)", per, re.IGNORECASE)
    if not found:
        raise ValueError(f"use {', '.join(names)} or tag:NAME")
    dimension, tag = found.groups()
    return dimension.lower() if dimension else f"tag:{tag.strip()}"


def _cap_dimension(per: str) -> str:
    return _dimension(per, ("all", "key", "user", "task", "session"))


def party_of(per: str, key: str | None, user: str | None, tags: Mapping[str, str]) -> str:
    """Whose allowance a call uses. It is empty for `all`, and for the calls that have no such key, user or tag."""
    if per == "all":
        return ""
    if per == "key":
        return key or ""
    if per == "user":
        return user or ""
    return tags.get(per.removeprefix("tag:")) or ""


class PerParty(Settings):
    """A limit for everyone together, or for each key, user or value of a tag."""

    per: Annotated[str, AfterValidator(_dimension)] = Field("all", description="`all`, `key`, `user` or `tag:NAME`.")
    only: str | None = Field(None, description="Apply it to this one key, user or tag value.")

    @model_validator(mode="after")
    def _only_needs_a_dimension(self) -> Self:
        if self.only and self.per == "all":
            raise ValueError("`only` names a key, user or tag value; say which with `per`")
        return self


class Cap(PerParty):
    """A limit on spend."""

    per: Annotated[str, AfterValidator(_cap_dimension)] = Field(
        "all", description="`all`, `key`, `user`, `task`, `session` or `tag:NAME`."
    )
    amount: Amount = Field(description="The most that may be spent in a period.")
    currency: Currency = Field("USD", description="Models priced in another currency are refused.")
    period: Annotated[Literal["day", "month", "total"], AnyCase] = Field(
        "month", description="Days and months are UTC's."
    )
    warn_at: Share = Field(0.8, description="The share of the amount at which to warn.")

    @property
    def is_by_task(self) -> bool:
        """A session is a task that the app has named."""
        return self.per in ("task", "session")

    @property
    def dimension(self) -> str | None:
        """The one whose values name its accounts. None if all calls share one."""
        if self.per == "all":
            return None
        return "task" if self.is_by_task else self.per

    @property
    def scope(self) -> str:
        """What it counts, such as `month tag:team`. Caps with the same scope share their accounts."""
        return f"{self.period} {self.per}"

    @property
    def words(self) -> str:
        """For people, such as `10 USD a month per user`."""
        period = "in total" if self.period == "total" else f"a {self.period}"
        words = f"{money.spell(self.amount)} {self.currency} {period}"
        return words if self.per == "all" else f"{words} per {self.per}"
