"""Where a model's context window comes from."""

from functools import lru_cache
from typing import NamedTuple

from tallygate.accounting.catalog import Catalog
from tallygate.proxy.upstreams import Upstream


class Window(NamedTuple):
    tokens: int
    is_certain: bool


class Windows:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.find = lru_cache(maxsize=1024)(self._find)

    def _find(self, upstream: Upstream, model: str) -> Window | None:
        if tokens := self._catalog.context_window(model):
            return Window(tokens, is_certain=True)
        return None
