"""Settings of the request path."""

from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tallygate.accounting.bills.settings import BillSettings
from tallygate.accounting.settings import (
    AnyCase,
    Count,
    Currency,
    InSeconds,
    Names,
    OneOrMore,
    PerParty,
    Seconds,
    Settings,
)


def _http_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or " " in url:
        raise ValueError("write a whole URL, such as https://api.openai.com/v1")
    return parts._replace(path=parts.path.rstrip("/"), fragment="").geturl()


def _without_credentials(url: str) -> str:
    if urlsplit(url).username is not None:
        raise ValueError("take the user name and password out of the URL, and use api_key_env")
    return url


def _variable_name(name: str) -> str:
    if not name.isidentifier() or (len(name) > 30 and not name.isupper()):
        raise ValueError("give the name of an environment variable, such as OPENAI_API_KEY, not the key itself")
    return name


def _lowered(names: list[str]) -> list[str]:
    return [name.lower() for name in names]


def _from_switch(value: Any) -> Any:
    if value is True:
        return {}
    return None if value is False else value


Switch = BeforeValidator(_from_switch)
"""For a section that is off when left out: `true` turns it on with its defaults."""
HttpUrl = Annotated[str, AfterValidator(_http_url)]
BaseUrl = Annotated[HttpUrl, AfterValidator(_without_credentials)]
VariableName = Annotated[str, AfterValidator(_variable_name)]


class ListenSettings(Settings):
    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(8400, ge=0, le=65535, description="0 takes any free port.")
    workers: int = Field(1, ge=1, le=256, description="Processes that share the port.")
    let_anyone_spend_my_keys: bool = Field(
        False, description="Listen beyond loopback with a provider's key and no keys of our own."
    )
    allowed_hosts: Annotated[Names, AfterValidator(_lowered)] = Field(
        [], description="Other names by which callers with no key reach a loopback proxy."
    )
    allowed_origins: Names = Field(
        [], description="Web pages that may call with no key, such as `http://localhost:3000`."
    )
    shutdown_grace: Annotated[float, InSeconds] = Field(
        25, ge=0, description="Seconds that open calls get to finish after SIGTERM."
    )


class Timeouts(Settings):
    connect: Seconds = Field(10, description="Seconds to open a connection.")
    first_byte: Seconds = Field(600, description="Seconds until the reply's body begins.")
    idle: Seconds = Field(300, description="Seconds between two pieces of a reply.")
    keep_alive: Seconds = Field(3, description="Seconds to keep an unused connection; less than the upstream does.")


class RetrySettings(Settings):
    attempts: int = Field(3, ge=1, le=10, description="Attempts at this upstream in all, the first included.")
    backoff: Annotated[float, InSeconds] = Field(
        0.5, ge=0, description="Seconds before the second, at most. It doubles for each one after."
    )
    max_wait: Annotated[float, InSeconds] = Field(
        10, ge=0, description="The longest wait. A longer `Retry-After` ends the retries."
    )


class Fallback(Settings):
    upstream: str = Field(description="Where the call goes next.")
    model: str | None = Field(None, description="The model to ask for there. Default: the same.")

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"upstream": value} if isinstance(value, str) else value


class RestSettings(Settings):
    after: int = Field(5, ge=1, description="Failures in a row after which calls go straight to the fallbacks.")
    seconds: Seconds = Field(30, description="How long until one call tries it again.")


class UpstreamSettings(Settings):
    base_url: BaseUrl = Field("https://api.openai.com/v1", description="Where `/v1/REST` goes, as `base_url/REST`.")
    api_key_env: Annotated[str, AfterValidator(_variable_name)] | None = Field(
        None, description="The variable that holds the provider's key. Left out, the caller's own key is passed on."
    )
    api_key_header: Annotated[Literal["authorization", "api-key", "x-api-key", "x-goog-api-key"], AnyCase] | None = (
        Field(None, description="The header for that key. Default: the one that the API expects.")
    )
    sign_with_aws: bool = Field(False, description="Sign its calls with this machine's AWS credentials, for Bedrock.")
    aws_profile: str | None = Field(None, description="The profile that has those. Default: as for the AWS CLI.")
    admin_key_env: VariableName | None = Field(
        None, description="The variable with the admin key for `reconcile --from`. See [bills](bills.md)."
    )
    provider: Annotated[str, AnyCase] | None = Field(
        None, description="Whose table prices apply; `local` is free. Default: known from the host, else none."
    )
    region: Annotated[str, AnyCase] | None = Field(
        None,
        description="Where it serves from, for prices and signing. Default: known from OpenAI's and Bedrock's hosts.",
    )
    currency: Currency | None = Field(None, description="What it bills in. Any but USD turns the price table off.")
    models: Names = Field(["*"], description="Globs of the models that it takes.")
    default: bool = Field(False, description="It takes the calls that name no model, such as those for files.")
    check_keys: bool = Field(True, description="Refuse to send it a key that is plainly another provider's.")
    request_usage: bool = Field(True, description="Ask for usage on chat and completions streams.")
    read_model_list: bool = Field(True, description="Learn context windows from its model list.")
    poll_every: Annotated[float, InSeconds] = Field(
        60,
        ge=0,
        description="With `api_key_env`, the most seconds between looks at a pending batch or reply. 0: never.",
    )
    http_proxy: HttpUrl | None = Field(None, description="A forward proxy to reach it through.")
    bill: BillSettings | None = None
    timeouts: Timeouts = Timeouts()
    retry: Annotated[RetrySettings | None, Switch] = Field(
        None, description="Send a call again if it was surely not answered."
    )
    fallback: Annotated[list[Fallback], OneOrMore] = Field([], description="Tried in order when this upstream fails.")
    rest: RestSettings = RestSettings()

    @property
    def holds_credentials(self) -> bool:
        """Calls to it are paid for by the proxy's owner, and not by the caller."""
        return bool(self.api_key_env) or self.sign_with_aws

    @model_validator(mode="after")
    def _has_one_kind_of_credentials(self) -> Self:
        if self.sign_with_aws and self.api_key_env:
            raise ValueError("keep either api_key_env or sign_with_aws")
        if self.aws_profile and not self.sign_with_aws:
            raise ValueError("aws_profile needs `sign_with_aws: true`")
        return self


class ContextSettings(Settings):
    on_overflow: Annotated[Literal["reject", "warn", "trim"], AnyCase] = Field(
        "reject", description="What to do with a request that is surely over its window."
    )
    reserve_output: Count = Field(0, ge=0, description="Tokens to leave for the answer when a request sets no cap.")
    margin: float = Field(0.2, ge=0, lt=1, description="The share by which an inexact count may be too high.")
    download_vocabulary: bool = Field(True, description="Let tiktoken download a vocabulary that is not in its cache.")
    preload_vocabulary: bool = Field(False, description="Load the vocabulary at the start, and not at the first count.")


class CapCheckSettings(Settings):
    wait: Seconds = Field(0.25, description="Seconds that a call waits for the database to check its caps.")
    on_outage: Annotated[Literal["allow", "refuse"], AnyCase] = Field(
        "allow", description="What happens to a call whose caps could not be checked in that time."
    )


class RateLimit(PerParty):
    requests: Count | None = Field(None, gt=0, description="The most requests in any 60 seconds.")
    tokens: Count | None = Field(None, gt=0, description="The most tokens in any 60 seconds, prompts and answers.")

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if self.requests is None and self.tokens is None:
            raise ValueError("a rate limit needs `requests`, `tokens` or both; each is for a minute")
        return self


class CacheSettings(Settings):
    ttl: Seconds = Field(3600, description="Seconds for which an answer is given again to the same request.")
    max_mb: float = Field(
        64, gt=0, le=1 << 20, description="Each worker's memory for it. One answer may take an eighth."
    )


class Limits(Settings):
    body_bytes: Count = Field(64 << 20, gt=0, description="The largest request, and the largest whole reply to meter.")
    bytes_in_flight: Count = Field(
        1 << 30, gt=0, description="Of all the requests and whole replies over 256 kB that one process holds at once."
    )
    messages: Count = Field(100_000, gt=0, description="Messages or inputs in one request.")
    json_values: Count = Field(1_000_000, gt=0, description="Objects, lists and strings in one request's JSON.")
    json_depth: int = Field(200, gt=0, le=250, description="How deeply a request's JSON may nest.")
    event_bytes: Count = Field(16 << 20, gt=0, description="The largest stream event to meter.")
    tags: int = Field(32, ge=0, description="Tags on one call.")
    tag_length: int = Field(256, gt=0, le=512, description="Characters in a tag's name or value.")
    header_seconds: Seconds = Field(20, description="For a client to send a request's headers.")
    body_seconds: Seconds = Field(30, description="That a client may pause while it sends a request's body.")
    reading_seconds: Seconds = Field(30, description="That a client may read nothing while its reply piles up.")
