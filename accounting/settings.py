"""The base of every settings type, and the settings for models and their prices."""

import re
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from tallygate.accounting import money, timestamps


class Settings(BaseModel):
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
            value = datetime.fromisoformat(re.sub(r"^(\d{4})[/.](\d\d)[/.](\d\d)", r"\1-\2-\3", value.strip()))
        except ValueError:
            value = None
    if isinstance(value, datetime):
        return timestamps.from_datetime(value if value.tzinfo else value.replace(tzinfo=UTC))
    if isinstance(value, date):
        return _moment(value.isoformat())
    raise ValueError("write a date as 2026-06-01, or a time as 2026-06-01T08:00:00+08:00")


def _hour_ranges(value: Any) -> list[tuple[str, str]]:
    if isinstance(value, list) and len(value) == 2 and all(type(hour) is int for hour in value):
        value = [value]
    ranges = []
    for item in _comma_list(value):
        text = "-".join(map(str, item)) if isinstance(item, list) else str(item)
        found = re.fullmatch(r"\s*(\d\d?)(?::([0-5]\d))?\s*[-–]\s*(\d\d?)(?::([0-5]\d))?\s*", text)
        if not found or max(int(found[1]), int(found[3])) > 24:
            raise ValueError('write hours as a range, such as "16:30-00:30", or as a list of ranges')
        ranges.append((f"{found[1]:0>2}:{found[2] or '00'}", f"{found[3]:0>2}:{found[4] or '00'}"))
    return ranges


def _whole_number(value: Any) -> Any:
    """YAML reads 1e6 and 128,000 as text."""
    if isinstance(value, str) and re.fullmatch(r"\d{1,3}(,\d{3})+|\d+[eE]\+?\d", value.strip()):
        return int(Decimal(value.replace(",", "")))
    return value


def _percentage(value: Any) -> Any:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?%", value.strip()) if isinstance(value, str) else None
    return float(Decimal(found[1]) / 100) if found else value


def _comma_list(value: Any) -> Any:
    return value.split(",") if isinstance(value, str) else _as_list(value)


Count = Annotated[int, BeforeValidator(_whole_number)]
Names = Annotated[list[str], BeforeValidator(_comma_list)]
OneOrMore = BeforeValidator(_as_list)
AnyCase = BeforeValidator(_lower)
Currency = Annotated[str, AfterValidator(_currency)]
Amount = Annotated[Decimal, Field(ge=0, le=10**9, allow_inf_nan=False)]
Share = Annotated[float, BeforeValidator(_percentage), Field(ge=0, le=1)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class PriceRule(Settings):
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
        if self.input is self.output is self.per_call is self.per_tool_call is None:
            raise ValueError("a price needs input, output, per_call or per_tool_call")
        return self


class ModelSettings(Settings):
    context_window: Count | None = Field(None, gt=0, description="Tokens that the prompt and the output may fill.")
    price: Annotated[list[PriceRule], OneOrMore] = Field(
        [], description="One rule, or a list of which the first that matches applies."
    )
    same_as: str | None = Field(None, description="Use that model's price, window and tokenizer.")


def _cap_dimension(per: str) -> str:
    found = re.fullmatch(r"(all|key|user)|tag:(.+)", per, re.IGNORECASE)
    if not found:
        raise ValueError("use all, key, user or tag:NAME")
    return found[1].lower() if found[1] else f"tag:{found[2].strip()}"


class Cap(Settings):
    amount: Amount = Field(description="The most that may be spent in a period.")
    currency: Currency = Field("USD", description="Models priced in another currency are refused.")
    period: Annotated[Literal["day", "month", "total"], AnyCase] = Field(
        "month", description="Days and months are UTC's."
    )
    per: Annotated[str, AfterValidator(_cap_dimension)] = Field(
        "all", description="`all`, `key`, `user` or `tag:NAME`."
    )
    only: str | None = Field(None, description="Apply it to this one key, user or tag value.")
    warn_at: Share = Field(0.8, description="The share of the amount at which to warn.")

    @model_validator(mode="after")
    def _only_needs_a_dimension(self) -> Self:
        if self.only and self.per == "all":
            raise ValueError("`only` names a key, user or tag value; say which with `per`")
        return self

    @property
    def scope(self) -> str:
        return f"{self.period} {self.per}"

    @property
    def words(self) -> str:
        period = "in total" if self.period == "total" else f"a {self.period}"
        return f"{money.spell(self.amount)} {self.currency} {period}" + f" per {self.per}" * (self.per != "all")
