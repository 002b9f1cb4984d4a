"""The providers that calls go to, and which of them takes a model."""

import asyncio
from collections.abc import Sequence
from functools import cached_property, lru_cache

from multidict import CIMultiDict
from yarl import URL

from tallygate.accounting.prices.billing_rules import provider_and_region_at
from tallygate.accounting.prices.catalog import matches
from tallygate.proxy.dialects import dialect_served_at
from tallygate.proxy.dialects.base import Dialect
from tallygate.proxy.dialects.paths import AZURE_KEY_HEADER, PathFacts
from tallygate.proxy.key_shapes import TALLYGATE, issuer_of
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.settings import UpstreamSettings
from tallygate.proxy.upstream.aws_signing import AwsSigner
from tallygate.proxy.upstream.client import Outgoing, UpstreamClient, hang_up
from tallygate.proxy.upstream.credentials import put_key
from tallygate.proxy.upstream.providers import known_provider


class Upstream:
    """One provider, with the pool of connections to it."""

    is_users_app = False
    """The target of a run. It is no provider: caps apply to the calls that it makes in turn."""

    def __init__(self, name: str, settings: UpstreamSettings, provider: str | None, key: str | None) -> None:
        self.name = name
        self.settings = settings
        self.provider = provider
        self.base_url = URL(settings.base_url)
        self.refuses_usage_option: set[str | None] = set()
        """The models for which it has refused to be asked for a stream's usage."""
        region = settings.region or provider_and_region_at(settings.base_url)[1]
        self.region = region
        self.signer = AwsSigner(region, settings.aws_profile) if settings.sign_with_aws and region else None
        self.terms = (f"region:{region}",) if region else ()
        """What bears on the price of all its calls."""
        self.key = key
        self.has_credentials = bool(key or self.signer)
        self.key_issuer = issuer_of(key) if key else None
        self.known_provider = known_provider(self.base_url, provider) if settings.check_keys else None
        """None where it may be a gateway, which can take anyone's keys."""

    @cached_property
    def client(self) -> UpstreamClient:
        return UpstreamClient(self.settings)

    @cached_property
    def dialect(self) -> Dialect:
        """The API that it is known to speak in place of OpenAI's, or else the most general one."""
        return dialect_served_at(self.provider, self.base_url.path)

    @cached_property
    def owner(self) -> str | None:
        """The provider whose own host it is. Any other host may be a gateway."""
        return known_provider(self.base_url, None)

    def may_serve(self, dialect: Dialect, path: PathFacts) -> bool:
        return dialect.may_be_served_at(self.owner or self.provider, self.base_url.host or "", path)

    def takes(self, model: str) -> bool:
        return any(matches(model, glob) for glob in self.settings.models)

    def names(self, model: str) -> bool:
        """Whether it takes the model by a narrower pattern than `*`."""
        return any(matches(model, glob) for glob in self.settings.models if glob != "*")

    def is_stranger_to(self, issuer: str | None) -> bool:
        """Whether that issuer's keys are surely not meant for it."""
        return self.known_provider is not None and issuer not in (None, TALLYGATE, self.known_provider)

    def authorize(self, headers: CIMultiDict[str], usual_header: str) -> None:
        """Puts our key in place of the caller's, if we hold one. `usual_header` is where the API expects it."""
        if self.key is None or self.is_stranger_to(self.key_issuer):
            return
        if self.provider == "azure" and usual_header == "authorization":
            usual_header = AZURE_KEY_HEADER
        put_key(headers, self.settings.api_key_header or usual_header, self.key)

    async def model_list(self, seconds: float = 10) -> tuple[int, bytes]:
        """The status and body of its `/models`. Raises aiohttp.ClientError or TimeoutError."""
        dialect = self.dialect
        headers = CIMultiDict({"User-Agent": "tallygate", **dialect.required_headers})
        self.authorize(headers, dialect.key_header)
        async with asyncio.timeout(seconds):
            connection = await self.client.connect()
            response = await self.client.request(connection, Outgoing("GET", PathFacts("/models"), "", headers, b""))
            try:
                return response.status, await response.content.read()
            finally:
                hang_up(response.connection)

    async def close(self) -> None:
        await self.client.close()


class Upstreams:
    def __init__(self, upstreams: Sequence[Upstream]) -> None:
        self.by_name = {upstream.name: upstream for upstream in upstreams}
        self.taker_of = lru_cache(maxsize=1024)(self._find_taker)

    def choose(self, name: str | None, model: str | None) -> Upstream:
        if name is not None:
            if name not in self.by_name:
                known = ", ".join(self.by_name)
                raise Refusal(404, "unknown_upstream", f"Tallygate has no upstream {name[:80]!r}; it has {known}.")
            return self.by_name[name]
        upstream = self.taker_of(model)
        if upstream is None:
            message = f"No upstream of Tallygate takes the model {model!r}; add it to the `models` of one."
            raise Refusal(404, "model_not_found", message, param="model")
        return upstream

    async def close(self) -> None:
        for upstream in self.by_name.values():
            await upstream.close()

    def _find_taker(self, model: str | None) -> Upstream | None:
        for upstream in self.by_name.values():
            if model is None or upstream.takes(model):
                return upstream
        return None
