"""The providers that calls go to, and the choice between them."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache

from multidict import CIMultiDict
from yarl import URL

from tallygate.accounting.errors import UserError
from tallygate.accounting.prices.catalog import matches
from tallygate.proxy.dialects import MESSAGES
from tallygate.proxy.front_door.routes import Route
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.settings import UpstreamSettings
from tallygate.proxy.upstream.client import UpstreamClient, hang_up
from tallygate.proxy.upstream.headers import KEY_HEADERS


class Upstream:
    is_users_app = False
    """The target of a run. It is no provider: caps apply to the calls that it makes in turn."""

    def __init__(self, name: str, settings: UpstreamSettings, provider: str | None, key: str | None) -> None:
        self.name = name
        self.settings = settings
        self.provider = provider
        self.base_url = URL(settings.base_url)
        self.refuses_usage_option: set[str | None] = set()
        self._key = key

    @cached_property
    def client(self) -> UpstreamClient:
        return UpstreamClient(self.settings)

    def authorize(self, headers: CIMultiDict[str], route: Route | None = None) -> None:
        """Puts our key in place of the caller's, if we hold one."""
        if self._key is None:
            return
        for header in KEY_HEADERS:
            headers.popall(header, None)
        name = self.settings.api_key_header or self._key_header(headers, route)
        headers[name] = f"Bearer {self._key}" if name == "authorization" else self._key

    async def model_list(self, seconds: float = 10) -> tuple[int, bytes]:
        """The status and body of its `/models`. Raises aiohttp.ClientError or TimeoutError."""
        headers = CIMultiDict({"User-Agent": "tallygate"})
        if self.provider == "anthropic":
            headers["anthropic-version"] = "2023-06-01"
        self.authorize(headers)
        async with asyncio.timeout(seconds):
            response = await self.client.request(await self.client.connect(), "GET", "/models", "", headers, b"")
            try:
                return response.status, await response.content.read()
            finally:
                hang_up(response.connection)

    async def close(self) -> None:
        await self.client.close()

    def _key_header(self, headers: CIMultiDict[str], route: Route | None) -> str:
        if (route and route.dialect is MESSAGES) or "anthropic-version" in headers:
            return "x-api-key"
        return "api-key" if self.provider == "azure" or (route and route.is_azure) else "authorization"


def read_key(name: str, settings: UpstreamSettings, environment: Mapping[str, str]) -> str | None:
    if settings.api_key_env is None:
        return None
    key = environment.get(settings.api_key_env, "").strip()
    if not key:
        raise UserError(
            f"{settings.api_key_env} is not set; export it, or take api_key_env out of upstream {name!r} "
            "to pass on each caller's own key"
        )
    if not (key.isascii() and key.isprintable()):
        raise UserError(f"{settings.api_key_env} holds a character that no key has; copy the key again")
    return key


class Upstreams:
    def __init__(self, upstreams: Sequence[Upstream]) -> None:
        self.by_name = {upstream.name: upstream for upstream in upstreams}
        self._taker = lru_cache(maxsize=1024)(self._find_taker)

    def add(self, upstream: Upstream) -> None:
        """For calls that name it. It takes no model of its own accord."""
        self.by_name[upstream.name] = upstream

    def choose(self, name: str | None, model: str | None) -> Upstream:
        if name is not None:
            if name not in self.by_name:
                known = ", ".join(self.by_name)
                raise Refusal(404, "unknown_upstream", f"Tallygate has no upstream {name[:80]!r}; it has {known}.")
            return self.by_name[name]
        if (upstream := self._taker(model)) is None:
            message = f"No upstream of Tallygate takes the model {model!r}; add it to the `models` of one."
            raise Refusal(404, "model_not_found", message, param="model")
        return upstream

    async def close(self) -> None:
        for upstream in self.by_name.values():
            await upstream.close()

    def _find_taker(self, model: str | None) -> Upstream | None:
        for upstream in self.by_name.values():
            if model is None or any(matches(model, glob) for glob in upstream.settings.models):
                return upstream
        return None
