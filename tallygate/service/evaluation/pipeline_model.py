"""A chat model reached through the proxy's own pipeline, so that its calls are routed, priced and traced."""

import asyncio
import json
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from multidict import CIMultiDict

from tallygate.accounting import timestamps
from tallygate.accounting.call import Call
from tallygate.evaluators.judges.chat_model import ChatReply, Errand, ModelError, current_errand
from tallygate.proxy import wire_json
from tallygate.proxy.dialects import DIALECTS, dialect_named
from tallygate.proxy.dialects.base import Dialect
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.exchange import Incoming, Interruption
from tallygate.proxy.front_door.routes import find_route
from tallygate.proxy.loopback import is_loopback
from tallygate.proxy.upstream.credentials import put_key
from tallygate.proxy.upstream.retry_after import seconds_to_wait
from tallygate.proxy.upstream.upstreams import Upstream
from tallygate.service.gateway import Gateway


class _InProcessClient:
    def __init__(self, body: bytes) -> None:
        self._request = body
        self.status = 502
        self.headers: CIMultiDict[str] = CIMultiDict()
        self.body = b""
        self.time_limit: asyncio.Timeout | None = None

    async def read(self, limit: int) -> bytes:
        return self._request

    async def send(self, status: int, headers: CIMultiDict[str], body: bytes) -> None:
        self.status = status
        self.headers = headers
        self.body = body

    async def start(self, status: int, headers: CIMultiDict[str]) -> None:
        self.status = status
        self.headers = headers

    async def write(self, data: bytes) -> None:
        self.body += data

    def write_at_once(self, data: bytes) -> bool:
        return False

    async def end(self) -> None:
        pass

    async def make_room(self, size: int) -> None:
        pass

    def break_off(self) -> None:
        self.status = 502

    def why_cancelled(self) -> Interruption:
        return "silent" if self.time_limit and self.time_limit.expired() else "client_left"


class PipelineModel:
    def __init__(self, gateway: Gateway, name: str, upstream: Upstream, key: str | None, timeout: float) -> None:
        self.name = name
        self.upstream = upstream
        self._gateway = gateway
        self.has_key = key is not None
        self._key = key
        self._timeout = timeout

    @property
    def is_on_this_machine(self) -> bool:
        return is_loopback(self.upstream.base_url.host or "")

    async def complete(self, request: Mapping[str, Any]) -> ChatReply:
        return (await self.call("chat", request, {}))[0]

    def upper_bound(self, request: Mapping[str, Any]) -> tuple[Decimal, str] | None:
        """The most that the request can cost, and the currency, or None if the model has no price."""
        call = Call(
            "", timestamps.now(), upstream=self.upstream.name, provider=self.upstream.provider, request_model=self.name
        )
        cap = next(filter(None, (dialect.output_cap(dict(request)) for dialect in DIALECTS)), None)
        most_tokens = len(json.dumps(request, ensure_ascii=False, default=str).encode(errors="replace"))
        return self._gateway.runtime.prices.pricer.upper_bound(
            call, most_tokens, cap or self._gateway.config.assumed_output_tokens
        )

    async def call(
        self, api: str, request: Mapping[str, Any], extra_headers: Mapping[str, str], earlier_path: str | None = None
    ) -> tuple[ChatReply, wire_json.Json]:
        """The reply, and its whole body."""
        dialect = dialect_named(api)
        path, body = dialect.own_call({"model": self.name, **request}, self.upstream.base_url.host or "", earlier_path)
        route = find_route("POST", path)
        assert route
        headers = CIMultiDict(
            {"Content-Type": "application/json", "User-Agent": "tallygate", **dialect.required_headers}
        )
        if self._key:
            put_key(headers, dialect.key_header_for(self._key), self._key)
        headers.update(extra_headers)
        errand = current_errand.get() or Errand()
        incoming = Incoming("POST", route, "", headers, errand.kind, errand.parent, errand.run_id, errand.calls.append)
        client = _InProcessClient(json.dumps(body, default=str).encode())
        try:
            async with asyncio.timeout(self._timeout) as client.time_limit:
                await self._gateway.handle(incoming, client, self.upstream)
        except TimeoutError:
            raise ModelError(504, f"{self.name} gave no answer in {self._timeout:g} s") from None
        return _read(route.dialect, client.status, client.headers, client.body)


def _read(dialect: Dialect, status: int, headers: Mapping[str, str], data: bytes) -> tuple[ChatReply, wire_json.Json]:
    body, reply = wire_json.parse_reply(data), Reply()
    dialect.read_reply(body or {}, reply)
    if status >= 300 or body is None or reply.error_code:
        error = (body or {}).get("error") or body
        message = wire_json.compact(wire_json.as_object(error).get("message") or error or data.decode(errors="replace"))
        # A provider quotes the key that it refuses.
        message = "the key was refused" if status == 401 else message[:500]
        raise ModelError(
            status if status >= 300 else 502,
            message,
            reply.error_code,
            data.decode(errors="replace"),
            retry_after=seconds_to_wait(headers) or reply.retry_after,
            is_out_of_quota=reply.is_out_of_quota,
        )
    choice = next(iter(wire_json.as_objects(body.get("choices"))), {})
    logprobs = wire_json.as_objects(wire_json.as_object(choice.get("logprobs")).get("content"))
    text = "".join(reply.answer)
    return ChatReply(text, reply.finish_reason, logprobs or None, reply.tool_calls(), reply.is_refusal), body
