"""The models of an evaluation run: they retry, keep to its allowance, and tell blocked from broken."""

import asyncio
import time
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from tallygate.accounting.prices.pricing import LOCAL_PROVIDER
from tallygate.evaluators.judges.chat_model import Blocked, ChatReply, ModelError, SetupError
from tallygate.evaluators.runs.allowance import Allowance
from tallygate.evaluators.settings import JudgeSettings
from tallygate.proxy.settings import UpstreamSettings
from tallygate.proxy.upstream.upstreams import Upstream
from tallygate.proxy.wire_json import Json
from tallygate.service import credentials
from tallygate.service.evaluation.judges import MissingKey, model_for
from tallygate.service.evaluation.pipeline_model import PipelineModel
from tallygate.service.gateway import Gateway

_BACK_OFF_SECONDS = (0.5, 2, 8)
# A provider that asks for more than this is not waited for. The run can be resumed later.
_LONGEST_WAIT_SECONDS = 120
_SECONDS_BETWEEN_LOOKS = 0.1
APP_UPSTREAM = "eval-target"


class RunModel:
    def __init__(self, name: str, allowance: Allowance, model: PipelineModel | None, *, is_app: bool = False) -> None:
        self.name = name
        self.model = model
        self.blocked: str | None = None
        """How to unblock it."""
        self._allowance = allowance
        self._is_app = is_app
        self._resting_until = 0.0
        self.settings: JudgeSettings | None = None

    async def complete(self, request: Mapping[str, Any]) -> ChatReply:
        return (await self.call("chat", request, {}))[0]

    async def call(
        self, api: str, request: Mapping[str, Any], headers: Mapping[str, str], earlier_path: str | None = None
    ) -> tuple[ChatReply, Json]:
        pauses = iter(_BACK_OFF_SECONDS)
        while self.model and not self.blocked:
            await self._rest()
            bound, _ = self.model.upper_bound(request) or (Decimal(0), None)
            try:
                async with self._allowance.room_for(self.name, bound):
                    return await self.model.call(api, request, headers, earlier_path)
            except ModelError as error:
                self._diagnose(self.model, error)
                if self.blocked:
                    break
                pause = next(pauses, None)
                if pause is None or not error.is_temporary or error.is_out_of_quota:
                    raise
                if (error.retry_after or 0) > _LONGEST_WAIT_SECONDS:
                    raise
                if error.retry_after:
                    self._resting_until = max(self._resting_until, time.monotonic() + error.retry_after)
                else:
                    await asyncio.sleep(pause)
        raise Blocked(self.blocked or "")

    async def _rest(self) -> None:
        """A provider's wish for a pause holds for all the cases that are under way. Stopping the run ends it."""
        while time.monotonic() < self._resting_until and not self._allowance.stopped_by:
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)

    def _diagnose(self, model: PipelineModel, error: ModelError) -> None:
        if error.code == "upstream_unreachable":
            if self._is_app:
                raise SetupError(
                    "the app at --target cannot be reached; check the URL, and that it is running"
                ) from None
            if model.has_key and not model.is_on_this_machine:
                raise SetupError(str(error)) from None
            mend = f"start it, or check the base_url of upstream {model.upstream.name!r}"
            self.blocked = f"No server answers for {self.name}; {mend}."
        elif error.code == "wrong_provider_key":
            raise SetupError(str(error)) from None
        elif error.status == 404:
            raise SetupError(
                f"{self.name} was not found ({error}); check its name, and that the URL ends in /v1"
            ) from None
        elif error.status in (401, 403) and not self._is_app and "logprob" not in str(error):
            if model.has_key:
                raise SetupError(
                    f"upstream {model.upstream.name!r} refused the key for {self.name} ({error.status}); check the key"
                ) from None
            self.blocked = (
                f"{self.name} needs a key; set api_key_env on upstream {model.upstream.name!r}, and export it."
            )


class RunModels:
    def __init__(self, gateway: Gateway, allowance: Allowance) -> None:
        self.by_settings: dict[tuple[str | None, ...], RunModel] = {}
        self.local_servers: dict[str, list[str]] | None = None
        """None if no key was missing, so that none was looked for."""
        self._gateway = gateway
        self._allowance = allowance

    def model(self, settings: JudgeSettings) -> RunModel:
        key = (settings.model, settings.upstream, settings.api_key_env)
        if key not in self.by_settings:
            made = self.by_settings[key] = RunModel(settings.model or "", self._allowance, None)
            made.settings = settings
            try:
                made.model = model_for(self._gateway, settings)
            except MissingKey as error:
                made.blocked = f"{error}, or serve that model on this machine."
        return self.by_settings[key]

    def for_pricing(self, model: RunModel) -> PipelineModel | None:
        """A model with no key still has a price."""
        if model.model or model.settings is None:
            return model.model
        upstream = self._gateway.runtime.upstream_for(model.name, model.settings.upstream)
        return PipelineModel(self._gateway, model.name, upstream, None, model.settings.timeout)

    def app(self, url: str, model: str, timeout: float) -> RunModel:
        upstream = self._add_upstream(APP_UPSTREAM, url.rstrip("/").removesuffix("/chat/completions"), None)
        upstream.is_users_app = True
        return RunModel(
            model, self._allowance, PipelineModel(self._gateway, model, upstream, None, timeout), is_app=True
        )

    async def fall_back_on_local_servers(self, timeout: float) -> None:
        """A model with no key is not blocked if a server on this machine has it."""
        keyless = [model for model in self.by_settings.values() if model.model is None]
        if keyless:
            self.local_servers = await credentials.local_servers(self._gateway.config.local_servers)
        for number, (address, names) in enumerate((self.local_servers or {}).items(), 1):
            for model in keyless:
                if model.blocked and {model.name, f"{model.name}:latest"} & set(names):
                    upstream = self._add_upstream(f"local-{number}", address, LOCAL_PROVIDER)
                    model.model, model.blocked = PipelineModel(self._gateway, model.name, upstream, None, timeout), None

    def _add_upstream(self, name: str, url: str, provider: str | None) -> Upstream:
        return self._gateway.extra_upstreams.setdefault(
            name, Upstream(name, UpstreamSettings(base_url=url), provider, None)
        )
