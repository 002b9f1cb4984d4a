"""Tells which model of a bill is which in the books: `Claude Sonnet 4.5` is `claude-sonnet-4-5-20250929`."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

_SNAPSHOT = re.compile(r"[-@ ](20\d\d)-?(\d\d)-?(\d\d)(-v\d:\d)?$")
_NOT_OF_THE_NAME = re.compile(r"^.*/|-latest$")


class ModelKey(NamedTuple):
    family: tuple[str, ...]
    snapshot: str = ""


@lru_cache(maxsize=4096)
def key_of(name: str) -> ModelKey:
    name = _NOT_OF_THE_NAME.sub("", name.casefold())
    snapshot = _SNAPSHOT.search(name)
    parts = re.findall(r"[^\W_]+", name[: snapshot.start()] if snapshot else name)
    # Anthropic has written both `claude-3-5-haiku` and `Claude Haiku 3.5`.
    family = tuple(sorted(parts, key=str.isdecimal))
    return ModelKey(family, "".join(snapshot.groups("")[:3]) if snapshot else "")


class Names:
    """Gives each name the key of the bill's row that it belongs to, or a key of its own."""

    def __init__(self, charged: Iterable[str], answers: Iterable[tuple[str | None, str | None]]) -> None:
        """`answers` has each model that answered, with the name that was asked for."""
        self._charged = set(map(key_of, charged))
        self._snapshots: dict[tuple[str, ...], list[ModelKey]] = defaultdict(list)
        for key in sorted(self._charged):
            self._snapshots[key.family].append(key)
        self._usual_answers = {
            requested: key_of(model) for model, requested in answers if model and key_of(model) in self._charged
        }

    def row_of(self, model: str, requested: str | None = None) -> ModelKey:
        key = key_of(model)
        if key in self._charged:
            return key
        # A call that got no answer is booked under the name that was asked for.
        if model == requested and requested in self._usual_answers:
            return self._usual_answers[requested]
        # A bill may have only the name that was asked for, such as that of a deployment.
        return self._relative(key) or (self._relative(key_of(requested)) if requested else None) or key

    def _relative(self, key: ModelKey) -> ModelKey | None:
        """Two snapshots of one family are different models. A name with no date may be any of them."""
        for candidate in (key, ModelKey(key.family)):
            if candidate in self._charged:
                return candidate
        snapshots = self._snapshots.get(key.family)
        return snapshots[-1] if snapshots and not key.snapshot else None
