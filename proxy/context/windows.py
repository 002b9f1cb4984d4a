"""A model's context window: from the config, else from its upstream's model list, else from the price table."""

import asyncio
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import aiohttp

from tallygate.accounting.prices.catalog import Catalog
from tallygate.accounting.prices.price_table import PriceTable
from tallygate.accounting.prices.pricing import LOCAL_PROVIDER
from tallygate.proxy import wire_json
from tallygate.proxy.dialects import overflow
from tallygate.proxy.upstream.attempt import Finished
from tallygate.proxy.upstream.upstreams import Upstream
from tallygate.proxy.wire_json import as_count, as_object, as_objects, as_text

# vLLM, OpenRouter, Groq, Mistral
_WINDOW_FIELDS = ("max_model_len", "context_length", "context_window", "max_context_length")
_ANY_MODEL = "*"
_DECLARING_PROVIDERS = {None: 60, LOCAL_PROVIDER: 60, "openrouter": 3600, "groq": 3600, "mistral": 3600}
"""Seconds between readings. A local server may come back with another window at any time."""
_RETRY_SECONDS = 10
# The `owned_by` in the model lists of llama.cpp and Ollama.
_OWNERS_THAT_STOP_AT_WINDOW = ("llamacpp", "library")


class Window(NamedTuple):
    tokens: int
    source: str

    @property
    def is_certain(self) -> bool:
        """The table is sometimes wrong."""
        return self.source != "table"


class Windows:
    def __init__(self, catalog: Catalog, table: PriceTable) -> None:
        self._catalog = catalog
        self._table = table
        self._declared: dict[str, dict[str, int]] = {}
        self._stopping_at_window: set[str] = set()
        self.find = lru_cache(maxsize=1024)(self._find)

    async def read_list(self, upstream: Upstream) -> bool:
        """Returns False if the upstream should have been asked, and did not answer."""
        if not upstream.settings.read_model_list or upstream.provider not in _DECLARING_PROVIDERS:
            return True
        with suppress(aiohttp.ClientError, TimeoutError):
            status, body = await upstream.model_list()
            if status == 200:
                self._learn(upstream, body)
            return status < 500
        return False

    async def keep_reading(self, upstream: Upstream, has_read: asyncio.Event) -> None:
        while True:
            answered = await self.read_list(upstream)
            has_read.set()
            await asyncio.sleep(_DECLARING_PROVIDERS.get(upstream.provider, 3600) if answered else _RETRY_SECONDS)

    def inherit(self, earlier: "Windows", upstream_name: str) -> None:
        """Keeps what was learnt of an upstream under another config. A caller may not fetch its list again."""
        self._declared[upstream_name] = earlier._declared.get(upstream_name, {})
        if upstream_name in earlier._stopping_at_window:
            self._stopping_at_window.add(upstream_name)

    def observe(self, finished: Finished) -> None:
        """A list that a caller fetches counts too: the upstream may show it only to the caller's key."""
        upstream = finished.attempt.upstream
        if finished.ending.model_list and upstream and upstream.settings.read_model_list:
            self._learn(upstream, finished.ending.model_list)

    def stops_at_window(self, upstream: Upstream, model: str) -> bool:
        """Whether it takes any prompt that fits, however large the output cap, and ends the answer at the window."""
        if upstream.name in self._stopping_at_window:
            return True
        return overflow.stops_at_window(upstream.provider, self._catalog.real_name(model))

    def _learn(self, upstream: Upstream, body: bytes) -> None:
        model_list = wire_json.parse_reply(body) or {}
        if any(map(_is_from_server_that_stops, as_objects(model_list.get("data")))):
            self._stopping_at_window.add(upstream.name)
        else:
            self._stopping_at_window.discard(upstream.name)
        windows = declared_windows(model_list)
        if windows != self._declared.get(upstream.name, {}):
            self._declared[upstream.name] = windows
            self.find.cache_clear()

    def _find(self, upstream: Upstream, model: str) -> Window | None:
        if tokens := self._catalog.context_window(model):
            return Window(tokens, "config")
        declared, real_name = self._declared.get(upstream.name, {}), self._catalog.real_name(model)
        if tokens := declared.get(model) or declared.get(real_name) or declared.get(_ANY_MODEL):
            return Window(tokens, "upstream")
        if upstream.provider and (tokens := self._table.context_window(upstream.provider, real_name)):
            return Window(tokens, "table")
        return None


def _is_from_server_that_stops(entry: wire_json.Json) -> bool:
    return entry.get("owned_by") in _OWNERS_THAT_STOP_AT_WINDOW or "n_ctx" in as_object(entry.get("meta"))


def declared_windows(model_list: wire_json.Json) -> dict[str, int]:
    entries = as_objects(model_list.get("data"))
    windows = {}
    for entry in entries:
        llama_cpp = as_count(as_object(entry.get("meta")).get("n_ctx"))
        declared = [llama_cpp, *(as_count(entry.get(name)) for name in _WINDOW_FIELDS)]
        if tokens := next(filter(None, declared), None):
            # llama.cpp with one model answers to any name.
            windows[_ANY_MODEL if llama_cpp and len(entries) == 1 else as_text(entry.get("id"))] = tokens
    return windows
